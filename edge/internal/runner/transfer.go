package runner

import (
	"context"
	"sync"
	"sync/atomic"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/pkg/messages"
)

// Pull asks for one image.
type Pull struct {
	Reference string
	// Digest, if set, is the content that Reference must end up naming.
	Digest string
	// Login is nil for an anonymous pull.
	Login *messages.Credential
	// Sandbox is nil unless the job has one.
	Sandbox *messages.Sandbox
	// Reclaim marks the image as removable, if this pull is what brings it.
	Reclaim bool
	Observer
}

// Observer hears how a pull goes. A plain pull knows neither digest nor size.
type Observer interface {
	// Resolved gives the digest that is being fetched.
	Resolved(digest string)
	// Sized gives the size of the layers, and a way to ask how much is there.
	Sized(total int64, done func() int64)
	// Writing says that the pull takes space from now on.
	Writing()
	// Received counts layer bytes that this pull has stored.
	Received(bytes int64, fromPeer bool)
	// Note says why the pull takes another way than it should, such as a plain one on a node that can stage.
	Note(why string)
}

// transfer is the pull of one attempt, and its Observer.
type transfer struct {
	worker *worker
	image  int
	// These are the bytes that the report does not have yet.
	fromRegistry, fromPeers atomic.Int64
	writing                 atomic.Bool

	mu      sync.Mutex
	done    func() int64 // nil until the image is sized.
	atStart int64
	noted   string
}

// run tries each matching login, as the kubelet does, until one is accepted.
func (t *transfer) run(ctx context.Context) (err error) {
	record := t.worker.snapshot()
	for _, login := range loginsFor(record.Task, t.image) {
		err = t.worker.Runtime.Pull(ctx, Pull{
			Reference: record.Task.GetImages()[t.image].GetReference(), Digest: record.wanted(t.image), Login: login,
			Sandbox: record.Task.GetSandbox(), Reclaim: record.Task.GetReclaim(), Observer: t,
		})
		// Some registries hide a repository from a login that may not read it.
		if !fault.Is(err, reason.Unauthorized) && !fault.Is(err, reason.ImageNotFound) && !fault.Is(err, reason.DigestUnavailable) {
			break
		}
	}
	return err
}

// Resolved keeps the digest, so that later attempts go on with the same
// content even if the tag moves.
func (t *transfer) Resolved(digest string) {
	t.edit(func(r *messages.ImageReport) { r.Digest, r.Resolved = digest, true })
}

func (t *transfer) Sized(total int64, done func() int64) {
	now := done()
	t.mu.Lock()
	t.done, t.atStart = done, now
	t.mu.Unlock()
	t.edit(func(r *messages.ImageReport) { r.BytesDone, r.BytesTotal = now, total })
}

func (t *transfer) Writing() { t.writing.Store(true) }

func (t *transfer) Received(bytes int64, fromPeer bool) {
	if fromPeer {
		t.fromPeers.Add(bytes)
	} else {
		t.fromRegistry.Add(bytes)
	}
}

func (t *transfer) Note(why string) {
	t.mu.Lock()
	t.noted = why
	t.mu.Unlock()
	t.edit(plainly(messages.Phase_PHASE_RUNNING, t.note()))
}

func (t *transfer) edit(edit func(*messages.ImageReport)) {
	t.worker.jot(func(r *Record) { r.editImage(t.image, edit) })
}

func (t *transfer) note() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	return redact(t.noted, t.worker.snapshot().Task)
}

// bytes gives how much of the image is there, and how much was at the start.
func (t *transfer) bytes() (now, atStart int64, sized bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done == nil {
		return 0, 0, false
	}
	return t.done(), t.atStart, true
}

func (t *transfer) gained() bool {
	now, atStart, _ := t.bytes()
	return now > atStart
}
