package runner

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"drayage.dev/drayage/edge/internal/imagegc"
	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/pkg/messages"
)

// A task that is not kept holds each image that it has delivered, until a container uses it.

const (
	// earliestTime is before any release. A clock that says less has not been set.
	earliestTime = 1735689600
	// maxQuickRepairs of a task come at once. Later ones wait as after a failure, since something keeps removing the images.
	maxQuickRepairs = 3
	// hubAnswer is how long a repair waits for the hub to send the credentials, the peers and the use of the depot.
	hubAnswer = 15 * time.Second
	// importPrefix starts the ID of the task that holds an imported image. No hub knows of it.
	importPrefix = "import/"
)

// Imported gives the task that holds an image which edgecore import has brought.
func Imported(reference, digest string, anyPlatform bool, now time.Time) store.Record {
	id := importPrefix + reference
	return store.Record{
		Task: &messages.Task{
			Id: id, Delivery: imagegc.Imported, AnyPlatform: anyPlatform, Images: []*messages.TaskImage{{Reference: reference, Digest: digest}},
			Stage: messages.Task_STAGE_ENDED, HoldSeconds: int64(messages.DefaultHold.Seconds()),
		},
		Report: &messages.Report{TaskId: id, Images: []*messages.ImageReport{{Phase: messages.Phase_PHASE_SUCCEEDED, Digest: digest, HeldSince: max(now.Unix(), 1)}}},
	}
}

// Hold takes up a task from Imported.
func (r *Runner) Hold(imported store.Record) {
	r.mu.Lock()
	r.drop(func(e *entry) bool { return e.Task.GetId() == imported.Task.GetId() })
	r.entries = append(r.entries, newEntry(Record(imported)))
	r.mu.Unlock()
	r.save()
	r.wake.Notify()
}

func (r Record) imported() bool { return strings.HasPrefix(r.Task.GetId(), importPrefix) }

func (r Record) holds(image int) bool {
	return r.Task.GetHoldSeconds() > 0 && r.Report.GetImages()[image].GetHeldSince() > 0
}

// Holds reports whether a task keeps or holds an image with some content, or has yet to end with it.
func Holds(records []store.Record, reference, content string) bool {
	for _, record := range records {
		for i := range record.Task.GetImages() {
			r := Record(record)
			same := r.taskImage(i).GetReference() == reference && cmp.Or(r.Report.GetImages()[i].GetDigest(), content) == content
			if same && (r.Task.GetKeep() || r.holds(i) || !r.Report.Ended()) {
				return true
			}
		}
	}
	return false
}

func (r Record) awaitsRepair() bool {
	return slices.ContainsFunc(r.Report.GetImages(), func(image *messages.ImageReport) bool {
		return image.GetPhase() == messages.Phase_PHASE_FAILED && (image.GetHeldSince() > 0 || image.GetReason() == reason.SignatureUnchecked)
	})
}

// heldSince gives the start of an image's hold as it should stand now, or 0 if that has ended.
func (r Record) heldSince(image int, now time.Time, used []string) int64 {
	report := r.Report.GetImages()[image]
	switch since := report.GetHeldSince(); {
	case !r.holds(image), report.GetPhase() == messages.Phase_PHASE_SUCCEEDED && slices.Contains(used, r.taskImage(image).GetReference()):
		return 0
	case since < earliestTime && now.Unix() >= earliestTime:
		return now.Unix() // The clock has been set since, which must not use up the hold.
	case now.Unix()-since >= r.Task.GetHoldSeconds():
		return 0
	default:
		return since
	}
}

// reviewHolds ends those whose time is up or whose image a container uses, and reports whether any has changed.
func (r *Runner) reviewHolds(used []string) (changed bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		for i, report := range e.Report.GetImages() {
			if since := e.heldSince(i, time.Now(), used); since != report.GetHeldSince() {
				e.editImage(i, func(report *messages.ImageReport) {
					report.HeldSince, report.Pinned = since, report.GetPinned() && since > 0
				})
				changed = true
				if e.stop != nil && report.GetRepair() && !report.GetPhase().Ended() {
					e.stop() // The next worker sees that the repair is not wanted.
				}
			}
		}
	}
	r.drop(func(e *entry) bool { return e.imported() && !e.holds(0) })
	return changed
}

// whyNotRepair says why an image that a task has delivered is not to be fetched again now, if it is not.
func (w *worker) whyNotRepair(ctx context.Context, record Record, image int) error {
	report := record.Report.GetImages()[image]
	switch {
	case record.Task.GetKeep() || !report.GetRepair():
	case !record.holds(image) && record.Task.GetStage() != messages.Task_STAGE_OPEN:
		return fault.New(reason.ImageMissing, "it has left the node since it was delivered").Then("dray retry brings it back, unless a newer release has taken its place")
	case w.runner.hasYielded(record.taskImage(image).GetReference()):
		// Without room for it under the kubelet's threshold, it would only be given up again.
		if usage, err := w.runner.config.Disk.Usage(ctx); err != nil || usage.OverPressure+roomFor(report) > 0 {
			return fault.New(reason.InsufficientDisk, "the node's disk is nearly full, so the image was given up before the kubelet would evict a Pod").
				Then("free some space, and the node fetches it again")
		}
	}
	return nil
}

// roomFor estimates what an image takes as blobs and unpacked.
func roomFor(report *messages.ImageReport) int64 { return report.GetBytesTotal() * 7 / 2 }

// awaitRepairStage gives a hub that is in reach the time to answer the report of a loss.
func (w *worker) awaitRepairStage(ctx context.Context) {
	for end := time.Now().Add(hubAnswer); time.Now().Before(end) && ctx.Err() == nil; w.entry.nudge.Wait(ctx, time.Until(end)) {
		record := w.snapshot()
		if since, _ := w.runner.config.Hub.Contact(); since.IsZero() || record.imported() || record.Task.GetStage() != messages.Task_STAGE_ENDED {
			return
		}
	}
}
