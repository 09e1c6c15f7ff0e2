package runner

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/pkg/messages"
)

var errOverruled = errors.New("the fleet has settled on another digest")

// result is how one attempt at one image went.
type result struct {
	// succeeded completes the image's report when err is nil.
	succeeded func(*messages.ImageReport)
	err       error
	circumstances
}

func (w *worker) attempt(ctx context.Context, image int) result {
	record := w.snapshot()
	if record.overruled(image) {
		return result{err: errOverruled}
	}
	reference, wanted := record.Task.GetImages()[image].GetReference(), record.wanted(image)
	if record.Task.GetCheckOnly() {
		digest, present, err := w.holds(ctx, reference, "")
		if err == nil && !present {
			err = fault.New(reason.ImageMissing, "the runtime does not have it")
		}
		return result{succeeded: success(digest, false, ""), err: err}
	}
	// A digest says all that the registry could, so it answers Always too.
	if !record.Task.GetAlwaysPull() || wanted != "" {
		if digest, present, err := w.holds(ctx, reference, wanted); err != nil {
			return result{err: err}
		} else if present {
			return result{succeeded: found(digest, w.Runtime.Size(ctx, reference))}
		}
	}
	if left, timeout := remaining(record.Task, record.Effort); left <= 0 {
		return result{err: timeout}
	}
	if !w.awaitTurn(ctx, image) {
		return result{err: ctx.Err()}
	}
	defer func() { <-w.pulls }()
	if err := w.checkLoad(ctx, record.Task); err != nil {
		return result{err: err}
	}

	started, t := time.Now(), &transfer{worker: w, image: image}
	m := newMeter(t, started)
	err := m.watch(ctx, t.run)
	cutOff := fault.Is(err, reason.RegistryUnreachable) && !w.hubInReachSince(ctx, started)
	m.settle(!cutOff && (err == nil || !reason.IsHold(fault.Of(err).Reason)))
	if err != nil {
		return result{err: err, circumstances: circumstances{cutOff: cutOff, gained: t.gained()}}
	}
	return w.verify(ctx, t)
}

// verify takes the runtime's word, not the pull's.
func (w *worker) verify(ctx context.Context, t *transfer) result {
	record := w.snapshot()
	if record.overruled(t.image) {
		return result{err: errOverruled}
	}
	wanted := record.wanted(t.image)
	digest, present, err := w.holds(ctx, record.Task.GetImages()[t.image].GetReference(), wanted)
	switch {
	case err != nil || present:
	case digest != "":
		err = fault.Pull(reason.DigestUnavailable, fmt.Sprintf("the runtime has %s under this tag, and the job delivers %s", digest, wanted))
	default:
		err = fault.New(reason.PullFailed, "the runtime said that it had pulled the image and does not list it; see its log on the node")
	}
	return result{succeeded: success(digest, wanted == "", t.note()), err: err}
}

// holds reports whether the runtime has the image, and with the wanted content
// if any is. The digest is that of what it has, where that is clear.
func (w *worker) holds(ctx context.Context, reference, wanted string) (digest string, ok bool, err error) {
	digests, present, err := w.Runtime.Lookup(ctx, reference)
	if slices.Contains(digests, wanted) {
		return wanted, true, nil
	}
	if len(digests) == 1 {
		digest = digests[0]
	}
	return digest, present && wanted == "", err
}

func success(digest string, resolved bool, note string) func(*messages.ImageReport) {
	return func(r *messages.ImageReport) {
		plainly(messages.Phase_PHASE_SUCCEEDED, note)(r)
		r.Digest, r.Resolved, r.BytesDone = digest, digest != "" && (resolved || r.GetResolved()), r.GetBytesTotal()
		notePresent(r)
	}
}

// found is the success of an image that needed no pull, or no further one.
func found(digest string, size int64) func(*messages.ImageReport) {
	return func(r *messages.ImageReport) {
		if success(digest, false, "")(r); r.GetBytesTotal() == 0 {
			r.BytesPresent = size
		}
	}
}

func notePresent(r *messages.ImageReport) {
	r.BytesPresent = max(r.GetBytesDone()-r.GetBytesFromRegistry()-r.GetBytesFromPeers(), 0)
}

// awaitTurn takes one of the node's places for a pull.
func (w *worker) awaitTurn(ctx context.Context, image int) bool {
	select {
	case w.pulls <- struct{}{}:
	default:
		queued := fault.New(reason.Queued, "waiting for other jobs' pulls on the node")
		w.jot(func(r *Record) { r.editImage(image, because(messages.Phase_PHASE_RUNNING, queued)) })
		select {
		case w.pulls <- struct{}{}:
		case <-ctx.Done():
			return false
		}
	}
	// A hold stands until bytes move, or each look would cost two reports.
	w.jot(func(r *Record) {
		if !reason.IsHold(r.Report.GetImages()[image].GetReason()) {
			r.editImage(image, plainly(messages.Phase_PHASE_RUNNING, ""))
		}
	})
	return true
}

func (w *worker) checkLoad(ctx context.Context, task *messages.Task) error {
	// A busy day must not fail a task that waits for the night.
	free := w.Policy.Hold() == nil
	if free && task.GetCheckMemory() {
		if err := w.Load.CheckMemory(); err != nil {
			return err
		}
	}
	if free && task.GetCheckCpu() {
		return w.Load.CheckCPU(ctx)
	}
	return nil
}

// hubInReachSince asks the hub, because a link that has just gone silent still
// looks connected.
func (w *worker) hubInReachSince(ctx context.Context, t time.Time) bool {
	since, _ := w.Hub.Contact()
	return !since.IsZero() && !since.After(t) && w.Hub.Probe(ctx)
}
