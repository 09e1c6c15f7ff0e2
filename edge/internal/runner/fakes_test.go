package runner

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/imagegc"
	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/precheck"
	"drayage.dev/drayage/edge/internal/pull"
	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/edge/internal/trust"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/internal/source/sourcetest"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

// fakeNode is a fake of all that a Runner touches. Tests run it on virtual time.
type fakeNode struct {
	// hasLayers makes a pull one that takes no space.
	hasLayers bool
	// noManifest makes a pull wait for the registry's first answer.
	noManifest bool
	bundles    fakeBundles
	*Runner
	stop func()

	mu       sync.Mutex
	records  []store.Record
	storeErr error
	images   map[string]string // Digests by reference.
	// fullNames are those of any short name.
	fullNames []string
	namesErr  error
	// ownAccess is the one for which the runtime has a login.
	ownAccess string
	// tag is the digest that the registry gives for any tag.
	tag string
	// gain is what each pull adds to staged, over its time.
	gain, staged    int64
	pulls, releases []string
	pullTime        time.Duration
	pullErr         func(reference string, login *messages.Credential) error
	verifyErr       func(login *messages.Credential) error
	rules           []*messages.SignatureRule
	usage           precheck.Usage
	// used are the images that have a container, and pins those that are pinned.
	used, pins []string
	diskErr    error
	throttled  bool
	hold       error
	// defect is that of every image until the next pull, and frozen a runtime that does not answer.
	defect    *fault.Error
	frozen    bool
	connected time.Time // Zero while the hub is known to be away.
	silent    time.Time // Since when an open link has carried nothing; zero if it does.
}

func content(name string) string { return digest.FromString(name).String() }

func newFakeNode(t *testing.T) *fakeNode {
	n := &fakeNode{images: map[string]string{}, tag: content("one"), pullTime: 5 * time.Second, connected: time.Now()}
	n.bundles = fakeBundles{sourcetest.NewLocal(sourcetest.New("stick"))}
	n.start(t)
	t.Cleanup(func() { n.stop() })
	return n
}

func (n *fakeNode) start(t *testing.T) {
	db, err := store.InMemory(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = db.Close() })
	n.Runner, err = New(Config{
		Keyring: trust.Keyring{Stored: db.Signatures, Policy: func() (rules []*messages.SignatureRule) {
			n.set(func() { rules = n.rules })
			return rules
		}},
		Store: fakeStore{n}, Images: n, Puller: n, PingRuntime: n.Ping, Disk: n, Hub: n, Policy: n, Local: n.bundles,
		Settled: func() {}, Changed: wake.New(), Unheld: &wake.Broadcast{}, Log: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = n.Run(ctx) })
	n.stop = func() { cancel(); running.Wait() }
}

func (n *fakeNode) set(change func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	change()
}

// after lets virtual time pass, and returns the report on the first task.
func (n *fakeNode) after(d time.Duration) *messages.Report {
	<-time.After(d)
	synctest.Wait()
	if reports := n.Reports(); len(reports) > 0 {
		return reports[0]
	}
	return nil
}

func (n *fakeNode) FullNames(context.Context, string) (names []string, err error) {
	n.set(func() { names, err = n.fullNames, n.namesErr })
	return names, err
}

func (n *fakeNode) HasOwnAccess(_ context.Context, reference string) bool {
	return reference == n.ownAccess
}

func (n *fakeNode) Lookup(_ context.Context, image imagestore.Image) (found imagestore.Presence, _ error) {
	if image.Reference == "panics" {
		panic("as the test asks")
	}
	n.set(func() {
		digest := n.images[image.Reference]
		found = imagestore.Presence{ID: digest, Digests: strings.Fields(digest), Size: 1 << 30, Defect: n.defect}
	})
	return found, nil
}

func (n *fakeNode) Ping(ctx context.Context) error {
	var frozen bool
	n.set(func() { frozen = n.frozen })
	if frozen {
		<-ctx.Done()
	}
	return ctx.Err()
}

func (n *fakeNode) Pull(ctx context.Context, request pull.Request, gauge *pull.Gauge) (err error) {
	var takes time.Duration
	var gain, before int64
	var noManifest bool
	n.set(func() {
		noManifest = n.noManifest
		n.pulls, takes, gain, before = append(n.pulls, request.Reference), n.pullTime, n.gain, n.staged
		request.Digest = cmp.Or(request.Digest, digest.Digest(n.tag))
		if n.pullErr != nil {
			err = n.pullErr(request.Reference, request.Login)
		}
	})
	if request.Reported != "" && request.Reported != request.Digest {
		return &fault.Error{Reason: reason.DigestUnavailable, Found: request.Digest.String()}
	}
	if err != nil && gain == 0 {
		return err
	}
	if noManifest {
		<-ctx.Done()
		return ctx.Err()
	}
	if request.Reference == "awaits-delta" {
		gauge.Set(func(now *pull.Progress) { now.Waiting = "waiting for a delta" })
		request.Place.Leave()
		wake.Sleep(ctx, time.Hour)
		if err := cmp.Or(request.Place.Take(ctx), ctx.Err()); err != nil {
			return err
		}
	}
	start := time.Now()
	done := func() int64 { return before + gain*int64(min(time.Since(start), takes))/int64(takes) }
	gauge.Set(func(now *pull.Progress) { now.Digest, now.Writing = request.Digest, !n.hasLayers })
	gauge.Follow(1<<30, done)
	defer n.set(func() { n.staged = done() })
	if !wake.Sleep(ctx, takes) || err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	n.set(func() { n.images[request.Reference], n.defect = request.Digest.String(), nil })
	return nil
}

// Verify finds signer's signature of any image, unless verifyErr says otherwise.
func (n *fakeNode) Verify(_ context.Context, request pull.Request, digests []string) (err error) {
	if n.set(func() { err = n.verifyErr(request.Login) }); err == nil {
		root, keyring := digest.Digest(digests[0]), n.config.Keyring
		keyring.Keep(root, keyring.RulesFor(request.Reference), []*messages.Signature{signer.Sign(root)})
	}
	return err
}

func (*fakeNode) Estimate(_ context.Context, _ pull.Request, gauge *pull.Gauge) (*messages.Estimate, error) {
	gauge.Set(func(now *pull.Progress) { now.NoDelta = "no base" })
	return &messages.Estimate{DiskRoomBytes: 7}, nil
}

// fakeBundles have the image with the digest "bundled" once they are plugged in.
type fakeBundles struct{ *sourcetest.Local }

func (b fakeBundles) Has(blob ocispec.Descriptor) bool {
	return blob.Digest.String() == content("bundled") && b.Local.Has(blob)
}

func (n *fakeNode) Check(context.Context) (err error) {
	n.set(func() { err = n.diskErr })
	return err
}

func (n *fakeNode) Contact() (since, heard time.Time) {
	n.set(func() { since, heard = n.connected, n.silent })
	if heard.IsZero() && !since.IsZero() {
		heard = time.Now()
	}
	return since, heard
}

func (n *fakeNode) Probe(context.Context) (answers bool) {
	n.set(func() { answers = !n.connected.IsZero() && n.silent.IsZero() })
	return answers
}

func (n *fakeNode) Throttled(time.Time) (throttled bool) {
	n.set(func() { throttled = n.throttled })
	return throttled
}

func (n *fakeNode) Hold() (err error) {
	n.set(func() { err = n.hold })
	return err
}

func failWith(reason string) func(string, *messages.Credential) error {
	return func(string, *messages.Credential) error { return fault.New(reason, "as the test asks") }
}

type fakeStore struct{ *fakeNode }

var errDiskFull = errors.New("database or disk is full")

func (s fakeStore) Load() (records []store.Record, _ error) {
	s.set(func() { records = slices.Clone(s.records) })
	return records, nil
}

func (s fakeStore) Write(put []store.Record, drop []string) (err error) {
	s.set(func() {
		err = s.storeErr
		if err != nil {
			return
		}
		for _, r := range put {
			drop = append(slices.Clone(drop), r.Task.GetId())
		}
		s.records = append(slices.DeleteFunc(s.records, func(r store.Record) bool { return slices.Contains(drop, r.Task.GetId()) }), put...)
	})
	return err
}

func (fakeStore) Scrub() error { return nil }

func (n *fakeNode) Pin(_ context.Context, reference string) (bool, error) {
	n.set(func() { n.pins = slices.Compact(slices.Sorted(slices.Values(append(n.pins, reference)))) })
	return true, nil
}

func (n *fakeNode) UnpinOthers(_ context.Context, kept []string) error {
	n.set(func() {
		n.pins = slices.DeleteFunc(n.pins, func(pin string) bool { return !slices.Contains(kept, pin) })
	})
	return nil
}

func (n *fakeNode) Used(context.Context, []string) (used []string, _ error) {
	n.set(func() { used = n.used })
	return used, nil
}

func (n *fakeNode) Usage(context.Context) (usage precheck.Usage, _ error) {
	n.set(func() { usage = n.usage })
	return usage, nil
}

func (*fakeNode) ToYield(_ context.Context, _, held []string, _ int64) ([]string, error) {
	return held[:1], nil
}

func (*fakeNode) Retain(context.Context, string, imagegc.Origin) error { return nil }
func (*fakeNode) Spared(source.Counts, int64)                          {}

func (n *fakeNode) Completed(_ context.Context, release imagegc.Release) error {
	n.set(func() { n.releases = append(n.releases, release.Key+": "+strings.Join(release.Images, " ")) })
	return nil
}

func (n *fakeNode) Retire(_ context.Context, series, key string) error {
	n.set(func() { n.releases = append(n.releases, key+" retires "+series) })
	return nil
}

func (*fakeNode) CheckWritable(context.Context, ...string) error { return nil }
