package stage

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/edge/internal/peer"
	"drayage.dev/drayage/internal/reason"
)

// download brings the bytes of one blob, from peers where they have them and else from the registry.
type download struct {
	*fetcher
	ocispec.Descriptor
	blob *blob
	// isLayer is false for a document. Those are small, and say what to ask peers for, so no hold stops them.
	isLayer bool
	to      io.Writer
}

type opener = func(context.Context) (io.ReadCloser, error)

func (d *download) run(ctx context.Context, quest *peer.Quest, to io.Writer) error {
	d.to = to
	from := peer.Sources{Held: func() error { return nil }, Registry: d.fromRegistry}
	from.Peer = func(ctx context.Context, open opener) error {
		_, err := d.copyRest(ctx, open, true)
		return err
	}
	if d.isLayer {
		from.Held = d.budget.Hold
		from.Registry = func(ctx context.Context) error {
			if why := quest.Missing(); why != "" {
				d.pull.Note(why)
			}
			return d.budget.Permit(ctx, false, d.fromRegistry)
		}
	}
	return quest.Run(ctx, d.Size, from)
}

// fromRegistry asks again at once for as long as each request gains bytes, and
// forgives one that gains none. Longer waits are the runner's to decide.
func (d *download) fromRegistry(ctx context.Context) error {
	have := d.blob.have.Load
	for forgiven := false; ; {
		before := have()
		readErr, writeErr := d.copyRest(ctx, func(ctx context.Context) (io.ReadCloser, error) { return d.repository.Open(ctx, d.Descriptor, before) }, false)
		if errors.Is(readErr, io.EOF) {
			readErr = fault.Pull(reason.RegistryUnreachable, fmt.Sprintf("%s ended after %d of its %d bytes", d.Digest, have(), d.Size))
		}
		switch {
		case writeErr != nil:
			return writeErr
		case have() >= d.Size:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case !fault.Is(readErr, reason.Unauthorized) && !fault.Is(readErr, reason.RegistryUnreachable):
			return readErr
		}
		gained := have() > before
		if !gained && forgiven {
			return readErr
		}
		if forgiven = !gained; forgiven {
			d.repository.Renew()
		}
		d.log.Debug("resuming a transfer", "digest", d.Digest, "offset", have(), "cause", readErr)
	}
}

// copyRest makes one request for the rest of the blob. Whatever arrives is
// stored, however the request ends.
func (d *download) copyRest(ctx context.Context, open opener, fromPeer bool) (readErr, writeErr error) {
	request, stop := context.WithCancel(ctx)
	defer stop()
	body, readErr := open(request)
	if readErr != nil {
		return readErr, nil
	}
	defer func() { _ = body.Close() }() // It was only read.

	readErr, writeErr = copyAhead(func(batch []byte) error {
		n, err := d.to.Write(batch)
		if d.isLayer {
			d.pull.Received(int64(n), fromPeer)
		}
		d.blob.have.Add(int64(n))
		return err
	}, body, d.Size-d.blob.have.Load(), stop)
	switch {
	case errdefs.IsAlreadyExists(writeErr):
		return nil, writeErr
	case errors.Is(writeErr, io.EOF):
		// gRPC's word for a stream that has broken.
		return nil, fault.New(reason.RuntimeUnavailable, "containerd went away during a transfer; check that it is running")
	}
	return readErr, d.store.blame(ctx, writeErr)
}
