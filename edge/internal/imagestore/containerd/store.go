// Package containerd is the image store of containerd, in CRI's namespace or in that of nerdctl or Docker.
// It writes blobs into the content store, has containerd unpack them, and makes the records that a pull would.
package containerd

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"k8s.io/utils/lru"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/imagestore/containerd/ctrd"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/wake"
)

const (
	// maxCached bounds each cache, above the images that a node's tasks can name in practice.
	maxCached = 4096

	// Labels are on the record that an image's ID names, since a pull overwrites those of a tag.
	pinLabel = "io.cri-containerd.pinned"
	// ownPinLabel tells edgecore's pins from those of the runtime and its operator.
	ownPinLabel = "drayage.dev/pinned"
	// CRI learns of a pin from an event, and early releases of containerd 1.6 never show it.
	pinPoll, pinTimeout = 5 * time.Millisecond, time.Second
)

// CRI is containerd's CRI plugin.
type CRI interface {
	catalog
	PullImage(ctx context.Context, image imagestore.Request, handler string) error
}

// Daemon is one containerd, with what edgecore knows of it whatever its settings.
type Daemon struct {
	api      ctrd.Store
	cri      CRI
	platform ocispec.Platform
	log      *slog.Logger

	// Kept images are looked up all day, so what cannot change is cached: each root's oci.Image, and by
	// snapshotID the directories of each stack that has been checked, and the single layers that have been measured.
	images, checked, measured *lru.Cache

	// One import at a time unpacks each snapshot, has the runtime pull each name, and repairs anything.
	unpacking wake.KeyLock[ctrd.Key]
	pulling   wake.KeyLock[string]
	repairing wake.KeyLock[struct{}]
}

// New takes containerd's own API and its CRI. platform is the node's.
func New(api ctrd.Store, cri CRI, platform ocispec.Platform, log *slog.Logger) *Daemon {
	return &Daemon{
		api: api, cri: cri, platform: platform, log: log,
		images: lru.New(maxCached), checked: lru.New(maxCached), measured: lru.New(maxCached),
	}
}

// Store gives the daemon's image store under some settings. In CRI's namespace it is a Puller too.
func (d *Daemon) Store(config Config) imagestore.Importer {
	if config.usesCRI() {
		return criStore{&store{d, config, d.cri}}
	}
	return &store{d, config, records{d.api.Images}}
}

type store struct {
	*Daemon
	config  Config
	catalog catalog
}

func (s *store) Info() imagestore.Info {
	info := s.config.Info
	info.NoUnpacking, info.Flat = s.config.whyNotUnpack(s.config.Snapshotter), s.config.Snapshotter.flat()
	return info
}

func (s *store) Route(_ context.Context, image imagestore.Image) (imagestore.Route, error) {
	route := imagestore.Route{HostsDirs: s.config.HostsDirs}
	name, _ := imageref.Parse(image.Reference) // With none, the answer is for every registry.
	if len(s.config.Unfetchable) == 0 || slices.Contains(s.config.Unfetchable, name.Registry) {
		route.WhyNot = s.config.NoFetching
	}
	return route, nil
}

func (s *store) Find(ctx context.Context, name string) (imagestore.Listed, error) {
	listed, err := s.catalog.Find(ctx, name)
	if listed.ID == "" {
		return listed, err
	}
	record, err := s.api.Images.Get(ctx, listed.ID)
	return withLabels(listed, record.Labels), ignoreNotFound(err)
}

func (s *store) List(ctx context.Context) ([]imagestore.Listed, error) {
	all, listErr := s.catalog.List(ctx)
	records, recordsErr := s.api.Images.List(ctx)
	labels := make(map[string]map[string]string, len(records))
	for _, record := range records {
		labels[record.Name] = record.Labels
	}
	for i, listed := range all {
		all[i] = withLabels(listed, labels[listed.ID])
		all[i].OthersPin = slices.ContainsFunc(append(listed.Names(), listed.ID), func(name string) bool {
			return labels[name][pinLabel] != "" && labels[name][ownPinLabel] == ""
		})
		// Outside CRI, no listing has a size.
		if listed.Size == 0 {
			_, image := s.Load(ctx, listed.ID)
			all[i].Size = layerBytes(image)
		}
	}
	return all, errors.Join(listErr, recordsErr)
}

func withLabels(listed imagestore.Listed, labels map[string]string) imagestore.Listed {
	listed.Labels, listed.OwnPin = labels, labels[ownPinLabel] != ""
	return listed
}

func (s *store) Label(ctx context.Context, id string, labels map[string]string) error {
	record, err := s.api.Images.Get(ctx, id)
	if err == nil && len(labels) > 0 {
		record.Labels = labels
		err = s.api.Images.Label(ctx, record)
	}
	return ignoreNotFound(err)
}

func (s *store) Pin(ctx context.Context, id string, on bool) (bool, error) {
	if !s.config.usesCRI() {
		return on, nil // No kubelet collects the namespace.
	}
	listed, err := s.Find(ctx, id)
	switch {
	case err != nil || listed.ID == "":
		return false, err
	case !on && listed.OwnPin:
		return false, s.Label(ctx, id, map[string]string{pinLabel: "", ownPinLabel: ""})
	case !on || listed.Pinned || listed.Labels[pinLabel] != "":
		return listed.Pinned, nil
	}
	err = s.Label(ctx, id, map[string]string{pinLabel: "pinned", ownPinLabel: "true"})
	for end := time.Now().Add(pinTimeout); err == nil && !listed.Pinned && time.Now().Before(end) && wake.Sleep(ctx, pinPoll); {
		listed, err = s.catalog.Find(ctx, id)
	}
	return listed.Pinned, err
}

func (s *store) Remove(ctx context.Context, id string) error { return s.catalog.Remove(ctx, id) }

// CheckWritable has containerd try, since edgecore's own view of the directory may be read-only by design.
func (s *store) CheckWritable(ctx context.Context, handlers ...string) error {
	for _, t := range s.config.targets(handlers) {
		if !t.snapshotter.hasDirs() {
			continue // It would have to make a filesystem.
		}
		switch err := s.api.Snapshots.Probe(ctx, string(t.snapshotter)); {
		case ctx.Err() != nil || fault.Is(err, reason.RuntimeUnavailable):
			return err
		case err != nil:
			return imagestore.NotWritable(s.config.Dir, err)
		}
	}
	return nil
}

func ignoreNotFound(err error) error {
	if errors.Is(err, ctrd.ErrNotFound) {
		return nil
	}
	return err
}
