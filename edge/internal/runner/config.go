package runner

import (
	"context"
	"log/slog"
	"time"

	"drayage.dev/drayage/edge/internal/imagegc"
	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/precheck"
	"drayage.dev/drayage/edge/internal/pull"
	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/edge/internal/trust"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

// Puller puts images on the node. Its errors are faults.
type Puller interface {
	Pull(context.Context, pull.Request, *pull.Gauge) error
	Estimate(context.Context, pull.Request, *pull.Gauge) (*messages.Estimate, error)
	Verify(ctx context.Context, request pull.Request, digests []string) error
}

// Upgrader takes the place of Images and Puller for a task that upgrades edgecore.
type Upgrader interface {
	Lookup(task string) (imagestore.Presence, error)
	Pull(context.Context, pull.Request, *pull.Gauge) error
}

// Images are those that the node has. imagegc.Images implements it.
type Images interface {
	FullNames(ctx context.Context, shortName string) ([]string, error)
	HasOwnAccess(ctx context.Context, reference string) bool
	Lookup(context.Context, imagestore.Image) (imagestore.Presence, error)
	CheckWritable(context.Context, ...string) error
	Pin(ctx context.Context, reference string) (bool, error)
	UnpinOthers(ctx context.Context, kept []string) error
	Used(ctx context.Context, references []string) ([]string, error)
	ToYield(ctx context.Context, kept, held []string, bytes int64) ([]string, error)
	Retain(ctx context.Context, reference string, origin imagegc.Origin) error
	Completed(context.Context, imagegc.Release) error
	Retire(ctx context.Context, series, key string) error
}

// Store keeps records across restarts. store.Store implements it.
type Store interface {
	Load() ([]store.Record, error)
	Write(put []store.Record, drop []string) error
	Scrub() error
}

// Pruner removes an image if Drayage has brought it and nothing uses it. One that is not there is no error.
type Pruner interface {
	Prune(ctx context.Context, reference string) error
}

// Disk is the filesystem that holds the images.
type Disk interface {
	Usage(context.Context) (precheck.Usage, error)
	// Check fails when it is above its ceiling.
	Check(context.Context) error
}

// Load fails when the node is too busy.
type Load interface {
	CheckCPU(context.Context) error
	CheckMemory() error
}

// Hub tells whether the node is cut off.
type Hub interface {
	// Contact gives the start of the open connection, zero if there is none,
	// and the last sign of life on any.
	Contact() (connectedSince, lastHeard time.Time)
	// Probe reports whether the hub answers now.
	Probe(context.Context) bool
}

// Policy tells when the node is slowed, and why it may start no transfer.
type Policy interface {
	Throttled(since time.Time) bool
	Hold() error
	// Spared counts bytes that have not had to cross the link.
	Spared(received source.Counts, byDeltas int64)
}

// Config is what a Runner needs.
type Config struct {
	Store    Store
	Images   Images
	Puller   Puller
	Pruner   Pruner
	Upgrader Upgrader
	Keyring  trust.Keyring
	// Settled is called when the node's images, or what the tasks need of them, may have changed. It must not block.
	Settled func()
	// PingRuntime fails unless the container runtime answers.
	PingRuntime func(context.Context) error
	Disk        Disk
	Load        Load
	Hub         Hub
	Policy      Policy
	// Local is the source on the device itself. An image that it has does not wait for the link's turn.
	Local source.Local
	// Changed is notified when a report has changed.
	Changed wake.Signal
	// Unheld is notified when a task that a policy holds back should look again.
	Unheld *wake.Broadcast
	Log    *slog.Logger
}
