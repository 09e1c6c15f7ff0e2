package stage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/edge/internal/registry"
	"drayage.dev/drayage/internal/reason"
)

// flushGrace is how long a stopped transfer may take to store what it has.
const flushGrace = 5 * time.Second

var errWrongDigest = errors.New("wrong digest")

// fetcher brings the blobs of one pull into the content store.
type fetcher struct {
	*Stager
	repository *registry.Repository
	claim      *claim
	imageID    string
}

// fetchLayer waits for any other pull of the layer, then for a free download.
func (f *fetcher) fetchLayer(ctx context.Context, l layer, snapshotter string) error {
	b := f.claim.blob(l.Digest)
	for _, place := range []chan struct{}{b.turn, f.downloads} {
		if err := f.take(ctx, place, l); err != nil {
			return err
		}
		defer func() { <-place }()
	}
	unpacked, err := f.store.unpacked(ctx, l, snapshotter)
	if unpacked {
		b.have.Store(l.Size)
	}
	if unpacked || err != nil {
		return err
	}
	return f.ensure(ctx, l.Descriptor, b)
}

// take leases the layer before any wait, since another pull may fetch it,
// finish and let it go meanwhile.
func (f *fetcher) take(ctx context.Context, place chan struct{}, l layer) error {
	select {
	case place <- struct{}{}:
		return nil
	default:
	}
	if err := f.store.hold(ctx, l.Digest); err != nil {
		return err
	}
	select {
	case place <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// fetch is fetchLayer for a document, which is too small to queue behind layers.
func (f *fetcher) fetch(ctx context.Context, d ocispec.Descriptor) error {
	b := f.claim.blob(d.Digest)
	if err := f.take(ctx, b.turn, layer{Descriptor: d}); err != nil {
		return err
	}
	defer func() { <-b.turn }()
	return f.ensure(ctx, d, b)
}

// ensure gives a blob that fails its digest one more go. The bad byte may have
// come from a power cut, or from one mirror.
func (f *fetcher) ensure(ctx context.Context, d ocispec.Descriptor, b *blob) error {
	for {
		err := f.ingest(ctx, d, b)
		if err == nil {
			b.have.Store(d.Size)
			f.ledger.spoil(d.Digest, false)
		}
		if !errors.Is(err, errWrongDigest) {
			return err
		}
		// Left in place, the bad bytes would be committed again for ever.
		if err := f.store.content.Abort(ctx, ownName(d.Digest)); err != nil && !errdefs.IsNotFound(err) {
			return f.store.blame(ctx, err)
		}
		b.have.Store(0)
		if f.ledger.spoil(d.Digest, true) {
			return fault.Pull(reason.CorruptContent, fmt.Sprintf("%s arrived twice with bytes that do not match its digest", d.Digest))
		}
		f.log.Warn("a blob does not match its digest, and is fetched again", "digest", d.Digest)
		f.repository.Distrust(d.Digest)
	}
}

// ingest goes on from the bytes that containerd has, and has it check the whole.
func (f *fetcher) ingest(ctx context.Context, d ocispec.Descriptor, b *blob) error {
	storeCtx, closeWriter := context.WithCancel(context.WithoutCancel(ctx))
	defer closeWriter()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(flushGrace, closeWriter) })()

	writer, err := f.store.content.Writer(storeCtx, content.WithRef(ownName(d.Digest)), content.WithDescriptor(d))
	if err != nil {
		return f.stored(ctx, err)
	}
	state, err := writer.Status()
	if err != nil {
		return f.stored(ctx, err)
	}
	b.have.Store(state.Offset)
	if err := f.download(ctx, d, writer, b); err != nil {
		if errdefs.IsAlreadyExists(err) {
			return nil
		}
		return err
	}
	if err = writer.Commit(storeCtx, d.Size, d.Digest); errdefs.IsFailedPrecondition(err) {
		return errWrongDigest
	}
	return f.stored(ctx, err)
}

// stored passes over the news that someone else, such as the kubelet, has
// brought the blob.
func (f *fetcher) stored(ctx context.Context, err error) error {
	if errdefs.IsAlreadyExists(err) {
		return nil
	}
	return f.store.blame(ctx, err)
}

// download asks again at once for as long as each request gains bytes, and
// forgives one that gains none. Longer waits are the runner's to decide.
func (f *fetcher) download(ctx context.Context, d ocispec.Descriptor, to content.Writer, b *blob) error {
	for forgiven := false; b.have.Load() < d.Size; {
		before := b.have.Load()
		readErr, writeErr := f.copyRest(ctx, d, to, b)
		switch {
		case errdefs.IsAlreadyExists(writeErr):
			return writeErr
		case errors.Is(writeErr, io.EOF):
			// gRPC's word for a stream that has broken.
			return fault.New(reason.RuntimeUnavailable, "containerd went away during a transfer; check that it is running")
		case writeErr != nil:
			return f.store.blame(ctx, writeErr)
		case b.have.Load() >= d.Size:
			return nil
		case ctx.Err() != nil:
			return ctx.Err()
		case !fault.Is(readErr, reason.Unauthorized) && !fault.Is(readErr, reason.RegistryUnreachable):
			return readErr
		}
		gained := b.have.Load() > before
		if !gained && forgiven {
			return readErr
		}
		if forgiven = !gained; forgiven {
			f.repository.Renew()
		}
		f.log.Debug("resuming a transfer", "digest", d.Digest, "offset", b.have.Load(), "cause", readErr)
	}
	return nil
}

// copyRest makes one request for the rest of a blob. Whatever arrives is
// stored, however the request ends.
func (f *fetcher) copyRest(ctx context.Context, d ocispec.Descriptor, to io.Writer, b *blob) (readErr, writeErr error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	body, readErr := f.repository.Open(ctx, d, b.have.Load())
	if readErr != nil {
		return readErr, nil
	}
	defer func() { _ = body.Close() }() // It was only read.

	readErr, writeErr = copyAhead(func(batch []byte) error {
		n, err := to.Write(batch)
		b.have.Add(int64(n))
		return err
	}, body, d.Size-b.have.Load(), stop)
	if errors.Is(readErr, io.EOF) {
		readErr = fault.Pull(reason.RegistryUnreachable, fmt.Sprintf("%s ended after %d of its %d bytes", d.Digest, b.have.Load(), d.Size))
	}
	return readErr, writeErr
}
