package stage

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/internal/wake"
)

const sweepInterval = time.Minute

// AgeStore keeps, by image digest, how long partial data has gone unwanted. A
// shop that is switched off each night would otherwise never reach the limit.
type AgeStore interface {
	Ages() (map[string]time.Duration, error)
	SetAges(map[string]time.Duration) error
}

// Sweeper drops partial data that no task wants: once it is old, so that a job
// that is submitted again can still use it, or sooner when the disk is full.
type Sweeper struct {
	stager *Stager
	ages   AgeStore
	maxAge time.Duration
}

// Sweeper must be called before the first Pull. wanted gives the digests that
// tasks will come back for.
func (s *Stager) Sweeper(wanted func() []string, ages AgeStore, maxAge time.Duration) *Sweeper {
	s.wanted = wanted
	return &Sweeper{s, ages, maxAge}
}

// Run sweeps until ctx is done.
func (w *Sweeper) Run(ctx context.Context) error {
	ages, err := w.ages.Ages()
	if err != nil {
		return err
	}
	for last := time.Now(); wake.Sleep(ctx, min(sweepInterval, w.maxAge)); last = time.Now() {
		leased, err := w.stager.store.leased(ctx)
		if err != nil {
			continue // The runtime is down, or is not containerd.
		}
		for _, root := range w.stager.ledger.returned(leased, w.stager.site.Shares) {
			w.stager.ledger.unlessActive(root, func() { _ = w.stager.store.release(ctx, root, false) }) // One that stays goes with age.
		}
		older := age(ages, leased, w.stager.wanted(), time.Since(last))
		if !maps.Equal(ages, older) {
			if err := w.ages.SetAges(older); err != nil {
				w.stager.log.Warn("cannot store the age of partial data", "error", err)
			}
		}
		if ages = older; len(ages) > 0 {
			full := fault.Is(w.stager.disk.Check(ctx), reason.InsufficientDisk)
			w.stager.evict(ctx, func(image digest.Digest) bool { return full || ages[image.String()] >= w.maxAge })
		}
	}
	return nil
}

// age adds elapsed to the unwanted images that were unwanted before, and starts
// the others at nothing.
func age(before map[string]time.Duration, leased []digest.Digest, wanted []string, elapsed time.Duration) map[string]time.Duration {
	after := map[string]time.Duration{}
	for _, image := range leased {
		if slices.Contains(wanted, image.String()) {
			continue
		}
		after[image.String()] = 0
		if old, known := before[image.String()]; known {
			after[image.String()] = old + elapsed
		}
	}
	return after
}

// evict frees the unwanted partial images that due picks, and reports whether
// there were any.
func (s *Stager) evict(ctx context.Context, due func(digest.Digest) bool) (freed bool) {
	leased, _ := s.store.leased(ctx) // With no list, nothing is freed.
	wanted := s.wanted()
	for _, image := range leased {
		if slices.Contains(wanted, image.String()) || !due(image) {
			continue
		}
		s.ledger.unlessActive(image, func() {
			if s.store.release(ctx, image, true) == nil {
				s.log.Info("dropped a half-fetched image that no job wants", "digest", image)
				freed = true
			}
		})
	}
	return freed
}
