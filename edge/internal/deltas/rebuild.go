package deltas

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/delta"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/oci"
	"drayage.dev/drayage/internal/source"
)

// cleanupTimeout is for dropping a blob after its pull has been stopped.
const cleanupTimeout = 10 * time.Second

// AwaitTurn returns once no other layer is being rebuilt on the node. That wait does not count against the task's timeout.
func (s *Session) AwaitTurn(ctx context.Context, tally *source.Tally) (release func(), _ error) {
	defer tally.Pause()()
	return s.client.rebuilding.Acquire(ctx, struct{}{})
}

// Rebuild makes a layer's tar from its delta, as a blob under its diff ID, so that the store checks it before anything is unpacked.
// It gives the layer with that blob. done frees the room at once, since the plan counts on it for the next layer.
// AwaitTurn must come first. Both may run beside the Session's other methods.
func (s *Session) Rebuild(ctx context.Context, offer Offer, layer oci.Layer) (_ oci.Layer, done func(), err error) {
	isBlob := layer.Digest == layer.DiffID
	done = func() {
		if err != nil || !isBlob || s.blobUse() == imagestore.BlobsDiscarded {
			s.release(ctx, layer.DiffID)
		}
	}
	layer = layer.AsTar(offer.TarSize)
	switch err = fault.Catch(s.client.log, func() error { return s.decode(ctx, offer, layer.Descriptor) }); {
	case errors.Is(err, imagestore.ErrExists):
		err = nil
	case errors.Is(err, imagestore.ErrMismatch):
		err = errors.New("it does not match its diff ID, as when a file of the earlier image has changed")
	}
	return layer, done, imagestore.OfDisk(err)
}

func (s *Session) release(ctx context.Context, blob digest.Digest) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_ = s.image.Blobs.Release(ctx, blob) // What stays goes with the import.
}

func (s *Session) decode(ctx context.Context, offer Offer, tar ocispec.Descriptor) error {
	blobs := s.image.Blobs
	dirs, err := s.image.Bases.Dirs(ctx, offer.base)
	if err != nil {
		return err
	}
	// A rebuild cannot go on from where a kill has left it.
	if left, _ := blobs.Stat(ctx, tar.Digest); left.Bytes > 0 && !left.Whole {
		if err := blobs.Release(ctx, tar.Digest); err != nil {
			return err
		}
	}
	out, err := blobs.Write(ctx, tar)
	if err != nil {
		return err
	}
	defer func() { _ = out.Close() }() // Each write has been acknowledged.
	in, err := blobs.Read(ctx, offer.Blob.Digest, 0)
	if err != nil {
		return err
	}
	defer func() { _ = in.Close() }() // It was only read.
	if err := delta.Decode(out, in, dirs, tar.Size, s.client.ScratchDir); err != nil {
		return err
	}
	return out.Commit()
}

// NotRebuilt words the failure of a layer that was to come from this offer.
func (o Offer) NotRebuilt(cause string) string {
	return fmt.Sprintf("the layer could not be rebuilt from %s: %s", o.base.Name, cause)
}
