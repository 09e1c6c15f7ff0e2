package stage

import (
	"context"
	"fmt"
	"slices"
	"time"

	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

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
func (s *Stager) Pin(ctx context.Context, reference string) (bool, error) {
	image, err := s.Image(ctx, reference)
	if image == nil || image.GetPinned() {
		return image.GetPinned(), err
	}
	found, err := s.store.images.Get(inNamespace(ctx), &imagesapi.GetImageRequest{Name: image.GetId()})
	if status.Code(err) == codes.Unimplemented || found.GetImage().GetLabels()[pinLabel] != "" {
		return false, nil
	}
	if err == nil {
		err = s.store.setPin(ctx, found.GetImage(), map[string]string{pinLabel: "pinned", ownPinLabel: "true"})
	}
	for deadline := time.Now().Add(pinTimeout); err == nil && !image.GetPinned() && time.Now().Before(deadline) && wake.Sleep(ctx, pinPoll); {
		image, err = s.Image(ctx, reference)
	}
	return image.GetPinned(), err
}

// UnpinOthers implements runner.Runtime.
func (s *Stager) UnpinOthers(ctx context.Context, kept []string) error {
	pinned, err := s.store.images.List(inNamespace(ctx), &imagesapi.ListImagesRequest{Filters: []string{fmt.Sprintf("labels.%q", ownPinLabel)}})
	if status.Code(err) == codes.Unimplemented {
		return nil
	}
	if len(pinned.GetImages()) == 0 {
		return err
	}
	var ids []string
	for _, reference := range kept {
		image, err := s.Image(ctx, reference)
		if err != nil {
			return err
		}
		ids = append(ids, image.GetId())
	}
	for _, record := range pinned.GetImages() {
		if err == nil && !slices.Contains(ids, record.GetName()) {
			err = s.store.setPin(ctx, record, nil)
		}
	}
	return err
}

// setPin sends the record's target along, without which containerd 2.4.2 crashes.
func (c *containerd) setPin(ctx context.Context, record *imagesapi.Image, labels map[string]string) error {
	_, err := c.images.Update(inNamespace(ctx), &imagesapi.UpdateImageRequest{
		Image:      &imagesapi.Image{Name: record.GetName(), Target: record.GetTarget(), Labels: labels},
		UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"labels." + pinLabel, "labels." + ownPinLabel}},
	})
	return err
}
