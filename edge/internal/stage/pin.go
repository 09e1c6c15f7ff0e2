package stage

import (
	"context"
	"slices"
	"time"

	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"drayage.dev/drayage/internal/wake"
)

const (
	pinLabel = "io.cri-containerd.pinned"
	// ownPinLabel tells our pins from those of the runtime and its operator.
	ownPinLabel = "drayage.dev/pinned"
	// CRI learns of a pin from an event, and containerd 1.6 never shows it.
	pinPoll    = 5 * time.Millisecond
	pinTimeout = time.Second
)

// Pin implements runner.Runtime. It labels the record that is named by the
// image's ID, since a pull overwrites a tag's labels.
func (s *Access) Pin(ctx context.Context, reference string) (bool, error) {
	image, err := s.Image(ctx, reference)
	if image == nil || image.GetPinned() {
		return image.GetPinned(), err
	}
	found, err := s.store.images.Get(inNamespace(ctx), &imagesapi.GetImageRequest{Name: image.GetId()})
	if status.Code(err) == codes.Unimplemented || found.GetImage().GetLabels()[pinLabel] != "" {
		return false, nil
	}
	if err == nil {
		err = s.store.label(ctx, found.GetImage(), map[string]string{pinLabel: "pinned", ownPinLabel: "true"})
	}
	for deadline := time.Now().Add(pinTimeout); err == nil && !image.GetPinned() && time.Now().Before(deadline) && wake.Sleep(ctx, pinPoll); {
		image, err = s.Image(ctx, reference)
	}
	return image.GetPinned(), err
}

// UnpinOthers implements runner.Runtime.
func (s *Access) UnpinOthers(ctx context.Context, kept []string) error {
	pinned, err := s.store.labelled(ctx, ownPinLabel)
	if len(pinned) == 0 {
		return err
	}
	ids, err := s.idsOf(ctx, kept)
	for _, record := range pinned {
		if err == nil && !slices.Contains(ids, record.GetName()) {
			err = s.store.label(ctx, record, map[string]string{pinLabel: "", ownPinLabel: ""})
		}
	}
	return err
}

func (s *Access) idsOf(ctx context.Context, references []string) (ids []string, _ error) {
	for _, reference := range references {
		image, err := s.Image(ctx, reference)
		if err != nil {
			return nil, err
		}
		ids = append(ids, image.GetId())
	}
	return ids, nil
}
