// Package depot reads registries for the fleet. It resolves tags for the planner,
// and serves each node the manifests, blobs, signatures and deltas of its own open tasks.
//
//	request ─▶ admit ─▶ the node's task ─▶ the registry accepts the task's login ─▶ the blob is in the image ─▶ cache
//	          (limits)                     (access)                                  (documents)                (blobcache)
package depot

import (
	"context"
	"log/slog"
	"math"
	"net/netip"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	"k8s.io/utils/lru"

	"drayage.dev/drayage/cloud/internal/credprovider"
	"drayage.dev/drayage/cloud/internal/depot/blobcache"
	"drayage.dev/drayage/cloud/internal/depot/deltas"
	"drayage.dev/drayage/cloud/internal/metrics"
	"drayage.dev/drayage/cloud/internal/pullsecret"
	"drayage.dev/drayage/internal/registry"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

const (
	// burstBytes may go out at once, beyond the rate.
	burstBytes = 1 << 20
	// Failures are logged, and doctors answered, at most this often.
	warningsPerSecond, probesPerSecond = 5, 2
)

// Config is what the administrator sets.
type Config struct {
	// Cache is nil if the depot is off.
	Cache *blobcache.Cache
	// Registries are those that it may read; nil means any.
	Registries []pullsecret.Pattern
	HostsDirs  []string
	// Providers is nil if there are none.
	Providers *credprovider.Providers
	// MaxNodes read large blobs at once, at BytesPerSecond between them.
	MaxNodes       int
	BytesPerSecond int64
	// DeltaWorkers make deltas at once.
	DeltaWorkers int
	// Forbidden says which addresses are never called, and NotPublic which are not called on a node's word.
	Forbidden, NotPublic func(netip.Addr) bool
}

// Tasks says what nodes may have, and with which logins.
type Tasks interface {
	OpenTask(node jobs.Assignee, task string) *api.ImageDeliverySlice
	// UsesRegistry reports whether one of the node's deliveries, open or finished, has an image of that registry.
	UsesRegistry(node jobs.Assignee, registry string) bool
	// JoinedWith reports whether some node had a host or a repository in its settings for short names when it joined.
	JoinedWith(registry string) bool
	Logins(ctx context.Context, namespace string, secrets []api.PullSecret, notBefore time.Time) (pullsecret.Keyring, error)
}

// Depot is safe for any goroutine.
type Depot struct {
	config  Config
	tasks   Tasks
	clients map[namer]*registry.Client
	metrics *metrics.Metrics
	log     *slog.Logger
	// life is the parent of the requests to registries that many nodes wait for.
	life context.Context
	stop context.CancelFunc

	grants     *memo[grant]
	fetches    *memo[[]byte]
	signatures *memo[[]byte]
	documents  *documentCache
	decoding   chan struct{}
	deltas     *deltas.Maker
	queries    queryLimiter
	reach      reach
	// Small blobs have a limit of their own, so that no job waits behind large transfers for them.
	small, large           *nodeLimiter
	pace, warnings, probes *rate.Limiter
	fetched                byteCounter
	served                 atomic.Int64
}

// New prepares a Depot.
func New(config Config, tasks Tasks, m *metrics.Metrics, log *slog.Logger) *Depot {
	d := &Depot{
		config: config, tasks: tasks, metrics: m, log: log, decoding: make(chan struct{}, maxDecoding),
		reach:  reach{registries: lru.New(maxRegistries)},
		grants: newMemo[grant](grantLifetime, log), fetches: newMemo[[]byte](0, log), documents: newDocumentCache(),
		signatures: newMemo[[]byte](signaturesLifetime, log),
		small:      newNodeLimiter(max(config.MaxNodes, minSmallNodes), smallSpacing), large: newNodeLimiter(config.MaxNodes, largeSpacing),
		pace:     rate.NewLimiter(rate.Limit(config.BytesPerSecond), burstBytes),
		warnings: rate.NewLimiter(warningsPerSecond, 10*warningsPerSecond), probes: rate.NewLimiter(probesPerSecond, 10*probesPerSecond),
	}
	d.life, d.stop = context.WithCancel(context.Background())
	d.deltas = deltas.NewMaker(d.life, config.Cache, config.DeltaWorkers, log)
	d.clients = map[namer]*registry.Client{
		byOperator: registry.NewClient(registry.Options{Meter: &d.fetched, Forbidden: config.Forbidden, NoPortals: true}),
		// Pods and Services have no certificate for a name of a node's choice, so these two keep to HTTPS.
		byJoin: registry.NewClient(registry.Options{Meter: &d.fetched, Forbidden: config.Forbidden, Public: true, NoPortals: true}),
		byNode: registry.NewClient(registry.Options{Meter: &d.fetched, Forbidden: config.NotPublic, Public: true, NoPortals: true}),
	}
	return d
}

// Close stops the requests to registries.
func (d *Depot) Close() { d.stop() }

// Counts are for the metrics.
func (d *Depot) Counts() metrics.DepotCounts {
	counts := metrics.DepotCounts{Nodes: int64(d.large.nodes()), FetchedBytes: d.fetched.Load(), ServedBytes: d.served.Load()}
	counts.DeltasMade, counts.DeltasPending = d.deltas.Counts()
	if d.config.Cache != nil {
		counts.CacheBytes = d.config.Cache.Bytes()
	}
	return counts
}

// byteCounter is a metered.Meter that only counts.
type byteCounter struct{ atomic.Int64 }

func (*byteCounter) Piece() int        { return math.MaxInt }
func (c *byteCounter) Spend(bytes int) { c.Add(int64(bytes)) }
