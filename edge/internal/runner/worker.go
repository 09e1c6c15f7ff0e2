package runner

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/base/text"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

const runtimePoll = time.Second

// worker takes one task through its images, in order.
type worker struct {
	runner *Runner
	entry  *entry
	log    *slog.Logger
	// vanished holds the images that were gone once already when confirmed.
	vanished []int
	early    earlyTries
	// past is by image, for those that are unfinished.
	past map[int]history
	// looked has the images whose full names the runtime has been asked for.
	looked         map[int]bool
	lookAheadUntil time.Time
}

// runCatching fails the task if its work panics.
func (w *worker) runCatching(ctx context.Context) {
	err := fault.Catch(w.log, func() error {
		w.run(ctx)
		return nil
	})
	if err == nil {
		return
	}
	w.change(func(r *Record) {
		// With none unfinished, the panic has come as the successes were confirmed.
		all := r.Report.Ended()
		for i, image := range r.Report.GetImages() {
			if all || !image.GetPhase().Ended() {
				r.editImage(i, because(messages.Phase_PHASE_FAILED, fault.Of(err)))
			}
		}
	})
	wake.Sleep(ctx, runtimePoll) // The next worker may panic too.
}

func (w *worker) run(ctx context.Context) {
	w.store() // A task is on the disk before any of it starts.
	defer w.store()
	for ctx.Err() == nil {
		record := w.snapshot()
		held := w.runner.held()
		runnable := record.runnable(held)
		switch early := w.early.next(record, runnable, held); {
		case early >= 0:
			w.early.tried = append(w.early.tried, early)
			w.deliver(ctx, early, true)
		case len(runnable) > 0:
			w.deliver(ctx, runnable[0], false)
		case record.idle(held):
			return
		case w.retryFailed(ctx, record), !w.confirm(ctx):
		case !record.pulls():
			return
		default:
			w.vanished = nil
			w.entry.nudge.Wait(ctx, confirmInterval)
		}
	}
}

// deliver returns when the image has ended, when another may be due first, or when ctx is done.
func (w *worker) deliver(ctx context.Context, image int, early bool) {
	// An early try at an image that was waiting anyway is no retry.
	extra := early && w.snapshot().Report.GetImages()[image].GetReason() != ""
	for ; ctx.Err() == nil; extra = false {
		unheld := w.runner.config.Unheld.Next()
		var result result
		otherNames, err := w.awaitName(ctx, image)
		if result.err = err; err == nil {
			result = w.attempt(ctx, image)
		}
		switch {
		case ctx.Err() != nil:
			return
		case result.err == nil && !w.retain(ctx, w.snapshot(), image):
			continue
		case result.err == nil:
			w.entry.noted = nil
			w.succeed(ctx, image, result.succeeded)
			return
		case errors.Is(result.err, errMakeWay):
			return
		case errors.Is(result.err, errOverruled):
			w.reopen(image)
			continue
		case result.vanished && !slices.Contains(w.vanished, image):
			w.vanished = append(w.vanished, image)
			continue
		}

		record := w.snapshot()
		problem := new(*fault.Of(result.err))
		problem.Message, problem.Next = redact(problem.Message, record.Task), redact(problem.Next, record.Task)
		if early && reason.IsHold(problem.Reason) && image != record.unfinished()[0] && !w.isLocal(record, image) {
			// It goes back to waiting for its turn, and only the first image reports the hold.
			w.edit(func(r *Record) { r.editImage(image, inPhase(messages.Phase_PHASE_PENDING, "")) })
			return
		}
		result.circumstances.extra = extra
		next := decide(record.Task, record.Effort, w.past[image], problem, result.circumstances)
		// A registry that says it has no such image is not asked again, since another is likely to have it.
		if len(otherNames) > 0 && (next.giveUp || problem.Reason == reason.ImageNotFound) && record.isElsewhere(image, problem) {
			delete(w.past, image)
			w.edit(func(r *Record) { r.AttemptWorked, r.Failures = 0, 0 })
			w.rename(image, otherNames[0], true, problem)
			continue
		}
		if next.giveUp {
			w.end(image, gaveUp(finalCause(record.Task, record.Effort, w.past[image], problem, result.circumstances)))
			return
		}
		w.change(func(r *Record) {
			r.Effort = next.effort
			r.editImage(image, because(messages.Phase_PHASE_RUNNING, problem))
		})
		w.log.Debug("will try again", "image", record.taskImage(image).GetReference(), "in", next.wait, "cause", problem)
		w.past[image] = next.history
		if !reason.IsHold(problem.Reason) {
			unheld = nil
		}
		if !w.pause(ctx, next.wait, unheld) {
			return
		}
	}
}

// pause reports whether the same image is next. After a hold, the task starts again from its first.
func (w *worker) pause(ctx context.Context, wait time.Duration, unheld <-chan struct{}) bool {
	for due := time.After(wait); ; {
		if record, held := w.snapshot(), w.runner.held(); w.early.next(record, record.runnable(held), held) >= 0 {
			return false
		}
		select {
		case <-w.early.changed:
		case <-due:
			return unheld == nil
		case <-unheld:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

// succeed ends an image, and begins its hold.
func (w *worker) succeed(ctx context.Context, image int, succeeded func(*messages.ImageReport)) {
	holds := w.snapshot().Task.GetHoldSeconds() > 0
	w.end(image, func(report *messages.ImageReport) {
		succeeded(report)
		if holds && !report.GetRepair() {
			report.HeldSince = max(time.Now().Unix(), 1)
		}
	})
	w.pin(ctx, w.snapshot(), image)
	w.runner.repin.Notify()
}

// reopen forgets what was done toward other content than the fleet's.
func (w *worker) reopen(image int) {
	w.change(func(r *Record) {
		if r.Task.GetKeep() {
			r.Effort = store.Effort{} // Each release under a followed tag has the limits to itself.
		}
		r.editImage(image, func(report *messages.ImageReport) { *report = messages.ImageReport{FullName: report.GetFullName()} })
	})
}

func (w *worker) end(image int, edit func(*messages.ImageReport)) {
	var ended Record
	delete(w.past, image)
	w.change(func(r *Record) {
		r.AttemptWorked, r.Failures = 0, 0
		r.editImage(image, edit)
		ended = *r
	})
	log, report := w.log.With("image", ended.taskImage(image).GetReference()), ended.Report.GetImages()[image]
	w.runner.config.Settled()
	switch {
	case ended.Task.GetPrune(), ended.Task.GetRetire():
	case report.GetPhase() == messages.Phase_PHASE_SUCCEEDED:
		log.Info("image is on the node", "digest", report.GetDigest())
	default:
		log.Warn("image failed", "reason", report.GetReason(), "message", report.GetMessage())
	}
}

func (w *worker) snapshot() Record {
	w.runner.mu.Lock()
	defer w.runner.mu.Unlock()
	return w.entry.Record
}

// change edits the task's record and stores it.
func (w *worker) change(edit func(*Record)) {
	w.edit(edit)
	w.store()
}

func (w *worker) store() {
	if !w.runner.save() {
		w.runner.wake.Notify()
	}
}

// edit changes the task's record in memory only. It is for what a kill may as well lose: a pull stores every few seconds.
func (w *worker) edit(edit func(*Record)) {
	w.runner.mu.Lock()
	defer w.runner.mu.Unlock()
	before := w.entry.Record
	edit(&w.entry.Record)
	if before != w.entry.Record {
		w.entry.confirmed = w.entry.confirmed && w.entry.Report.Ended()
		w.runner.config.Changed.Notify()
	}
}

// because sets an image's phase and says why.
func because(phase messages.Phase, problem *fault.Error) func(*messages.ImageReport) {
	return func(report *messages.ImageReport) {
		report.Phase, report.Reason, report.Message = phase, problem.Reason, text.Clean(problem.Message, messages.MaxMessageBytes)
		report.NextStep = text.Clean(problem.Next, messages.MaxMessageBytes)
	}
}

// gaveUp tells the hub what the node's registry has in place of the job's digest, if that is the problem.
func gaveUp(problem *fault.Error) func(*messages.ImageReport) {
	return func(report *messages.ImageReport) {
		because(messages.Phase_PHASE_FAILED, problem)(report)
		if problem.Found != "" {
			report.Digest, report.Resolved = problem.Found, false
		}
	}
}

// inPhase sets the phase of an image that has no problem. The note may be empty.
func inPhase(phase messages.Phase, note string) func(*messages.ImageReport) {
	return because(phase, &fault.Error{Message: note})
}
