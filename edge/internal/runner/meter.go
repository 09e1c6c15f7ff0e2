package runner

import (
	"context"
	"time"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/internal/reason"
)

// meterInterval bounds the worked time that a kill can lose, and how often a
// pull writes to the node's flash.
const meterInterval = 2 * time.Second

// meter charges the time of one attempt to the task's timeouts. A link can be
// dead for over a minute before anyone knows, so time is charged on credit, and
// refunded if the node turns out to have been cut off.
type meter struct {
	worker *worker
	// charged is the moment up to which time has been charged or let off.
	charged time.Time
	// onCredit is the time charged since the node was last known to be in reach.
	onCredit time.Duration
}

func newMeter(w *worker, start time.Time) *meter { return &meter{worker: w, charged: start} }

// watch runs pull, and stops it at a timeout or when the disk passes its ceiling.
func (m *meter) watch(ctx context.Context, pull func(context.Context) error) error {
	pullCtx, stop := context.WithCancel(ctx)
	defer stop()
	done := make(chan error, 1)
	go func() { done <- pull(pullCtx) }()

	for {
		record := m.worker.snapshot()
		left, _ := remaining(record.Task, record.Effort)
		select {
		case err := <-done:
			return err
		case <-time.After(min(left, meterInterval)):
		}
		if problem := m.tick(ctx); problem != nil {
			stop()
			if err := <-done; err == nil {
				return nil
			}
			return problem
		}
	}
}

func (m *meter) tick(ctx context.Context) error {
	w := m.worker
	previous := m.charged
	m.charge()
	switch since, heard := w.Hub.Contact(); {
	case since.IsZero():
		m.refund()
	case heard.After(previous):
		m.onCredit = 0
	}

	record := w.snapshot()
	if left, timeout := remaining(record.Task, record.Effort); left <= 0 {
		if m.onCredit == 0 || w.Hub.Probe(ctx) {
			return timeout
		}
		m.charge()
		m.refund()
	}
	if err := w.Disk.Check(ctx); fault.Is(err, reason.InsufficientDisk) {
		return err
	}
	return nil
}

// settle closes the account of the attempt.
func (m *meter) settle(inReach bool) {
	if inReach {
		m.charge()
	} else {
		m.refund()
	}
}

func (m *meter) charge() {
	now := time.Now()
	m.add(now.Sub(m.charged))
	m.charged = now
}

func (m *meter) refund() { m.add(-m.onCredit) }

func (m *meter) add(d time.Duration) {
	m.onCredit += d
	m.worker.change(func(r *Record) {
		r.Worked += d
		r.AttemptWorked += d
	})
}
