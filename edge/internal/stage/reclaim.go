package stage

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"drayage.dev/drayage/edge/internal/cri"
	"drayage.dev/drayage/internal/wake"
)

// reclaimLabel is on the ID record of an image that a task with reclaim brought
// to the node, and holds the name that it gave it. No other image is removed.
const reclaimLabel = "drayage.dev/reclaim"

func (s *Stager) markReclaimable(ctx context.Context, id, reference string) {
	found, err := s.store.images.Get(inNamespace(ctx), &imagesapi.GetImageRequest{Name: id})
	if err == nil {
		err = s.store.label(ctx, found.GetImage(), map[string]string{reclaimLabel: reference})
	}
	if err != nil {
		s.log.Warn("cannot mark an image for reclaim, so it will stay", "image", reference, "error", err)
	}
}

// Retain implements runner.Runtime.
func (s *Stager) Retain(ctx context.Context, reference string) error {
	marked, err := s.store.labelled(ctx, reclaimLabel)
	if len(marked) == 0 {
		return err
	}
	image, err := s.Image(ctx, reference)
	for _, record := range marked {
		if record.GetName() == image.GetId() {
			return s.store.label(ctx, record, map[string]string{reclaimLabel: ""})
		}
	}
	return err
}

// Reclaimer removes marked images that nothing uses. Whenever it cannot tell,
// it keeps them and starts to count again.
type Reclaimer struct {
	Stager *Stager
	// InUse is as runner.Runner's.
	InUse func() (references []string, known bool)
	// After is how long an image must go unused. Until then it serves a
	// rollback, and lends its layers to its successor.
	After time.Duration
}

// Run reclaims until ctx is done.
func (r *Reclaimer) Run(ctx context.Context) error {
	since := map[string]time.Time{}
	for wake.Sleep(ctx, min(sweepInterval, r.After)) {
		unused, err := r.unused(ctx)
		if err != nil {
			r.Stager.log.Debug("cannot tell which images are unused", "error", err)
		}
		still := map[string]time.Time{}
		for _, id := range unused {
			start, seen := since[id]
			switch {
			case !seen:
				still[id] = time.Now()
			case time.Since(start) < r.After:
				still[id] = start
			default:
				r.reclaim(ctx, id)
			}
		}
		since = still
	}
	return nil
}

func (r *Reclaimer) reclaim(ctx context.Context, id string) {
	if err := r.Stager.Remove(ctx, id); err != nil {
		r.Stager.log.Warn("cannot reclaim an image", "id", id, "error", err)
		return
	}
	r.Stager.log.Info("reclaimed an image that nothing uses", "id", id)
}

func (r *Reclaimer) unused(ctx context.Context) (ids []string, _ error) {
	s := r.Stager
	marked, err := s.store.labelled(ctx, reclaimLabel)
	references, known := r.InUse()
	if len(marked) == 0 || !known {
		return nil, err
	}
	ofTasks, tasksErr := s.idsOf(ctx, references)
	ofCRI, criErr := s.ContainerImages(ctx)
	ofOthers, othersErr := s.store.containerImages(ctx)
	if err := errors.Join(tasksErr, criErr, othersErr); err != nil {
		return nil, err
	}
	for _, record := range marked {
		image, err := s.Image(ctx, record.GetName())
		if err != nil {
			return nil, err
		}
		if reclaimable(image, record.GetLabels()[reclaimLabel], slices.Concat(ofTasks, ofCRI, ofOthers)) {
			ids = append(ids, image.GetId())
		}
	}
	return ids, nil
}

// reclaimable spares an image that is pinned, in use under any of its names,
// or has a name that someone else gave it.
func reclaimable(image *runtimeapi.Image, own string, used []string) bool {
	ownRepository, _ := cri.Split(own)
	names := slices.Concat([]string{image.GetId()}, image.GetRepoTags(), image.GetRepoDigests())
	return image != nil && !image.GetPinned() &&
		!slices.ContainsFunc(names, func(name string) bool { return slices.Contains(used, name) }) &&
		!slices.ContainsFunc(image.GetRepoTags(), func(tag string) bool { return tag != own }) &&
		!slices.ContainsFunc(image.GetRepoDigests(), func(name string) bool {
			repository, _ := cri.Split(name)
			return repository != ownRepository
		})
}

// containerImages covers what CRI does not list: sandboxes, and containers made with other tools.
func (c *containerd) containerImages(ctx context.Context) (names []string, _ error) {
	stream, err := c.containers.ListStream(inNamespace(ctx), &containersapi.ListContainersRequest{})
	for err == nil {
		var next *containersapi.ListContainerMessage
		if next, err = stream.Recv(); err == nil {
			names = append(names, next.GetContainer().GetImage())
		}
	}
	if errors.Is(err, io.EOF) {
		return names, nil
	}
	return nil, err
}
