package main

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"

	"drayage.dev/drayage/edge/internal/depot"
	"drayage.dev/drayage/edge/internal/imagegc"
	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/precheck"
	"drayage.dev/drayage/edge/internal/pull"
	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/pkg/messages"
)

const fakeImageBytes = 100 << 20

// fakeRuntime pulls in no time, so that all the time measured is Drayage's own.
type fakeRuntime struct {
	info *messages.NodeInfo
	// depot, if set, is read from before a pull ends.
	depot *depot.Client

	mu      sync.Mutex
	digests map[string]string
}

func newFakeRuntime() *fakeRuntime {
	return &fakeRuntime{digests: map[string]string{}, info: &messages.NodeInfo{
		Version: "simulated", Platform: "linux/amd64", RuntimeName: "fake", RuntimeVersion: "1", Staging: true, Unpacks: true,
		DiskUsedBytes: 8 << 30, DiskAvailableBytes: 24 << 30, DiskUsedPercent: 25, DiskMaxUsedPercent: 80,
	}}
}

func (r *fakeRuntime) Info() *messages.NodeInfo { return r.info }

func (*fakeRuntime) HasOwnAccess(context.Context, string) bool { return false }

func (*fakeRuntime) FullNames(_ context.Context, shortName string) ([]string, error) {
	return []string{imageref.Full(shortName)}, nil
}

func (r *fakeRuntime) Lookup(_ context.Context, image imagestore.Image) (imagestore.Presence, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if held, present := r.digests[image.Reference]; present {
		return imagestore.Presence{ID: held, Digests: []string{held}, Size: fakeImageBytes}, nil
	}
	return imagestore.Presence{}, nil
}

func (r *fakeRuntime) Pull(ctx context.Context, request pull.Request, gauge *pull.Gauge) error {
	if r.depot != nil {
		if err := readImage(ctx, r.depot, request); err != nil {
			return err
		}
	}
	resolved := cmp.Or(request.Digest, digest.FromString(request.Reference))
	gauge.Add(fakeImageBytes, source.Registry)
	gauge.Follow(fakeImageBytes, func() int64 { return fakeImageBytes })
	gauge.Set(func(now *pull.Progress) { now.Digest, now.Path = resolved, messages.PullPath_PULL_PATH_EDGECORE })
	r.mu.Lock()
	defer r.mu.Unlock()
	r.digests[request.Reference] = resolved.String()
	return nil
}

func (*fakeRuntime) Verify(context.Context, pull.Request, []string) error { return nil }

func (*fakeRuntime) Estimate(context.Context, pull.Request, *pull.Gauge) (*messages.Estimate, error) {
	return &messages.Estimate{Layers: []*messages.LayerEstimate{{Bytes: fakeImageBytes}}}, nil
}

func (*fakeRuntime) Ping(context.Context) error                     { return nil }
func (*fakeRuntime) Throttled(time.Time) bool                       { return false }
func (*fakeRuntime) Hold() error                                    { return nil }
func (*fakeRuntime) Pin(context.Context, string) (bool, error)      { return true, nil }
func (*fakeRuntime) Spared(source.Counts, int64)                    {}
func (*fakeRuntime) UnpinOthers(context.Context, []string) error    { return nil }
func (*fakeRuntime) CheckWritable(context.Context, ...string) error { return nil }
func (*fakeRuntime) Check(context.Context) error                    { return nil }

// fakeStore keeps nothing, since a simulated node never restarts.
type fakeStore struct{}

func (fakeStore) Load() ([]store.Record, error)        { return nil, nil }
func (fakeStore) Write([]store.Record, []string) error { return nil }
func (fakeStore) Scrub() error                         { return nil }
func (fakeStore) SaveCA(string) error                  { return nil }

func (*fakeRuntime) Retain(context.Context, string, imagegc.Origin) error { return nil }
func (*fakeRuntime) Completed(context.Context, imagegc.Release) error     { return nil }
func (*fakeRuntime) Retire(context.Context, string, string) error         { return nil }

func (*fakeRuntime) Used(context.Context, []string) ([]string, error) { return nil, nil }
func (*fakeRuntime) Usage(context.Context) (precheck.Usage, error) {
	return precheck.Usage{Available: 1 << 40}, nil
}
func (*fakeRuntime) ToYield(context.Context, []string, []string, int64) ([]string, error) {
	return nil, nil
}
