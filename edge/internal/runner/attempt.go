package runner

import (
	"context"
	"time"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/pkg/messages"
)

// result is how one attempt at one image went.
type result struct {
	digest string
	err    error
	// cutOff means that neither the registry nor a hub was in reach.
	cutOff bool
}

func (w *worker) attempt(ctx context.Context, image int) result {
	record := w.snapshot()
	reference := record.Task.GetImages()[image].GetReference()
	if !record.Task.GetAlwaysPull() {
		if digest, present, err := w.Runtime.Lookup(ctx, reference); present || err != nil {
			return result{digest: digest, err: err}
		}
	}
	if left, timeout := remaining(record.Task, record.Effort); left <= 0 {
		return result{err: timeout}
	}
	if !w.awaitTurn(ctx, image) {
		return result{err: ctx.Err()}
	}
	defer func() { <-w.pulls }()
	if err := w.check(ctx, record.Task); err != nil {
		return result{err: err}
	}

	started := time.Now()
	m := newMeter(w, started)
	err := m.watch(ctx, func(ctx context.Context) error { return w.pull(ctx, image) })
	cutOff := fault.Is(err, reason.RegistryUnreachable) && !w.hubInReachSince(ctx, started)
	m.settle(!cutOff)
	if err != nil {
		return result{err: err, cutOff: cutOff}
	}
	digest, present, err := w.Runtime.Lookup(ctx, reference)
	if err == nil && !present {
		err = fault.New(reason.PullFailed, "the runtime said that it had pulled the image and does not list it; see its log on the node")
	}
	return result{digest: digest, err: err}
}

// awaitTurn takes one of the node's places for a pull.
func (w *worker) awaitTurn(ctx context.Context, image int) bool {
	select {
	case w.pulls <- struct{}{}:
	default:
		queued := fault.New(reason.Queued, "waiting for other jobs' pulls on the node")
		w.change(func(r *Record) { setImage(r, image, faultReport(messages.Phase_PHASE_RUNNING, queued)) })
		select {
		case w.pulls <- struct{}{}:
		case <-ctx.Done():
			return false
		}
	}
	w.change(func(r *Record) { setImage(r, image, &messages.ImageReport{Phase: messages.Phase_PHASE_RUNNING}) })
	return true
}

func (w *worker) check(ctx context.Context, task *messages.Task) error {
	if err := w.Disk.Check(ctx); err != nil {
		return err
	}
	if task.GetCheckMemory() {
		if err := w.Load.CheckMemory(); err != nil {
			return err
		}
	}
	if task.GetCheckCpu() {
		return w.Load.CheckCPU(ctx)
	}
	return nil
}

// pull tries each matching login, as the kubelet does, until one is accepted.
func (w *worker) pull(ctx context.Context, image int) (err error) {
	task := w.snapshot().Task
	for _, login := range loginsFor(task, image) {
		err = w.Runtime.Pull(ctx, task.GetImages()[image].GetReference(), login)
		// Some registries hide a repository from a login that may not read it.
		if !fault.Is(err, reason.Unauthorized) && !fault.Is(err, reason.ImageNotFound) {
			break
		}
	}
	return err
}

// hubInReachSince asks the hub, because a link that has just gone silent still
// looks connected.
func (w *worker) hubInReachSince(ctx context.Context, t time.Time) bool {
	since, _ := w.Hub.Contact()
	return !since.IsZero() && !since.After(t) && w.Hub.Probe(ctx)
}
