// Package runner carries out a node's tasks, with or without a hub.
package runner

import (
	"context"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

const (
	// maxPulls bounds the images in transit, over all tasks. More would only
	// share one thin link more thinly.
	maxPulls           = 3
	storeRetryInterval = 5 * time.Second
	idleInterval       = time.Hour
)

// Runner holds the tasks and runs a worker for each that needs one.
type Runner struct {
	config Config
	wake   wake.Signal
	pulls  chan struct{}
	// repin is notified when the images that tasks keep or hold may have changed.
	repin wake.Signal
	// yielded has the names of the held images that have lost their pins to a full disk.
	yielded sync.Map

	saved saved

	mu      sync.Mutex
	entries []*entry
	// told means that a hub has sent its set since edgecore started.
	told bool
	// rules are those on signatures, as they were at that set.
	rules []*messages.SignatureRule
}

// entry is a task in memory. Runner.mu guards it.
type entry struct {
	Record
	// confirmed means that the task has ended and the runtime has vouched for
	// its report. Only then is an ended report sent.
	confirmed bool
	// settled means that it has been confirmed before. An image that goes from then on is repaired.
	settled bool
	// restored means that the record is from the store, and no hub has spoken of it since.
	restored bool
	// interrupted are the images that were unfinished in the store, until their next transfer. It belongs to the worker.
	interrupted []int
	// noted is the key under which its images have been noted as a release since edgecore started. It belongs to the worker too.
	noted *string
	// failing paces the tries at failed images, and repairs counts the losses of held ones. They belong to the worker, and outlast it.
	failing failing
	repairs int
	// nudge has the worker look again now.
	nudge wake.Signal
	// stop ends the worker; nil if there is none.
	stop context.CancelFunc
}

// New loads the stored tasks.
func New(config Config) (*Runner, error) {
	records, err := config.Store.Load()
	r := &Runner{config: config, wake: wake.New(), repin: wake.New(), pulls: make(chan struct{}, maxPulls)}
	r.saved.records = map[string]Record{}
	for _, stored := range records {
		record := Record(stored)
		r.saved.records[record.Task.GetId()] = record
		e := newEntry(record)
		e.confirmed, e.restored, e.interrupted = record.done() && !record.pulls(), true, record.unfinished()
		r.entries = append(r.entries, e)
	}
	return r, err
}

func newEntry(record Record) *entry {
	return &entry{Record: record, settled: record.Report.Ended(), nudge: wake.New()}
}

// Run works until ctx is done.
func (r *Runner) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { r.tendPins(ctx) })
	workers.Go(func() { r.watchHolds(ctx) })
	for ctx.Err() == nil {
		r.supervise(ctx, &workers)
		wait := idleInterval
		if !r.save() {
			wait = storeRetryInterval
		}
		r.wake.Wait(ctx, wait)
	}
	r.save()
	return nil
}

// supervise starts the workers that are missing.
func (r *Runner) supervise(ctx context.Context, workers *sync.WaitGroup) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		if e.stop != nil || (e.confirmed && !e.pulls()) || e.idle(r.held()) {
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		e.stop = stop
		w := &worker{runner: r, entry: e, log: r.config.Log.With("delivery", e.Task.GetDelivery())}
		w.past, w.early = map[int]history{}, earlyTries{local: r.config.Local, changed: r.config.Local.Changed()}
		w.looked, w.lookAheadUntil = map[int]bool{}, time.Now().Add(lookAheadTime)
		workers.Go(func() {
			defer stop()
			w.runCatching(ctx)
			r.mu.Lock()
			defer r.mu.Unlock()
			e.stop = nil
			r.wake.Notify()
		})
	}
}

// Held implements link.Tasks.
func (r *Runner) Held() (tasks []*messages.Task, reports []*messages.Report) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		if !e.imported() {
			tasks, reports = append(tasks, e.Task), append(reports, e.Report)
		}
	}
	return tasks, reports
}

// Reports implements link.Tasks.
func (r *Runner) Reports() []*messages.Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	var reports []*messages.Report
	for _, e := range r.entries {
		if e.Report.GetRevision() > 0 && (e.confirmed || !e.Report.Ended()) && !e.imported() {
			reports = append(reports, e.Report)
		}
	}
	return reports
}

// Records gives the tasks as they stand.
func (r *Runner) Records() (records []store.Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		records = append(records, store.Record(e.Record))
	}
	return records
}

// Replace implements link.Tasks.
func (r *Runner) Replace(tasks []*messages.Task, first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.told = true
	r.reviewRules()
	r.replace(tasks, first)
}

// Disown implements link.Tasks. The images stay, and none is reclaimed.
func (r *Runner) Disown() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.told = false
	r.replace(nil, false)
}

func (r *Runner) replace(tasks []*messages.Task, first bool) {
	defer r.wake.Notify()
	defer r.config.Settled()
	defer r.config.Unheld.Notify() // The set may have brought peers, or the digest to ask them for.
	defer r.repin.Notify()
	r.drop(func(e *entry) bool {
		return !e.imported() && !slices.ContainsFunc(tasks, func(t *messages.Task) bool { return sameWork(t, e.Task) })
	})
	for _, task := range tasks {
		i := slices.IndexFunc(r.entries, func(e *entry) bool { return sameWork(task, e.Task) })
		if i < 0 {
			r.config.Log.Info("task received", "delivery", task.GetDelivery(), "images", len(task.GetImages()))
			i, r.entries = len(r.entries), append(r.entries, newEntry(Record{Report: firstReport(task)}))
		}
		r.refresh(r.entries[i], task, first)
	}
}

// drop forgets some tasks, and stops their work. mu is held.
func (r *Runner) drop(gone func(*entry) bool) {
	r.entries = slices.DeleteFunc(r.entries, func(e *entry) bool {
		if !gone(e) {
			return false
		}
		if !e.done() {
			r.config.Log.Info("task withdrawn", "delivery", e.Task.GetDelivery())
		}
		if e.stop != nil {
			e.stop()
		}
		return true
	})
}

// refresh takes in what may change within a task: credentials, digests,
// suspension, and the revision that the cloud holds.
func (r *Runner) refresh(e *entry, task *messages.Task, reconnected bool) {
	before := e.Record
	// What ended while the link was down may no longer be true.
	e.confirmed = e.confirmed && !reconnected && sameDigests(task, e.Task)
	if !e.confirmed || (task != e.Task && e.pulls()) {
		e.Task = task
		e.nudge.Notify()
	}
	// A kill can lose reports that were sent, and the node then gives their revisions to others.
	// A task that the hub has not sent again has the same report there as here.
	reused := e.restored && task != before.Task && task.GetRevision() > 0 && task.GetRevision() == e.Report.GetRevision()
	e.restored = false
	if task.GetRevision() > e.Report.GetRevision() || reused {
		e.Report = proto.CloneOf(e.Report)
		e.Report.Revision = task.GetRevision() + 1
	}
	r.stopIfSuspended(e)
}

func (r *Runner) held() bool { return r.config.Policy.Hold() != nil }

func (r *Runner) stopIfSuspended(e *entry) {
	if e.stop != nil && !e.Report.Ended() && e.suspended(r.held()) {
		e.stop()
	}
}

// watchHolds follows the policy for tasks that have no slot, and has every task look again when the local source has more.
func (r *Runner) watchHolds(ctx context.Context) {
	for unheld, local := r.config.Unheld.Next(), r.config.Local.Changed(); ; {
		all := false
		select {
		case <-ctx.Done():
			return
		case <-unheld:
			unheld = r.config.Unheld.Next()
		case <-local:
			local, all = r.config.Local.Changed(), true
		}
		r.mu.Lock()
		for _, e := range r.entries {
			if e.Task.GetHeld() {
				r.stopIfSuspended(e)
				r.wake.Notify()
			}
			if all || e.Task.GetHeld() {
				e.nudge.Notify()
			}
		}
		r.mu.Unlock()
	}
}

func sameWork(a, b *messages.Task) bool {
	return a.GetId() == b.GetId() && len(a.GetImages()) == len(b.GetImages())
}

func sameDigests(a, b *messages.Task) bool {
	return slices.EqualFunc(a.GetImages(), b.GetImages(), func(x, y *messages.TaskImage) bool { return fleetDigest(x) == fleetDigest(y) })
}

// firstReport is the hub's for a task that has ended, as after a lost database or an upgrade. Otherwise it is blank.
func firstReport(task *messages.Task) *messages.Report {
	if stored := task.GetReport(); len(stored.GetImages()) == len(task.GetImages()) && stored != nil {
		return stored
	}
	report := &messages.Report{TaskId: task.GetId()}
	for range task.GetImages() {
		report.Images = append(report.Images, &messages.ImageReport{})
	}
	return report
}
