package main

import (
	"fmt"
	"slices"
	"time"

	"drayage.dev/drayage/test/internal/harness"
)

func (b *bench) present() []row {
	b.route(b.registry.Address)
	image := b.registry.Push("present:1", harness.MiB)
	b.bare(image)
	defer b.forget(image)
	var times []time.Duration
	for range 21 {
		times = append(times, b.deliver(image))
	}
	return []row{{"image already present", "", spread(times), median(times).Seconds() * 1000, 150, "%.0f ms"}}
}

func (b *bench) loopback() []row {
	b.route(b.registry.Address)
	return b.race("3 × 20 MiB on loopback", 11, 1.5)
}

func (b *bench) hundredMbit() []row {
	b.shapedLink()
	return b.race("3 × 20 MiB at 100 Mbit/s", 5, 1.10)
}

// race takes turns, so that a busy moment on the machine falls on both.
func (b *bench) race(name string, rounds int, target float64) []row {
	image := b.registry.Push("race:1", 20*harness.MiB, 20*harness.MiB, 20*harness.MiB)
	b.forget(image)
	var bare, ours []time.Duration
	for range rounds {
		bare = append(bare, b.bare(image))
		b.forget(image)
		ours = append(ours, b.deliver(image))
		b.forget(image)
	}
	return []row{{name, spread(bare), spread(ours), float64(median(ours)) / float64(median(bare)), target, "%.2f× the time"}}
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func spread(times []time.Duration) string {
	return fmt.Sprintf("%d ms (%d–%d)", median(times).Milliseconds(), slices.Min(times).Milliseconds(), slices.Max(times).Milliseconds())
}
