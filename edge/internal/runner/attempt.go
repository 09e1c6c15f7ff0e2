package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/pull"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

var errOverruled = errors.New("the fleet has settled on another digest")

// result is how one attempt at one image went.
type result struct {
	// succeeded completes the image's report when err is nil.
	succeeded func(*messages.ImageReport)
	err       error
	// vanished means that the pull went well and the image is not there. The kubelet may have removed it just then.
	vanished      bool
	circumstances circumstances
}

func (w *worker) attempt(ctx context.Context, image int) result {
	record := w.snapshot()
	if record.overruled(image) {
		return result{err: errOverruled}
	}
	if err := record.checkDigests(image); err != nil {
		return result{err: err}
	}
	if record.Task.GetPrune() {
		return result{succeeded: success("", ""), err: w.runner.config.Pruner.Prune(ctx, record.image(image).Reference)}
	}
	if task := record.Task; task.GetRetire() {
		return result{succeeded: success("", ""), err: w.runner.config.Images.Retire(ctx, task.GetSeries(), task.GetRelease())}
	}
	wanted, required, listed := record.wanted(image), record.required(image), false
	// A digest says all that the registry could, so it answers Always too. One that only other nodes have reported does not.
	asks := record.always(image) && wanted == "" && imageref.DigestIn(record.image(image).Reference) == ""
	if record.Task.GetCheckOnly() || !asks || record.Report.GetImages()[image].GetRepair() {
		have, err := w.lookup(ctx, record, image)
		// A first pull checks the signatures itself, and waits out an outage.
		repair := record.Report.GetImages()[image].GetRepair() && !record.displacedBy(have, image)
		if unchecked(have) && (record.Task.GetCheckOnly() || repair) {
			if have.Defect = w.checkSignatures(ctx, image, have); have.Defect != nil && repair {
				return result{err: have.Defect}
			}
		}
		// A check tries this only with its first image, since each try syncs the disk.
		if record.Task.GetCheckOnly() && image == 0 && err == nil && have.Satisfies("") {
			err = w.runner.config.Images.CheckWritable(ctx, record.image(image).Handlers...)
		}
		switch {
		case err != nil:
			return result{err: err}
		case record.Task.GetEstimate() && (!have.Satisfies(required) || asks):
			return w.estimate(ctx, image)
		case record.Task.GetCheckOnly():
			return checked(have, required)
		case have.Satisfies(required):
			return result{succeeded: found(digestOf(have, required), have.Size)}
		}
		listed = have.ID != ""
	}
	if err := w.whyNotRepair(ctx, record, image); err != nil {
		return result{err: err}
	}
	if !w.isLocal(record, image) && len(w.past) == 0 {
		w.awaitRepairStage(ctx)
	}
	if left, timeout := remaining(record.Task, record.Effort); left <= 0 {
		return result{err: timeout}
	}
	place, err := w.awaitTurn(ctx, image)
	if err != nil {
		return result{err: err}
	}
	defer place.Leave()
	if err := w.checkLoad(ctx, record.Task); err != nil {
		return result{err: err}
	}

	started, t := time.Now(), &transfer{worker: w, image: image, place: place, interrupted: slices.Contains(w.entry.interrupted, image)}
	t.gauge.Changed = wake.New()
	// An image that is listed and damaged is repaired as it is, which may need no link.
	if proposed := record.taskImage(image).GetProposedDigest(); proposed != "" && wanted == "" && !listed {
		t.edit(func(r *messages.ImageReport) { r.Digest, r.Resolved = proposed, true })
	}
	m := newMeter(t, started)
	err = m.watch(ctx, t.run)
	if t.gauge.Progress().Sized {
		w.entry.interrupted = slices.DeleteFunc(w.entry.interrupted, func(i int) bool { return i == image })
	}
	cutOff := mayBeOutage(err) && !w.hubInReachSince(ctx, started)
	m.settle(!cutOff && !fault.IsHold(err) && !fault.IsAny(err, reason.RuntimeUnavailable, reason.HubBusy))
	if cutOff {
		err = asOutage(fault.Of(err))
	}
	if err != nil {
		return result{err: err, circumstances: circumstances{cutOff: cutOff, gained: t.shown.Done > t.shown.Before, sized: t.shown.Sized}}
	}
	return w.verify(ctx, t)
}

func checked(have imagestore.Presence, required string) result {
	switch {
	case have.ID == "":
		return result{err: fault.New(reason.ImageMissing, "the runtime does not have it")}
	case have.Defect != nil:
		return result{err: have.Defect}
	case !have.Satisfies(required):
		return result{err: fault.New(reason.ImageMissing, "the runtime has other content under this name")}
	}
	return result{succeeded: success(digestOf(have, required), "")}
}

// estimate ends as a check of a missing image does, with the estimate in the report. Its message says why a layer has no delta.
func (w *worker) estimate(ctx context.Context, image int) result {
	t := &transfer{worker: w, image: image}
	return result{err: t.withLogins(func(request pull.Request) error {
		estimate, err := w.runner.config.Puller.Estimate(ctx, request, &t.gauge)
		if err != nil {
			return err
		}
		t.edit(func(r *messages.ImageReport) { r.Estimate = estimate })
		return fault.New(reason.ImageMissing, "%s", t.note(w.snapshot().Task))
	})}
}

// verify takes the runtime's word, not the pull's.
func (w *worker) verify(ctx context.Context, t *transfer) result {
	record := w.snapshot()
	if record.overruled(t.image) {
		return result{err: errOverruled}
	}
	wanted := record.required(t.image)
	switch have, err := w.lookup(ctx, record, t.image); {
	case err != nil:
		return result{err: err}
	case have.Satisfies(wanted):
		return result{succeeded: success(digestOf(have, wanted), t.note(record.Task))}
	case have.Defect != nil && have.Defect.Reason != reason.ImageMissing:
		return result{err: have.Defect, vanished: unchecked(have)} // A rule may have come just now.
	case have.Defect != nil:
		return result{err: fault.Pull(reason.PullFailed, "after the pull, "+have.Defect.Message), vanished: true}
	case digestOf(have, "") != "":
		problem := fault.Pull(reason.DigestUnavailable, fmt.Sprintf("the runtime has %s under this name, and the job delivers %s", digestOf(have, ""), wanted))
		problem.Found = digestOf(have, "")
		return result{err: problem}
	}
	return result{err: fault.Pull(reason.PullFailed, "the image was pulled and the runtime does not list it"), vanished: true}
}

// digestOf is that of what the node has, where that is clear.
func digestOf(p imagestore.Presence, wanted string) string {
	switch {
	case slices.Contains(p.Digests, wanted):
		return wanted
	case len(p.Digests) == 1:
		return p.Digests[0]
	}
	return ""
}

func success(digest, note string) func(*messages.ImageReport) {
	return func(r *messages.ImageReport) {
		inPhase(messages.Phase_PHASE_SUCCEEDED, note)(r)
		r.Digest, r.Resolved, r.BytesDone = digest, digest != "" && r.GetResolved(), r.GetBytesTotal()
		notePresent(r)
	}
}

// found is the success of an image that needed no pull, or no further one.
func found(digest string, size int64) func(*messages.ImageReport) {
	return func(r *messages.ImageReport) {
		success(digest, "")(r)
		if r.GetBytesTotal() == 0 {
			r.BytesPresent = size
		}
	}
}

func notePresent(r *messages.ImageReport) {
	r.BytesPresent = max(r.GetBytesDone()-source.CountsOf(r).Total()-r.GetBytesSavedByDeltas(), 0)
}

func (w *worker) checkLoad(ctx context.Context, task *messages.Task) error {
	// A busy day must not fail a task that waits for the night.
	free := w.runner.config.Policy.Hold() == nil
	if free && task.GetCheckMemory() {
		if err := w.runner.config.Load.CheckMemory(); err != nil {
			return err
		}
	}
	if free && task.GetCheckCpu() {
		return w.runner.config.Load.CheckCPU(ctx)
	}
	return nil
}

// hubInReachSince asks the hub, because a link that has just gone silent still
// looks connected.
func (w *worker) hubInReachSince(ctx context.Context, t time.Time) bool {
	since, _ := w.runner.config.Hub.Contact()
	return !since.IsZero() && !since.After(t) && w.runner.config.Hub.Probe(ctx)
}
