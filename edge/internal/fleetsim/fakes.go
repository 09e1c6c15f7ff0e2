package main

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"

	"drayage.dev/drayage/edge/internal/runner"
	"drayage.dev/drayage/pkg/messages"
)

const fakeImageBytes = 100 << 20

// fakeRuntime pulls in no time, so that all the time measured is Drayage's own.
type fakeRuntime struct {
	info *messages.NodeInfo

	mu      sync.Mutex
	digests map[string]string
}

func newFakeRuntime() *fakeRuntime {
	return &fakeRuntime{digests: map[string]string{}, info: &messages.NodeInfo{
		Version: "simulated", Platform: "linux/amd64", RuntimeName: "fake", RuntimeVersion: "1", Staging: true, KnowsPolicy: true, KnowsCheckOnly: true,
		DiskUsedBytes: 8 << 30, DiskAvailableBytes: 24 << 30, DiskUsedPercent: 25, DiskMaxUsedPercent: 80,
	}}
}

func (r *fakeRuntime) Info() *messages.NodeInfo { return r.info }

func (r *fakeRuntime) Lookup(_ context.Context, reference string) ([]string, bool, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if held, present := r.digests[reference]; present {
		return []string{held}, true, nil
	}
	return nil, false, nil
}

func (r *fakeRuntime) Pull(_ context.Context, pull runner.Pull) error {
	resolved := cmp.Or(pull.Digest, digest.FromString(pull.Reference).String())
	pull.Resolved(resolved)
	pull.Sized(fakeImageBytes, func() int64 { return fakeImageBytes })
	pull.Received(fakeImageBytes, false)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.digests[pull.Reference] = resolved
	return nil
}

func (*fakeRuntime) Size(context.Context, string) int64          { return fakeImageBytes }
func (*fakeRuntime) Throttled(time.Time) bool                    { return false }
func (*fakeRuntime) Hold() error                                 { return nil }
func (*fakeRuntime) Pin(context.Context, string) (bool, error)   { return true, nil }
func (*fakeRuntime) Retain(context.Context, string) error        { return nil }
func (*fakeRuntime) UnpinOthers(context.Context, []string) error { return nil }
func (*fakeRuntime) Check(context.Context) error                 { return nil }

// fakeStore keeps nothing, since a simulated node never restarts.
type fakeStore struct{}

func (fakeStore) Load() ([]runner.Record, error)        { return nil, nil }
func (fakeStore) Write([]runner.Record, []string) error { return nil }
func (fakeStore) Scrub() error                          { return nil }
func (fakeStore) SaveCA(string) error                   { return nil }
