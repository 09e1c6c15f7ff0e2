package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/prometheus/procfs"

	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/test/internal/harness"
)

const (
	megabyte     = 1e6
	idleWindow   = 2 * time.Minute
	settleTime   = 5 * time.Second
	samplePeriod = 20 * time.Millisecond
)

func (b *bench) size() []row {
	info, err := os.Stat(harness.Binary("edgecore"))
	harness.Must(b.t, err)
	return []row{{"edgecore, stripped", "", "", float64(info.Size()) / megabyte, 25, "%.1f MB"}}
}

func (b *bench) memory() []row {
	b.route(b.registry.Address)
	image := b.registry.Push("memory:1", 1024*harness.MiB)
	peak := b.peakMemory(func() { b.deliver(image) })
	b.forget(image)
	return []row{{"RssAnon pulling a 1 GiB layer, peak", "", "", peak, 25, "%.1f MB"}}
}

// idle comes last, so that it measures a node that has worked.
func (b *bench) idle() []row {
	link := b.node.HubLink
	wake.Sleep(b.t.Context(), settleTime)
	before := link.Up() + link.Down()
	peak := b.peakMemory(func() { wake.Sleep(b.t.Context(), idleWindow) })
	perMinute := float64(link.Up()+link.Down()-before) / idleWindow.Minutes()
	b.node.AwaitConnected(true)
	return []row{
		{"RssAnon idle, peak", "", "", peak, 8, "%.1f MB"},
		{"idle link, both directions", "", fmt.Sprintf("%.2f MB a day", perMinute*24*60/megabyte), perMinute, 170, "%.0f B a minute"},
	}
}

// peakMemory gives edgecore's highest RssAnon, in MB, while during runs.
func (b *bench) peakMemory(during func()) float64 {
	process, err := procfs.NewProc(b.node.PID())
	harness.Must(b.t, err)
	ctx, stop := context.WithCancel(b.t.Context())
	defer stop()
	result := make(chan uint64, 1)
	go func() {
		var peak uint64
		for wake.Sleep(ctx, samplePeriod) {
			if status, err := process.NewStatus(); err == nil {
				peak = max(peak, status.RssAnon)
			}
		}
		result <- peak
	}()
	during()
	stop()
	peak := <-result
	if peak == 0 {
		b.t.Fatalf("edgecore's memory could not be read")
	}
	return float64(peak) / megabyte
}
