package runner

import (
	"cmp"
	"context"
	"slices"
	"time"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/pkg/messages"
)

const (
	// pressurePoll is well below the 10 s in which a kubelet looks at the disk.
	pressurePoll = time.Second
	// useInterval is how often the node looks for containers of the images that it holds.
	useInterval = 20 * time.Second
	// pinsInterval is how soon a pin goes that a kill or a moved tag has left behind.
	pinsInterval = time.Minute
)

// pin pins an image that its task keeps or holds, and notes in the report whether it is.
func (w *worker) pin(ctx context.Context, record Record, image int) {
	reference, pinned := record.taskImage(image).GetReference(), false
	if record.Task.GetKeep() || (record.holds(image) && !w.runner.hasYielded(reference)) {
		var err error
		if pinned, err = w.runner.config.Images.Pin(ctx, reference); err != nil {
			w.log.Debug("cannot pin an image yet", "error", err)
			return
		}
	}
	if pinned != record.Report.GetImages()[image].GetPinned() {
		w.change(func(r *Record) { r.editImage(image, func(report *messages.ImageReport) { report.Pinned = pinned }) })
	}
}

// tendPins ends holds, and lifts the pins that no task needs. On a disk that is nearly full, it lifts
// as many of the holds' as it takes for the kubelet to make room without evicting a Pod.
func (r *Runner) tendPins(ctx context.Context) {
	var lastUse, lastPins time.Time
	var lastOver int64
	var pinned []string
	for wait := pressurePoll; r.repin.Wait(ctx, wait); {
		kept, held := r.wantPins()
		var used []string
		usage, err := r.config.Disk.Usage(ctx)
		over, looks := usage.OverPressure, time.Since(lastUse) >= useInterval
		if looks && len(held) > 0 {
			used, err = r.config.Images.Used(ctx, held)
			lastUse = time.Now()
		}
		if r.reviewHolds(used) {
			r.wake.Notify()
			r.config.Changed.Notify()
			kept, held = r.wantPins()
		}
		// Sizing the images takes a while, so it waits for a disk that has filled by a thousandth more.
		if err == nil && (looks || over <= 0 || over > lastOver+usage.Used/1000) {
			lastOver = max(over, 0)
			err = r.yield(ctx, kept, held, over)
		}
		wanted := slices.Concat(kept, slices.DeleteFunc(slices.Clone(held), r.hasYielded))
		if !slices.Equal(wanted, pinned) || time.Since(lastPins) >= pinsInterval {
			if err = r.config.Images.UnpinOthers(ctx, wanted); err == nil {
				pinned, lastPins = wanted, time.Now()
			}
			r.config.Settled()
		}
		if wait = pinsInterval; len(held) > 0 || r.holdsAny() {
			wait = pressurePoll
		}
		if err != nil {
			r.config.Log.Debug("cannot tend the pins yet", "error", err)
		}
	}
}

// wantPins names the images of kept tasks, and those that are held and on the node, the longest held first.
func (r *Runner) wantPins() (kept, held []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	since := map[string]int64{}
	for _, e := range r.entries {
		for i, report := range e.Report.GetImages() {
			switch name := e.taskImage(i).GetReference(); {
			case e.Task.GetKeep():
				kept = append(kept, name)
			case e.holds(i) && report.GetPhase() == messages.Phase_PHASE_SUCCEEDED:
				if since[name] == 0 {
					held = append(held, name)
				}
				since[name] = max(since[name], report.GetHeldSince())
			}
		}
	}
	slices.SortStableFunc(held, func(a, b string) int { return cmp.Compare(since[a], since[b]) })
	return kept, held
}

func (r *Runner) holdsAny() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.ContainsFunc(r.entries, func(e *entry) bool {
		return slices.ContainsFunc(e.Report.GetImages(), func(image *messages.ImageReport) bool { return image.GetHeldSince() > 0 })
	})
}

// yield notes which of the held images are to be given up. One that has gone since stays noted, so that its repair waits for room.
func (r *Runner) yield(ctx context.Context, kept, held []string, over int64) error {
	var yielded []string
	if over > 0 && len(held) > 0 {
		var err error
		if yielded, err = r.config.Images.ToYield(ctx, kept, held, over); err != nil {
			return err
		}
	}
	for _, name := range held {
		if slices.Contains(yielded, name) {
			r.yielded.Store(name, true)
			continue
		}
		// The room may come from the kubelet removing this very image. It then stays noted, so that it is not fetched at once.
		if r.hasYielded(name) {
			if found, err := r.config.Images.Lookup(ctx, imagestore.Image{Reference: name}); err == nil && found.ID != "" {
				r.yielded.Delete(name)
			}
		}
	}
	return nil
}

func (r *Runner) hasYielded(reference string) bool {
	_, yielded := r.yielded.Load(reference)
	return yielded
}
