// Package stage makes pulls resumable. A CRI pull keeps a half-fetched layer
// only until containerd's next collection, so edgecore fetches the blobs
// itself, into containerd's content store and under a lease of its own. The CRI
// pull that follows finds them all present, and unpacks.
package stage

import (
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/sync/errgroup"

	"drayage.dev/drayage/edge/internal/budget"
	"drayage.dev/drayage/edge/internal/cri"
	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/edge/internal/peer"
	"drayage.dev/drayage/edge/internal/precheck"
	"drayage.dev/drayage/edge/internal/registry"
	"drayage.dev/drayage/edge/internal/runner"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/internal/wake"
)

const (
	// maxDownloads bounds the layers in transit over all images, at containerd's own default.
	maxDownloads = 3
	// CRI learns of a new tag from an event.
	tagPoll    = time.Millisecond
	tagTimeout = 10 * time.Second
	// peerPoll is how often a node that is held back looks whether its peers have more. One that claims a blob tells it at once.
	peerPoll    = 15 * time.Minute
	shrinkDelay = 2 * time.Second
)

// Stager is a runner.Runtime that stages where it can.
type Stager struct {
	*Access
	disk      *precheck.Disk
	budget    *budget.Budget
	site      *peer.Site
	log       *slog.Logger
	ledger    *ledger
	downloads chan struct{}
	// shrink gives memory back after the last pull. A node is idle nearly all its life.
	shrink *time.Timer
	// wanted gives the digests that tasks will come back for.
	wanted func() []string
}

// New prepares a Stager.
func New(access *Access, disk *precheck.Disk, limits *budget.Budget, site *peer.Site, log *slog.Logger) *Stager {
	return &Stager{
		Access: access, disk: disk, budget: limits, site: site, log: log,
		ledger: newLedger(), downloads: make(chan struct{}, maxDownloads), wanted: func() []string { return nil },
		shrink: time.AfterFunc(shrinkDelay, shrink),
	}
}

func shrink() {
	runtime.GC() // A pooled buffer outlives one collection.
	debug.FreeOSMemory()
}

// Pull implements runner.Runtime.
func (s *Stager) Pull(ctx context.Context, pull runner.Pull) error {
	defer s.shrink.Reset(shrinkDelay)
	setup, err := s.setup(ctx)
	if err != nil {
		return err
	}
	name, _ := cri.Split(pull.Reference)
	if why := setup.whyNot(name); why != "" {
		return s.pullPlain(ctx, pull, setup, why)
	}

	repository := registry.New(name, setup.hostsDirs, pull.Login, s.budget)
	defer repository.Close()
	if hold := s.budget.Hold(); hold != nil {
		return s.pullHeld(ctx, repository, pull, setup, fault.Of(hold))
	}
	root, err := s.resolve(ctx, repository, pull)
	if err != nil && s.onlyTheRuntimeReaches(ctx, repository, pull, err) {
		why := "pulled by the runtime alone, which cannot resume, because edgecore cannot reach the registry as it does: " + fault.Of(err).Message
		// A mirror's "not found" hides from the runtime too that the registry is out of reach.
		plainErr := s.pullPlain(ctx, pull, setup, why)
		if (!isMissing(plainErr) && !fault.Is(plainErr, reason.PolicyUnenforceable)) || !repository.Missed() {
			return plainErr
		}
	}
	if err != nil {
		return orGone(err, pull)
	}
	pull.Digest = root.Digest.String()
	pull.Resolved(pull.Digest)
	return s.pullStaged(ctx, repository, pull, root, setup)
}

// pullHeld takes layers from peers, if the node has any, and asks the registry once which.
func (s *Stager) pullHeld(ctx context.Context, repository *registry.Repository, pull runner.Pull, setup setup, hold *fault.Error) (err error) {
	if !s.site.Shares(pull.Reference) {
		return hold
	}
	root, known := s.ledger.rootOf(pull.Reference)
	if !known || root.Digest.String() != pull.Digest {
		root, err = s.resolve(ctx, repository, pull)
	}
	if err == nil {
		pull.Digest = root.Digest.String()
		pull.Resolved(pull.Digest)
		err = s.pullStaged(ctx, repository, pull, root, setup)
	}
	// A node with no peers would be waiting now, so this one fails no sooner.
	if err != nil && ctx.Err() == nil && !reason.IsHold(fault.Of(err).Reason) && !fault.Is(err, reason.RuntimeUnavailable) {
		hold.RetryAfter = peerPoll
		return hold
	}
	return err
}

func (s *Stager) pullStaged(ctx context.Context, repository *registry.Repository, pull runner.Pull, root ocispec.Descriptor, setup setup) error {
	claim := s.ledger.open(root.Digest)
	defer claim.close()
	s.ledger.name(pull.Reference, root)
	leased, err := s.store.lease(ctx, root.Digest)
	if err != nil {
		return err
	}
	f := &fetcher{Stager: s, repository: repository, claim: claim, pull: pull, began: time.Now()}
	layers, err := f.layersOf(leased, root)
	if err != nil {
		return err
	}
	if layers, err = s.store.survey(leased, layers, setup.snapshotter); err != nil {
		return err
	}
	if err := s.reserve(ctx, claim, layers); err != nil {
		return err
	}
	pull.Sized(claim.total, claim.done)
	if slices.ContainsFunc(layers, func(l layer) bool { return !l.unpacked }) {
		pull.Writing()
	}

	group, groupCtx := errgroup.WithContext(leased)
	var held atomic.Pointer[fault.Error]
	for _, layer := range layers {
		if !layer.unpacked {
			group.Go(func() error {
				err := f.fetchLayer(groupCtx, layer, setup.snapshotter)
				if err != nil && reason.IsHold(fault.Of(err).Reason) {
					held.CompareAndSwap(nil, fault.Of(err))
					return nil // Other layers may be coming from peers.
				}
				return err
			})
		}
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if hold := held.Load(); hold != nil {
		if s.site.Shares(pull.Reference) {
			hold.RetryAfter = peerPoll
		}
		return hold
	}
	before, err := s.Image(ctx, f.imageID)
	if err != nil {
		return err
	}
	switch err := s.pullByDigest(ctx, pull); {
	case isMissing(err):
		// The runtime says "not found" when its request for the manifest was cut, too.
		if _, err := s.resolve(ctx, repository, pull); err != nil {
			return orGone(err, pull)
		}
		return fault.Pull(reason.RegistryUnreachable, "the runtime could not get the manifest that edgecore has")
	case err != nil:
		return err
	}
	if pull.Reclaim && before == nil {
		s.markReclaimable(ctx, f.imageID, pull.Reference)
	}
	claim.close()
	// The lease stays for peers, since the runtime may discard the layers that it has unpacked.
	if s.site.Shares(pull.Reference) {
		s.ledger.lend(root.Digest, pull.Reference)
		return nil
	}
	// The sweeper sees to a lease that stays.
	s.ledger.unlessActive(root.Digest, func() { _ = s.store.release(ctx, root.Digest, false) })
	return nil
}

// resolve forgives the link one fault, as a transfer does.
func (s *Stager) resolve(ctx context.Context, repository *registry.Repository, pull runner.Pull) (ocispec.Descriptor, error) {
	root, err := repository.Resolve(ctx, source(pull))
	if fault.Is(err, reason.RegistryUnreachable) {
		repository.Renew()
		return repository.Resolve(ctx, source(pull))
	}
	return root, err
}

// reserve admits an image to the disk, at the cost of unwanted partial data if need be.
func (s *Stager) reserve(ctx context.Context, claim *claim, layers []layer) error {
	fit := func(need precheck.Need) error { return s.disk.Fit(ctx, need) }
	err := claim.reserve(layers, fit)
	if fault.Is(err, reason.InsufficientDisk) && s.evict(ctx, func(digest.Digest) bool { return true }) {
		return claim.reserve(layers, fit)
	}
	return err
}

// pullByDigest has CRI pull the content, then points the tag at it. A CRI pull
// of the tag would resolve it anew, and it may have moved.
func (s *Stager) pullByDigest(ctx context.Context, pull runner.Pull) error {
	byDigest := source(pull)
	if err := s.Runtime.Pull(ctx, byDigest, pull.Login, pull.Sandbox); err != nil || byDigest == pull.Reference {
		return orGone(err, pull)
	}
	if err := s.store.tag(ctx, byDigest, pull.Reference); err != nil {
		return err
	}
	for deadline := time.Now().Add(tagTimeout); time.Now().Before(deadline) && wake.Sleep(ctx, tagPoll); {
		if digests, _, err := s.Lookup(ctx, pull.Reference); err != nil || slices.Contains(digests, pull.Digest) {
			return err
		}
	}
	return ctx.Err() // The runner asks the runtime itself, and says what it finds.
}

// source is the reference to ask the registry for.
func source(pull runner.Pull) string {
	if name, _ := cri.Split(pull.Reference); pull.Digest != "" {
		return name + "@" + pull.Digest
	}
	return pull.Reference
}

func isMissing(err error) bool {
	return fault.Is(err, reason.ImageNotFound) || fault.Is(err, reason.DigestUnavailable)
}

// orGone tells content that has left the registry from a name that was never there.
func orGone(err error, pull runner.Pull) error {
	if fault.Is(err, reason.ImageNotFound) && source(pull) != pull.Reference {
		return fault.Pull(reason.DigestUnavailable, fmt.Sprintf("the job delivers %s, which the registry no longer has", pull.Digest))
	}
	return err
}
