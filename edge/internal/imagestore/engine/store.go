package engine

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/oci"
)

// store is an imagestore.Importer, Sparer and Puller.
type store struct {
	*Daemon
	dialect
	// driver is the engine's name for the way in which it stores layers.
	driver string
	info   imagestore.Info
}

func (s *store) Info() imagestore.Info { return s.info }

func (s *store) Route(ctx context.Context, image imagestore.Image) (route imagestore.Route, _ error) {
	name, err := imageref.Parse(image.Reference)
	if err != nil {
		return route, nil //nolint:nilerr // With no name, the question is whether edgecore can fetch at all.
	}
	if route, err = s.route(ctx, name); len(s.options.HostsDirs) > 0 {
		route.HostsDirs, route.Hosts = s.options.HostsDirs, nil
	}
	return route, err
}

func (s *store) Lookup(ctx context.Context, wanted imagestore.Image) (imagestore.Presence, error) {
	image, err := s.inspect(ctx, wanted.Reference)
	if wanted.ShortName != "" && image.ID != "" && !image.torn && err == nil {
		err = s.checkShortName(ctx, wanted.ShortName, image.ID)
	}
	if err != nil || image.ID == "" {
		return imagestore.Presence{}, err
	}
	noted := s.record(image.ID)
	found := imagestore.Presence{ID: image.ID, Size: image.Size, Digests: noted.add(image.listed()).Digests(wanted.Reference)}
	mismatch := oci.Platform{Node: s.options.Platform}.Check(ocispec.Platform{OS: image.OS, Architecture: image.Architecture, Variant: image.Variant})
	if root, content := s.loadRecorded(ctx, noted, wanted.Reference); root != "" {
		mismatch = content.Mismatch
		// Podman also lists an image under the manifest that it took from an index, which no tag means.
		if imageref.DigestIn(wanted.Reference) == "" && root != content.Manifest().Digest {
			found.Digests = slices.DeleteFunc(found.Digests, func(d string) bool { return d == content.Manifest().Digest.String() && !noted.hasRoot(d) })
		}
	}
	if mismatch != nil && !wanted.AnyPlatform && !image.torn {
		found.Defect = fault.Of(mismatch)
		return found, nil
	}
	sound, err := s.sound(ctx, image, noted.imported())
	if !sound && err == nil {
		found.Defect = imagestore.Incomplete("some of its files are gone or cut short")
	}
	return found, err
}

func (s *store) Find(ctx context.Context, name string) (imagestore.Listed, error) {
	image, err := s.inspect(ctx, name)
	if image.ID == "" {
		return imagestore.Listed{}, err
	}
	return s.record(image.ID).add(image.listed()), err
}

func (s *store) List(ctx context.Context) (all []imagestore.Listed, _ error) {
	images, _, err := s.survey(ctx)
	for _, image := range images {
		all = append(all, s.record(image.ID).add(image.listed()))
	}
	if err == nil {
		s.dropRecords(ctx, images)
	}
	return all, err
}

func (s *store) Label(_ context.Context, id string, labels map[string]string) error {
	return s.editRecord(id, func(r *record) { r.label(labels) })
}

// Pin has nothing to set. Where no kubelet collects images, they stay all the same.
func (s *store) Pin(_ context.Context, _ string, on bool) (bool, error) {
	return on && !s.info.RunsPods, nil
}

func (s *store) Remove(ctx context.Context, id string) error {
	if err := s.removeImage(ctx, id); err != nil {
		return err
	}
	return s.removeRecord(id)
}

func (s *store) removeImage(ctx context.Context, id string) error {
	image, imageErr := s.inspect(ctx, id)
	used, usedErr := s.InUse(ctx)
	if err := cmp.Or(imageErr, usedErr); err != nil {
		return err
	}
	if slices.Contains(used, id) {
		return errors.Join(fault.New(reason.ImageInUse, "a container uses it"), imagestore.ErrInUse)
	}
	err := s.remove(ctx, id)
	// An image with several names goes only when they have.
	if names := image.listed().Names(); hasStatus(err, http.StatusConflict) || (err != nil && len(names) > 1) {
		for _, name := range names {
			if now, _ := s.inspect(ctx, name); now.ID == id {
				_ = s.remove(ctx, name) // The next call says what is wrong.
			}
		}
		err = s.remove(ctx, id)
	}
	return err
}

// CheckWritable has the engine try, since edgecore's own view of the directory may be read-only by design.
func (s *store) CheckWritable(ctx context.Context, _ ...string) error {
	release, err := s.staging.Acquire(ctx, "")
	if err != nil {
		return err
	}
	defer release()
	id, err := s.loadStage(ctx, digest.FromString("nothing"), s.boot, nil, nil)
	if err == nil {
		err = s.remove(ctx, id)
	}
	// A policy may forbid every archive, and says nothing of the disk.
	if says(err, "read-only file system", "input/output error") || fault.Is(err, reason.InsufficientDisk) {
		return imagestore.NotWritable(s.info.Dir, err)
	}
	if ctx.Err() != nil || fault.Is(err, reason.RuntimeUnavailable) {
		return err
	}
	return nil
}

func (s *store) Pull(ctx context.Context, request imagestore.Request, content digest.Digest) error {
	name, err := imageref.Parse(request.Reference)
	if err != nil {
		return err
	}
	// Podman's policy may have a rule for the tag, or want a signature made for it. A pull by digest would get round both.
	if _, refused := s.accept(name, oci.Image{}); refused != nil {
		content = ""
	}
	before, err := s.images(ctx)
	if err != nil {
		return err
	}
	if err := s.pull(ctx, name.At(content), request.Login); err != nil {
		return err
	}
	image, err := s.inspect(ctx, name.At(content).String())
	if err == nil && image.ID != "" && content != "" && name.Tag != "" {
		err = s.tag(ctx, image.ID, name)
	}
	if err == nil && image.ID != "" && !slices.ContainsFunc(before, func(other summary) bool { return other.ID == image.ID }) {
		err = s.Label(ctx, image.ID, request.Labels)
	}
	return cmp.Or(err, imagestore.Sync(s.info.Dir))
}
