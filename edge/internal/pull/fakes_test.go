package pull

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/imagegc"
	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/imagestore/containerd"
	"drayage.dev/drayage/edge/internal/imagestore/containerd/ctrd"
	"drayage.dev/drayage/edge/internal/imagestore/storetest"
	"drayage.dev/drayage/edge/internal/precheck"
	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/edge/internal/trust"
	"drayage.dev/drayage/internal/deflate"
	"drayage.dev/drayage/internal/delta"
	"drayage.dev/drayage/internal/oci/ocitest"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/internal/source/sourcetest"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

const repository = "a.example/till"

var amd64 = ocispec.Platform{OS: "linux", Architecture: "amd64"}

// fakeNode is the real pull, fetch, deltas, image store and database on a fake runtime, disk and registry.
type fakeNode struct {
	*testing.T
	containerd *storetest.Fake
	store      ctrd.Store
	runtime    *containerd.Config
	registry   *sourcetest.Fake
	// others go before the registry.
	others []source.Source
	depot  *fakeDepot
	link   fakeLink
	rules  []*messages.SignatureRule
	// capacity is the disk under its ceiling, and spoolRoom what is left on that of a spool.
	capacity, spoolRoom int64
	dbPath              string
	db                  *store.Store
	puller              *Puller
}

func onNode(t *testing.T, test func(*fakeNode)) {
	synctest.Test(t, func(t *testing.T) {
		fake := storetest.NewFake(t)
		n := &fakeNode{
			T: t, containerd: fake, store: fake.API, runtime: &fake.Config, registry: fake.Registry,
			depot: newFakeDepot(t), capacity: 1 << 40, dbPath: filepath.Join(t.TempDir(), "edgecore.db"),
		}
		n.restart()
		test(n)
	})
}

// restart is a kill: it loses all that edgecore has in memory, and what the database has only queued.
func (n *fakeNode) restart() {
	log := slog.New(slog.DiscardHandler)
	db, err := store.Open(n.Context(), n.dbPath, log)
	n.must(err)
	n.Cleanup(func() { _ = db.Close() })
	n.containerd.Restart()
	n.db, n.puller = db, New(Config{
		Open: n.containerd.Open, Platform: amd64, Providers: []source.Provider{n}, Disk: n, Link: &n.link, Depot: n.depot, Log: log,
		Transfers: &imagegc.Transfers{Records: db.Transfers, Wanted: func() []string { return nil }, Log: log},
		Keyring:   trust.Keyring{Policy: func() []*messages.SignatureRule { return n.rules }, Stored: db.Signatures},
	})
}

func (n *fakeNode) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *fakeNode) push(tag string, layers ...ocitest.Layer) ocitest.Image {
	image := ocitest.NewImage(amd64, layers...)
	n.registry.Push(tag, image)
	n.depot.images[image.Root.Digest] = layers
	return image
}

func request(tag string) (Request, *Gauge) { return requestFor(repository + ":" + tag), &Gauge{} }

func requestFor(name string) Request {
	return Request{Request: imagestore.Request{Image: imagestore.Image{Reference: name}}, Task: "task", Place: &fakePlace{}}
}

type fakePlace struct{ left atomic.Bool }

func (p *fakePlace) Leave() { p.left.Store(true) }

func (p *fakePlace) Take(context.Context) error {
	p.left.Store(false)
	return nil
}

func (n *fakeNode) pull(tag string) error {
	pull, gauge := request(tag)
	return n.puller.Pull(n.Context(), pull, gauge)
}

func (n *fakeNode) lookUp(image imagestore.Image) imagestore.Presence {
	n.Helper()
	found, err := n.containerd.Importer().Lookup(n.Context(), image)
	n.must(err)
	return found
}

// defect is empty if a container could start from the tag, also after a collection and a restart.
func (n *fakeNode) defect(tag string) string {
	n.Helper()
	n.containerd.Collect()
	n.containerd.Restart()
	switch found := n.lookUp(imagestore.Image{Reference: repository + ":" + tag}); {
	case found.ID == "":
		return "not listed"
	case found.Defect != nil:
		return found.Defect.Error()
	}
	return ""
}

func (n *fakeNode) delivers(tag string) {
	n.Helper()
	n.must(n.pull(tag))
	leases, err := n.store.Leases.List(n.Context(), ctrd.OwnName("sha256:"))
	if unsynced, defect := n.containerd.Unsynced(), n.defect(tag); defect != "" || len(unsynced) > 0 || len(leases) > 0 || err != nil {
		n.Fatalf("after the pull: %s; unsynced: %v; leases: %v, %v", defect, unsynced, leases, err)
	}
}

func (n *fakeNode) crossed(layer ocitest.Layer, times int64) {
	n.Helper()
	if sent := n.registry.Sent(layer.Blob.Digest); sent != times*layer.Blob.Size {
		n.Errorf("a layer crossed %.2f times, want %d", float64(sent)/float64(layer.Blob.Size), times)
	}
}

func (n *fakeNode) Sources(_ context.Context, request source.Request) ([]source.Source, error) {
	if request.Delta != nil {
		return append(source.OnLink(n.others, false), n.registry, n.depot.source), nil
	}
	return append(slices.Clone(n.others), n.registry), nil
}

func (*fakeNode) Check(context.Context) error { return nil }

func (n *fakeNode) RoomAt(dir string) (precheck.Room, error) {
	return precheck.Room{Bytes: n.spoolRoom, Dir: dir}, nil
}

func (n *fakeNode) Room(context.Context) (precheck.Room, error) {
	return precheck.Room{Bytes: n.capacity - n.containerd.Used()}, nil
}

// fakeLink has no policy, and takes no deltas unless a test says so.
type fakeLink struct {
	deltas    bool
	allowance *int64
}

func (l *fakeLink) TakesDeltas() bool     { return l.deltas }
func (l *fakeLink) LimitsLink() bool      { return l.allowance != nil }
func (l *fakeLink) Allowance() *int64     { return l.allowance }
func (*fakeLink) Hold() error             { return nil }
func (*fakeLink) Source() messages.Source { return messages.Source_SOURCE_AUTO }
func (*fakeLink) Permit(ctx context.Context, _ bool, transfer func(context.Context) error) error {
	return transfer(ctx)
}

// fakeDepot makes real deltas from the first base that a node names.
type fakeDepot struct {
	t      testing.TB
	source *sourcetest.Fake
	images map[digest.Digest][]ocitest.Layer
	// Deltas are pending until ready. Before that, no hub answers until back, and then the depot is busy until free.
	back, free, ready time.Time
	// hasSome means that a busy depot has deltas for a node that is overdue.
	hasSome bool
	// noCompressor means that it finds none for any layer.
	noCompressor bool
	// final, if set, is why there is no delta, and spoil changes one before it gets its digest.
	final string
	spoil func([]byte)

	mu      sync.Mutex
	answers map[string]*messages.DeltaAnswer
	latest  ocispec.Descriptor
}

func newFakeDepot(t testing.TB) *fakeDepot {
	d := &fakeDepot{t: t, source: sourcetest.New("depot"), images: map[digest.Digest][]ocitest.Layer{}, spoil: func([]byte) {}}
	d.source.Description.Kind, d.answers = source.Depot, map[string]*messages.DeltaAnswer{}
	return d
}

func (d *fakeDepot) AskDeltas(ctx context.Context, query *messages.DeltaQuery) (*messages.DeltaAnswer, error) {
	switch {
	case time.Now().Before(d.back):
		return nil, errors.New("no hub answers")
	case time.Now().Before(d.free):
		answer := &messages.DeltaAnswer{}
		if d.hasSome && query.GetOverdue() {
			answer = d.make(ctx, query)
		}
		answer.State, answer.Why = messages.DeltaAnswer_STATE_BUSY, "the registry answers 503"
		return answer, nil
	case d.final != "" || len(query.GetBases()) == 0:
		return &messages.DeltaAnswer{Why: d.final}, nil
	case query.GetWait() && !wake.Sleep(ctx, min(time.Until(d.ready), messages.DeltaWait)):
		return nil, ctx.Err()
	case time.Now().Before(d.ready):
		return &messages.DeltaAnswer{State: messages.DeltaAnswer_STATE_PENDING, Base: 1}, nil
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	key := fmt.Sprint(query.GetRoot(), query.GetBases()[0], query.GetLayers())
	if d.answers[key] == nil {
		d.answers[key] = d.make(ctx, query)
	}
	return d.answers[key], nil
}

func (d *fakeDepot) make(ctx context.Context, query *messages.DeltaQuery) *messages.DeltaAnswer {
	answer := &messages.DeltaAnswer{Base: 1}
	_, baseRoot, _ := strings.Cut(query.GetBases()[0], "@")
	var tars [][]byte
	for _, layer := range d.images[digest.Digest(baseRoot)] {
		tars = append(tars, layer.Tar)
	}
	base, err := delta.NewBase(tars, false)
	for _, i := range query.GetLayers() {
		var made bytes.Buffer
		layer := d.images[digest.Digest(query.GetRoot())][i]
		tar := layer.Tar
		found, _ := deflate.FindGzip(bytes.NewReader(layer.Blob.Data[:layer.Blob.Size/2]), tar)
		if d.noCompressor {
			found = deflate.Gzip{}
		}
		if err := errors.Join(err, delta.Encode(context.WithoutCancel(ctx), &made, base, tar, delta.Resources{})); err != nil {
			d.t.Error(err)
		}
		d.spoil(made.Bytes())
		d.latest = ocitest.Blob("", made.Bytes())
		d.source.Push("", ocitest.Image{Blobs: map[digest.Digest][]byte{d.latest.Digest: d.latest.Data}})
		answer.Deltas = append(answer.Deltas, &messages.Delta{
			Layer: i, Digest: d.latest.Digest.String(), Size: d.latest.Size, TarSize: int64(len(tar)),
			Compressor: uint32(found.Compressor), GzipHeader: found.Header, Uncompressed: layer.Blob.Digest == layer.DiffID,
		})
	}
	return answer
}
