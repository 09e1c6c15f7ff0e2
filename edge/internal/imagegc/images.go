package imagegc

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/wake"
)

// Images is the node's image store as tasks use it. An image that a task has found is never removed under it.
type Images struct {
	Open imagestore.Open

	// removing is by image ID, and removals counts those that have ended.
	removing wake.KeyLock[string]
	removals atomic.Int64
	// labelling is held from reading labels to writing them.
	labelling wake.KeyLock[struct{}]
}

// FullNames gives the images that the runtime may take a name with no registry for, in its order.
func (i *Images) FullNames(ctx context.Context, shortName string) ([]string, error) {
	images, err := i.Open(ctx)
	if err == nil && images.Info().FullNames != nil {
		return images.Info().FullNames(ctx, shortName)
	}
	return []string{imageref.Full(shortName)}, err
}

// HasOwnAccess reports whether the runtime may get an image that the registry denies to others, by a login or from another host.
func (i *Images) HasOwnAccess(ctx context.Context, reference string) bool {
	images, err := i.Open(ctx)
	if err != nil {
		return true
	}
	route, err := images.Route(ctx, imagestore.Image{Reference: reference})
	name, _ := imageref.Parse(reference) // The runtime has given it.
	return err != nil || route.HasOwnAccess(name)
}

// Lookup answers after any removal of the image that was under way.
func (i *Images) Lookup(ctx context.Context, image imagestore.Image) (imagestore.Presence, error) {
	for {
		removals := i.removals.Load()
		images, err := i.Open(ctx)
		if err != nil {
			return imagestore.Presence{}, err
		}
		found, err := images.Lookup(ctx, image)
		if found.ID == "" || err != nil {
			return found, err
		}
		release, err := i.removing.Acquire(ctx, found.ID)
		if err != nil {
			return imagestore.Presence{}, err
		}
		release()
		if i.removals.Load() == removals {
			return found, nil
		}
	}
}

// remove takes an image away, if unused still says so once no Lookup of it can finish.
// A task that arrives after that answer waits, and finds the image gone.
func (i *Images) remove(ctx context.Context, images imagestore.Store, id string, unused func() bool) (removed bool, _ error) {
	release, err := i.removing.Acquire(ctx, id)
	if err != nil {
		return false, err
	}
	defer release()
	defer i.removals.Add(1)
	if !unused() {
		return false, nil
	}
	err = images.Remove(ctx, id)
	return err == nil, err
}

// CheckWritable fails unless the runtime can give a container its writable layer.
func (i *Images) CheckWritable(ctx context.Context, handlers ...string) error {
	images, err := i.Open(ctx)
	if err != nil {
		return err
	}
	return images.CheckWritable(ctx, handlers...)
}

// ListOrNone is for a status, which shows by itself that the runtime does not answer.
func (i *Images) ListOrNone(ctx context.Context) (all []imagestore.Listed) {
	if images, err := i.Open(ctx); err == nil {
		all, _ = images.List(ctx)
	}
	return all
}

func (i *Images) find(ctx context.Context, name string) (imagestore.Store, imagestore.Listed, error) {
	images, err := i.Open(ctx)
	if err != nil {
		return nil, imagestore.Listed{}, err
	}
	listed, err := images.Find(ctx, name)
	return images, listed, err
}

// Pin shields an image from the kubelet's collection, and reports whether it could.
func (i *Images) Pin(ctx context.Context, name string) (bool, error) {
	images, listed, err := i.find(ctx, name)
	if err != nil || listed.ID == "" || listed.Pinned {
		return listed.Pinned, err
	}
	return images.Pin(ctx, listed.ID, true)
}

// UnpinOthers lifts the pins that edgecore has set, except on these images and on pause images.
func (i *Images) UnpinOthers(ctx context.Context, kept []string) error {
	images, err := i.Open(ctx)
	if err != nil {
		return err
	}
	all, err := images.List(ctx)
	pinned := slices.DeleteFunc(all, func(listed imagestore.Listed) bool { return !listed.OwnPin || listed.Labels[pauseLabel] != "" })
	if len(pinned) == 0 {
		return err
	}
	ids, err := idsOf(ctx, images, kept)
	for _, listed := range pinned {
		if err == nil && !slices.Contains(ids, listed.ID) {
			_, err = images.Pin(ctx, listed.ID, false)
		}
	}
	return err
}

func idsOf(ctx context.Context, images imagestore.Store, names []string) (ids []string, _ error) {
	for _, name := range names {
		listed, err := images.Find(ctx, name)
		if err != nil {
			return nil, err
		}
		ids = append(ids, listed.ID)
	}
	return ids, nil
}

// Leave lifts edgecore's pins and ends its imports, for a node that is leaving. Nothing else would.
func (i *Images) Leave(ctx context.Context) error {
	images, err := i.Open.Importer(ctx)
	if images == nil {
		return err
	}
	return errors.Join(images.EndAll(ctx), i.UnpinOthers(ctx, nil))
}
