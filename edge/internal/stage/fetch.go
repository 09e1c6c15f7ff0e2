package stage

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/edge/internal/peer"
	"drayage.dev/drayage/edge/internal/registry"
	"drayage.dev/drayage/edge/internal/runner"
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
	pull       runner.Pull
	began      time.Time
	imageID    string
}

// fetchLayer waits for any other pull of the layer, then for a free download.
func (f *fetcher) fetchLayer(ctx context.Context, l layer, snapshotter string) error {
	b := f.claim.blob(l.Digest)
	for _, place := range []chan struct{}{b.turn, f.downloads} {
		if err := f.take(ctx, place, l.Digest); err != nil {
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
	return f.ensure(ctx, &download{fetcher: f, Descriptor: l.Descriptor, blob: b, isLayer: true})
}

// take leases the layer before any wait, since another pull may fetch it,
// finish and let it go meanwhile.
func (f *fetcher) take(ctx context.Context, place chan struct{}, blob digest.Digest) error {
	select {
	case place <- struct{}{}:
		return nil
	default:
	}
	if err := f.store.hold(ctx, blob); err != nil {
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
	if err := f.take(ctx, b.turn, d.Digest); err != nil {
		return err
	}
	defer func() { <-b.turn }()
	return f.ensure(ctx, &download{fetcher: f, Descriptor: d, blob: b})
}

// ensure gives a blob that fails its digest one more go. The bad byte may have
// come from a power cut, or from one mirror.
func (f *fetcher) ensure(ctx context.Context, d *download) error {
	for b := d.blob; ; {
		quest := f.site.Quest(f.pull.Reference, f.claim.image.String(), d.Digest.String(), f.began, b.have.Load)
		err := f.ingest(ctx, d, quest)
		quest.End()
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
		again := f.ledger.spoil(d.Digest, true)
		if quest.Blame(again) {
			f.ledger.spoil(d.Digest, false)
			continue
		}
		if again {
			return fault.Pull(reason.CorruptContent, fmt.Sprintf("%s arrived twice with bytes that do not match its digest", d.Digest))
		}
		f.log.Warn("a blob does not match its digest, and is fetched again", "digest", d.Digest)
		f.repository.Distrust(d.Digest)
	}
}

// ingest goes on from the bytes that containerd has, and has it check the whole.
func (f *fetcher) ingest(ctx context.Context, d *download, quest *peer.Quest) error {
	storeCtx, closeWriter := context.WithCancel(context.WithoutCancel(ctx))
	defer closeWriter()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(flushGrace, closeWriter) })()

	writer, err := f.store.content.Writer(storeCtx, content.WithRef(ownName(d.Digest)), content.WithDescriptor(d.Descriptor))
	if err != nil {
		return f.stored(ctx, err)
	}
	state, err := writer.Status()
	if err != nil {
		return f.stored(ctx, err)
	}
	d.blob.have.Store(state.Offset)
	if err := d.run(ctx, quest, writer); err != nil {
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
