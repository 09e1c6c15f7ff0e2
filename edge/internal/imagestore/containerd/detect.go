package containerd

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/imagestore/containerd/ctrd"
	"drayage.dev/drayage/edge/internal/imagestore/cri"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
)

const (
	snapshotterType = "io.containerd.snapshotter.v1"
	contentType     = "io.containerd.content.v1"
	criType         = "io.containerd.cri.v1"
	verifierType    = "io.containerd.image-verifier.v1"
	// defaultSnapshotter is that of nerdctl and Docker.
	defaultSnapshotter = "overlayfs"
	// defaultHostsDirs are those of containerd 2, nerdctl and Docker.
	defaultHostsDirs = "/etc/containerd/certs.d:/etc/docker/certs.d"
)

// ErrNoAPI means that a socket serves CRI alone.
var ErrNoAPI = ctrd.ErrNoAPI

// Options say which containerd to use, and how.
type Options struct {
	Endpoint string
	// Namespace is where images go.
	Namespace string
	// DockerSnapshotter is set if Docker keeps its images there.
	DockerSnapshotter string
	// HostsDirs, if set, replaces containerd's own directories of hosts.toml files.
	HostsDirs string
	// ConfigFile, if set, is containerd's config.toml.
	ConfigFile string
	// PullWithCRI leaves the unpacking to the runtime.
	PullWithCRI bool
}

// Detector finds out how a containerd is set up.
type Detector struct {
	options Options
	cri     *cri.Client
	client  *ctrd.Client
	daemon  *Daemon
}

// NewDetector uses the connection of a CRI client, on which containerd serves its own API too.
func NewDetector(client *cri.Client, o Options, platform ocispec.Platform, log *slog.Logger) *Detector {
	api := ctrd.New(client.Conn(), o.Endpoint, o.Namespace)
	return &Detector{o, client, api, New(api.Store(), client, platform, log)}
}

// Ping fails unless containerd's own API answers.
func (d *Detector) Ping(ctx context.Context) error {
	_, err := d.client.Version(ctx)
	return err
}

// Unchecked gives the namespace's store with no look at the settings. It will do for undoing what edgecore has done there.
func (d *Detector) Unchecked() imagestore.Importer {
	return d.daemon.Store(Config{Info: imagestore.Info{Namespace: d.options.Namespace}})
}

// BehindCRI gives the store of the containerd that CRI has described.
func (d *Detector) BehindCRI(ctx context.Context, info imagestore.Info) (imagestore.Store, error) {
	connection := d.cri.Connection()
	config, err := d.criConfig(ctx, info)
	config.Stale = func() bool { return d.cri.Connection() != connection }
	return d.daemon.Store(config), err
}

func (d *Detector) criConfig(ctx context.Context, info imagestore.Info) (Config, error) {
	config := Config{Info: info, ForDocker: d.options.DockerSnapshotter != ""}
	config.Namespace = CRINamespace
	plugins, err := d.client.Plugins(ctx, snapshotterType, contentType, criType, verifierType)
	if err != nil {
		return config, err
	}
	config.ContentDir = contentDir(plugins)
	config.Snapshotter = Snapshotter(strings.TrimPrefix(filepath.Base(info.Dir), snapshotterType+"."))
	for _, p := range plugins {
		if p.Type == snapshotterType && p.Exports["root"] == info.Dir {
			config.Snapshotter = Snapshotter(p.ID)
		}
	}
	settings, err := d.criSettings(ctx, config, plugins)
	config.takeSettings(settings, d.options)
	return config, err
}

func contentDir(plugins []ctrd.Plugin) (dir string) {
	for _, p := range plugins {
		if p.Type == contentType {
			dir = cmp.Or(p.Exports["root"], dir)
		}
	}
	return dir
}

// InNamespace gives the store of another namespace than CRI's. It needs no CRI, which Docker's containerd has switched off.
func (d *Detector) InNamespace(ctx context.Context) (imagestore.Store, error) {
	version, err := d.client.Version(ctx)
	if errors.Is(err, ErrNoAPI) {
		err = fault.New(reason.RuntimeUnavailable, "--containerd-namespace needs containerd's own socket, and %s is none", d.options.Endpoint).
			Then("join again with that socket")
	}
	if err != nil {
		return nil, err
	}
	plugins, pluginsErr := d.client.Plugins(ctx, snapshotterType, contentType)
	named, namedErr := d.client.DefaultSnapshotter(ctx)
	if err := cmp.Or(pluginsErr, namedErr); err != nil {
		return nil, err
	}
	named = cmp.Or(d.options.DockerSnapshotter, named, defaultSnapshotter)
	i := slices.IndexFunc(plugins, func(p ctrd.Plugin) bool { return p.Type == snapshotterType && p.ID == named })
	if i < 0 {
		return nil, fault.New(reason.RuntimeUnavailable, "containerd has no working snapshotter %s", named).
			Then("name the one in use with: ctr namespaces label %s containerd.io/defaults/snapshotter=NAME", d.options.Namespace)
	}
	return d.daemon.Store(Config{
		Snapshotter: Snapshotter(named), ContentDir: contentDir(plugins), HostsDirs: d.hostsDirs(ctx), ForDocker: d.options.DockerSnapshotter != "",
		Info: imagestore.Info{Name: "containerd", Version: version, Namespace: d.options.Namespace, Dir: cmp.Or(plugins[i].Exports["root"], contentDir(plugins))},
	}), nil
}

// hostsDirs are the user's, or else those of nerdctl and Docker. For nerdctl, CRI's come first.
func (d *Detector) hostsDirs(ctx context.Context) []string {
	if d.options.HostsDirs != "" {
		return filepath.SplitList(d.options.HostsDirs)
	}
	if d.options.DockerSnapshotter != "" {
		return filepath.SplitList(defaultHostsDirs)
	}
	var config Config
	if info, err := d.cri.Describe(ctx); err == nil {
		config, _ = d.criConfig(ctx, info)
	}
	return slices.Concat(config.HostsDirs, filepath.SplitList(defaultHostsDirs))
}
