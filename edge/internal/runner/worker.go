package runner

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/internal/text"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

const runtimePoll = time.Second

// worker takes one task through its images, in order.
type worker struct {
	*Runner
	entry *entry
	log   *slog.Logger
	// vanished holds the images that were gone once already when confirmed.
	vanished []int
}

func (w *worker) run(ctx context.Context) {
	for ctx.Err() == nil {
		record := w.snapshot()
		next := slices.IndexFunc(record.Report.GetImages(), func(image *messages.ImageReport) bool { return !image.GetPhase().Ended() })
		switch {
		case next < 0:
			if w.confirm(ctx) {
				return
			}
		case record.Task.GetSuspended():
			return
		default:
			w.deliver(ctx, next)
		}
	}
}

// deliver returns when the image has ended or ctx is done.
func (w *worker) deliver(ctx context.Context, image int) {
	for waits := 0; ctx.Err() == nil; {
		result := w.attempt(ctx, image)
		if ctx.Err() != nil {
			return
		}
		if result.err == nil {
			w.end(image, &messages.ImageReport{Phase: messages.Phase_PHASE_SUCCEEDED, Digest: result.digest})
			return
		}

		record := w.snapshot()
		problem := redact(fault.Of(result.err), record.Task)
		next := decide(record.Task, record.Effort, problem, result.cutOff, waits)
		if next.giveUp {
			w.end(image, faultReport(messages.Phase_PHASE_FAILED, problem))
			return
		}
		w.change(func(r *Record) {
			r.Effort = next.effort
			setImage(r, image, faultReport(messages.Phase_PHASE_RUNNING, problem))
		})
		w.log.Debug("will try again", "image", record.Task.GetImages()[image].GetReference(), "in", next.wait, "cause", problem)
		waits++
		wake.Sleep(ctx, next.wait)
	}
}

// confirm asks the runtime once more for every image that succeeded, and
// reopens those that it has lost meanwhile. It reports whether all are there.
func (w *worker) confirm(ctx context.Context) bool {
	record := w.snapshot()
	for i, image := range record.Report.GetImages() {
		if image.GetPhase() != messages.Phase_PHASE_SUCCEEDED {
			continue
		}
		_, present, err := w.Runtime.Lookup(ctx, record.Task.GetImages()[i].GetReference())
		switch {
		case ctx.Err() != nil || fault.Is(err, reason.RuntimeUnavailable):
			wake.Sleep(ctx, runtimePoll)
			return false
		case present:
		case slices.Contains(w.vanished, i):
			w.end(i, faultReport(messages.Phase_PHASE_FAILED, fault.New(reason.PullFailed,
				"the image left the runtime twice after it was pulled; check what removes images on the node, such as the kubelet on a full disk")))
		default:
			w.vanished = append(w.vanished, i)
			w.change(func(r *Record) { setImage(r, i, &messages.ImageReport{}) })
			return false
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	w.entry.confirmed, w.entry.Task = true, withoutCredentials(w.entry.Task)
	w.Changed.Notify()
	return true
}

func (w *worker) end(image int, report *messages.ImageReport) {
	log := w.log.With("image", w.snapshot().Task.GetImages()[image].GetReference())
	if report.GetPhase() == messages.Phase_PHASE_SUCCEEDED {
		log.Info("image is on the node", "digest", report.GetDigest())
	} else {
		log.Warn("image failed", "reason", report.GetReason(), "message", report.GetMessage())
	}
	w.change(func(r *Record) {
		r.AttemptWorked, r.Failures = 0, 0
		setImage(r, image, report)
	})
}

func (w *worker) snapshot() Record {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.entry.Record
}

// change edits the task's record and stores it, unless it has been withdrawn.
func (w *worker) change(edit func(*Record)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	before := w.entry.Record
	if edit(&w.entry.Record); before == w.entry.Record || !slices.Contains(w.entries, w.entry) {
		return
	}
	w.unsaved.put(w.entry, before.Task)
	if !w.save() {
		w.wake.Notify()
	}
	w.Changed.Notify()
}

func setImage(r *Record, image int, report *messages.ImageReport) {
	if proto.Equal(r.Report.GetImages()[image], report) {
		return
	}
	r.Report = &messages.Report{TaskId: r.Report.GetTaskId(), Revision: r.Report.GetRevision() + 1, Images: slices.Clone(r.Report.GetImages())}
	r.Report.Images[image] = report
}

func faultReport(phase messages.Phase, problem *fault.Error) *messages.ImageReport {
	return &messages.ImageReport{Phase: phase, Reason: problem.Reason, Message: text.Clean(problem.Message, messages.MaxMessageBytes)}
}
