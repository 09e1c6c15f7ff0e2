// Package runner carries out a node's tasks, with or without a hub.
package runner

import (
	"context"
	"log/slog"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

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

// Runtime holds the node's images. Its errors are faults.
type Runtime interface {
	// Lookup gives the manifest digests under which the runtime has an image.
	Lookup(ctx context.Context, reference string) (digests []string, present bool, err error)
	// Size is that of an image which the runtime has, or 0 if it does not say.
	Size(ctx context.Context, reference string) int64
	// Pull refuses an image for which the disk has no room.
	Pull(context.Context, Pull) error
	// Pin shields an image from the kubelet's collection, and reports whether it could.
	Pin(ctx context.Context, reference string) (bool, error)
	// Retain takes from an image any mark that it may be reclaimed.
	Retain(ctx context.Context, reference string) error
	// UnpinOthers lifts the pins that Pin has set, except on these images.
	UnpinOthers(ctx context.Context, kept []string) error
}

// Disk fails when the node is above its ceiling.
type Disk interface {
	Check(context.Context) error
}

// Load fails when the node is too busy.
type Load interface {
	CheckCPU(context.Context) error
	CheckMemory() error
}

// Hub tells whether the node is cut off.
type Hub interface {
	// Contact gives the start of the open connection, zero if there is none,
	// and the last sign of life on any.
	Contact() (connectedSince, lastHeard time.Time)
	// Probe reports whether the hub answers now.
	Probe(context.Context) bool
}

// Policy tells when the node is slowed, and why it may start no transfer.
type Policy interface {
	Throttled(since time.Time) bool
	Hold() error
}

// Config is what a Runner needs.
type Config struct {
	Store   Store
	Runtime Runtime
	Disk    Disk
	Load    Load
	Hub     Hub
	Policy  Policy
	// Changed is notified when a report has changed.
	Changed wake.Signal
	Log     *slog.Logger
}

// Runner holds the tasks and runs a worker for each that needs one.
type Runner struct {
	Config
	wake  wake.Signal
	pulls chan struct{}
	// released is notified when a kept task has gone.
	released wake.Signal

	mu      sync.Mutex
	entries []*entry
	unsaved backlog
	// told means that a hub has sent its set since edgecore started.
	told bool
}

// entry is a task in memory. Runner.mu guards it.
type entry struct {
	Record
	// confirmed means that the task has ended and the runtime has vouched for
	// its report. Only then is an ended report sent.
	confirmed bool
	// failing paces a kept task's tries at failed images. It belongs to the worker, and outlasts it.
	failing failing
	// nudge has a kept task's worker look again now.
	nudge wake.Signal
	// stop ends the worker; nil if there is none.
	stop context.CancelFunc
}

// New loads the stored tasks.
func New(config Config) (*Runner, error) {
	records, err := config.Store.Load()
	r := &Runner{Config: config, wake: wake.New(), released: wake.New(), pulls: make(chan struct{}, maxPulls)}
	for _, record := range records {
		r.entries = append(r.entries, &entry{Record: record, confirmed: record.done(), nudge: wake.New()})
	}
	return r, err
}

// Run works until ctx is done.
func (r *Runner) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { r.releasePins(ctx) })
	for ctx.Err() == nil {
		r.wake.Wait(ctx, r.supervise(ctx, &workers))
	}
	return nil
}

// supervise starts the workers that are missing, and says when to look again.
func (r *Runner) supervise(ctx context.Context, workers *sync.WaitGroup) time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		if e.stop != nil || (e.confirmed && !e.Task.GetKeep()) || e.idle() {
			continue
		}
		ctx, stop := context.WithCancel(ctx)
		e.stop = stop
		w := &worker{Runner: r, entry: e, log: r.Log.With("delivery", e.Task.GetDelivery())}
		workers.Go(func() {
			defer stop()
			w.run(ctx)
			r.mu.Lock()
			defer r.mu.Unlock()
			e.stop = nil
			r.wake.Notify()
		})
	}
	if !r.save() {
		return storeRetryInterval
	}
	return idleInterval
}

// Held implements link.Tasks.
func (r *Runner) Held() []*messages.HeldTask {
	r.mu.Lock()
	defer r.mu.Unlock()
	var held []*messages.HeldTask
	for _, e := range r.entries {
		held = append(held, &messages.HeldTask{Id: e.Task.GetId(), Origin: e.Task.GetOrigin()})
	}
	return held
}

// Reports implements link.Tasks.
func (r *Runner) Reports() []*messages.Report {
	r.mu.Lock()
	defer r.mu.Unlock()
	var reports []*messages.Report
	for _, e := range r.entries {
		if e.Report.GetRevision() > 0 && (e.confirmed || !e.Report.Ended()) {
			reports = append(reports, e.Report)
		}
	}
	return reports
}

// Records gives the tasks as they stand.
func (r *Runner) Records() (records []Record) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		records = append(records, e.Record)
	}
	return records
}

// InUse lists the images of all tasks. known is false unless the node is
// connected and has its set, since a job may be waiting for it at the hub.
func (r *Runner) InUse() (references []string, known bool) {
	since, _ := r.Hub.Contact()
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.entries {
		for _, image := range e.Task.GetImages() {
			references = append(references, image.GetReference())
		}
	}
	return references, r.told && !since.IsZero()
}

// Wanted lists the digests of the images that tasks have yet to finish.
func (r *Runner) Wanted() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	var digests []string
	for _, e := range r.entries {
		for i, image := range e.Report.GetImages() {
			if digest := e.wanted(i); digest != "" && !image.GetPhase().Ended() {
				digests = append(digests, digest)
			}
		}
	}
	return digests
}

// Replace implements link.Tasks. It stores the set before any of it starts.
func (r *Runner) Replace(tasks []*messages.Task, first bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer r.wake.Notify()

	r.told = true
	r.entries = slices.DeleteFunc(r.entries, func(e *entry) bool {
		if slices.ContainsFunc(tasks, func(t *messages.Task) bool { return sameWork(t, e.Task) }) {
			return false
		}
		if !e.done() {
			r.Log.Info("task withdrawn", "delivery", e.Task.GetDelivery())
		}
		if e.stop != nil {
			e.stop()
		}
		if e.Task.GetKeep() {
			r.released.Notify()
		}
		r.unsaved.drop(e)
		return true
	})
	for _, task := range tasks {
		i := slices.IndexFunc(r.entries, func(e *entry) bool { return sameWork(task, e.Task) })
		if i < 0 {
			r.Log.Info("task received", "delivery", task.GetDelivery(), "images", len(task.GetImages()))
			i, r.entries = len(r.entries), append(r.entries, &entry{Record: Record{Report: blankReport(task)}, nudge: wake.New()})
		}
		r.refresh(r.entries[i], task, first)
	}
	r.save()
}

// refresh takes in what may change within a task: credentials, digests,
// suspension, and the revision that the cloud holds.
func (r *Runner) refresh(e *entry, task *messages.Task, reconnected bool) {
	before := e.Record
	// What ended while the link was down may no longer be true.
	if e.confirmed = e.confirmed && !reconnected && sameDigests(task, e.Task); !e.confirmed || task.GetKeep() {
		e.Task = task
		e.nudge.Notify()
	}
	if task.GetRevision() > e.Report.GetRevision() {
		e.Report = proto.CloneOf(e.Report)
		e.Report.Revision = task.GetRevision() + 1
	}
	if task.GetSuspended() && !e.Report.Ended() && e.stop != nil {
		e.stop()
	}
	if before.Report != e.Report || !proto.Equal(before.Task, e.Task) {
		r.unsaved.put(e, before.Task)
	}
}

func sameWork(a, b *messages.Task) bool {
	return a.GetId() == b.GetId() && len(a.GetImages()) == len(b.GetImages())
}

func sameDigests(a, b *messages.Task) bool {
	return slices.EqualFunc(a.GetImages(), b.GetImages(), func(x, y *messages.TaskImage) bool { return x.GetDigest() == y.GetDigest() })
}

func blankReport(task *messages.Task) *messages.Report {
	report := &messages.Report{TaskId: task.GetId()}
	for range task.GetImages() {
		report.Images = append(report.Images, &messages.ImageReport{})
	}
	return report
}
