package runner

import (
	"context"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

const (
	// confirmInterval is how often a task asks the runtime for the images that it has delivered.
	confirmInterval = 20 * time.Second
	// An image that has failed is tried again ever more rarely, since each try
	// may cost the whole download.
	firstRetryKept = time.Minute
	maxRetryKept   = 24 * time.Hour
)

// failing is when to go back to failed images.
type failing struct {
	retries int
	due     time.Time // Zero until a failure has been seen.
	// task is the one that the failure came with. New credentials, or the hub's answer to a loss, are tried at once.
	task *messages.Task
}

// retry reports whether the time has come, and otherwise notes when it will.
func (f *failing) retry(task *messages.Task, now time.Time) bool {
	if f.due.IsZero() {
		wait := wake.Backoff{First: firstRetryKept, Max: maxRetryKept}.Delay(f.retries)
		f.due, f.task, f.retries = now.Add(wait), task, f.retries+1
	}
	sameLogins := slices.EqualFunc(f.task.GetCredentials(), task.GetCredentials(), func(a, b *messages.Credential) bool { return proto.Equal(a, b) })
	if now.Before(f.due) && sameLogins && f.task.GetStage() == task.GetStage() {
		return false
	}
	f.due = time.Time{}
	return true
}

// confirm asks the runtime once more for every image that succeeded, and
// reopens those that it has lost meanwhile, or that the fleet has overruled.
// It reports whether none was.
func (w *worker) confirm(ctx context.Context) bool {
	record := w.snapshot()
	for i, image := range record.Report.GetImages() {
		if image.GetPhase() != messages.Phase_PHASE_SUCCEEDED || record.Task.GetPrune() || record.Task.GetRetire() {
			continue
		}
		found, err := w.lookup(ctx, record, i)
		switch {
		case ctx.Err() != nil || fault.Is(err, reason.RuntimeUnavailable):
			wake.Sleep(ctx, runtimePoll)
			return false
		case record.overruled(i):
			w.reopen(i)
			return false
		case err == nil && found.Satisfies(image.GetDigest()):
			w.pin(ctx, record, i)
		case err == nil && unchecked(found) && !record.displacedBy(found, i):
			w.redo(i, record.Task.GetKeep() || (w.entry.settled && record.pulls()), found.Defect)
			return false
		default:
			w.lost(record, i, err == nil && record.displacedBy(found, i))
			return false
		}
	}

	if !w.noteRelease(ctx, w.snapshot()) {
		return false
	}
	w.runner.mu.Lock()
	defer w.runner.mu.Unlock()
	if record.Task != w.entry.Task {
		return false
	}
	if !w.entry.confirmed {
		w.entry.confirmed, w.entry.settled = true, w.entry.pulls()
		w.runner.config.Changed.Notify()
	}
	// The credentials go now, unless a repair is to be tried again: the hub would not send them a second time.
	if w.entry.done() && !w.entry.awaitsRepair() {
		w.entry.Task = withoutCredentials(w.entry.Task)
	}
	return true
}

// lost takes up an image that had succeeded, or fails it where fetching it again would do harm.
func (w *worker) lost(record Record, image int, displaced bool) {
	repair := record.Task.GetKeep() || (w.entry.settled && record.pulls())
	if repair && !record.Task.GetKeep() {
		w.entry.repairs++
	}
	var problem *fault.Error
	switch {
	case repair && (record.Task.GetKeep() || record.Task.GetStage() != messages.Task_STAGE_OPEN) && displaced:
		problem = fault.New(reason.TagMoved, "something else has put other content under this tag on the node, which is left there").
			Then("recreate this job to keep the new content, or retry it to bring back the old")
	case slices.Contains(w.vanished, image), record.holds(image) && w.entry.repairs > maxQuickRepairs*len(record.Task.GetImages()):
		problem = fault.New(reason.PullFailed, "the image left the runtime twice after it was pulled").
			Then("check what removes or retags images on the node, such as the kubelet on a full disk")
	default:
		w.vanished = append(w.vanished, image)
		w.redo(image, repair, &fault.Error{})
		return
	}
	w.end(image, func(report *messages.ImageReport) {
		because(messages.Phase_PHASE_FAILED, problem)(report)
		report.Pinned = false
		if !record.Task.GetKeep() {
			report.Repair = repair
		}
		// The hold ends, or a repair could one day put the older content back under the tag.
		if problem.Reason == reason.TagMoved {
			report.HeldSince = 0
		}
	})
}

// retryFailed takes up again the failed images that are due, and reports whether there are any.
// A kept task tries all of them. Another tries only those that it has had, and holds.
func (w *worker) retryFailed(ctx context.Context, record Record) bool {
	keep := record.Task.GetKeep()
	var failed []int
	for i, image := range record.Report.GetImages() {
		switch {
		case image.GetPhase() != messages.Phase_PHASE_FAILED || (!keep && !image.GetRepair()):
		case keep && image.GetReason() == reason.TagMoved && !w.displaced(ctx, record, i), !keep && w.isBack(ctx, record, i):
			w.redo(i, !keep, record.stillUnchecked(i))
			return true
		case image.GetReason() == reason.SignatureUnchecked, image.GetReason() != reason.TagMoved && w.whyNotRepair(ctx, record, i) == nil:
			failed = append(failed, i)
		}
	}
	if len(failed) == 0 && record.Report.Ended() && w.entry.repairs <= maxQuickRepairs*len(record.Task.GetImages()) {
		w.entry.failing = failing{}
	}
	if len(failed) == 0 || (!w.entry.failing.retry(record.Task, time.Now()) && w.early.next(record, failed, false) < 0) {
		return false
	}
	for _, i := range failed {
		w.redo(i, !keep, record.stillUnchecked(i))
	}
	return true
}

// isBack reports whether something else has brought an image that had gone.
func (w *worker) isBack(ctx context.Context, record Record, image int) bool {
	found, err := w.lookup(ctx, record, image)
	return err == nil && found.Satisfies(record.Report.GetImages()[image].GetDigest())
}

// redo takes an image that has ended up again, for the same content. A repair needs no slot. why may be blank.
func (w *worker) redo(image int, repair bool, why *fault.Error) {
	w.change(func(r *Record) {
		afresh := repair || r.Task.GetKeep()
		if afresh {
			r.Effort = store.Effort{} // Each repair has the limits to itself.
		}
		r.editImage(image, func(report *messages.ImageReport) {
			if afresh {
				source.Counts{}.Fill(report)
				report.BytesTotal = max(report.GetBytesTotal(), report.GetBytesPresent())
				report.BytesPresent, report.BytesSavedByDeltas, report.PullPath = 0, 0, messages.PullPath_PULL_PATH_NONE
			}
			report.Repair, report.Pinned = repair, false
			report.Searched = report.GetSearched() && report.GetDigest() != ""
			because(messages.Phase_PHASE_PENDING, why)(report)
		})
	})
}

// displaced reports whether an image's tag names other content now. A repair
// would roll back whoever put it there, and two kept tasks would fight for ever.
func (w *worker) displaced(ctx context.Context, record Record, image int) bool {
	found, err := w.runner.config.Images.Lookup(ctx, record.image(image))
	return err != nil || record.displacedBy(found, image)
}

func (r Record) displacedBy(found imagestore.Presence, image int) bool {
	had := r.Report.GetImages()[image].GetDigest()
	return found.ID != "" && had != "" && !slices.Contains(found.Digests, had)
}

// retain takes an image out of reach of another task's reclaim or series. No success is
// reported before it has.
func (w *worker) retain(ctx context.Context, record Record, image int) bool {
	if record.Task.GetCheckOnly() || record.Task.GetUpgrade() {
		return true
	}
	err := w.runner.config.Images.Retain(ctx, record.taskImage(image).GetReference(), record.origin())
	if err != nil {
		w.log.Warn("cannot shield an image from removal yet", "error", err)
		wake.Sleep(ctx, runtimePoll)
	}
	return err == nil
}
