package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"time"

	"drayage.dev/drayage/internal/wake"
)

const (
	// gcPercent is low during pulls too. Otherwise the few objects that outlive a pull would keep many pages in memory.
	// The large buffers and a rebuild's tables have no pointers, so collecting often is cheap.
	gcPercent = 20
	// maxProcs is more than a node's pulls keep busy. Each processor holds pages and stacks of its own.
	maxProcs = 4
	// releaseInterval is how often free memory goes back to the kernel, which takes a few milliseconds.
	releaseInterval = 10 * time.Second
)

// limitMemory keeps edgecore small, since a node is idle nearly all its life.
func limitMemory(ctx context.Context) error {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	runtime.GOMAXPROCS(min(runtime.GOMAXPROCS(0), maxProcs))
	for wake.Sleep(ctx, releaseInterval) {
		runtime.GC() // A pooled buffer outlives one collection.
		debug.FreeOSMemory()
	}
	return nil
}
