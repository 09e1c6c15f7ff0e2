package runner

import (
	"cmp"
	"context"

	"github.com/opencontainers/go-digest"

	"drayage.dev/drayage/edge/internal/imagegc"
	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/pull"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/pkg/messages"
)

// transfer is the pull of one attempt. It turns the pull's progress into the image's report.
type transfer struct {
	worker *worker
	image  int
	place  *place
	gauge  pull.Gauge
	// shown is the progress that the report has.
	shown pull.Progress
	// interrupted means that edgecore was last stopped while it pulled this image.
	interrupted bool
	// uncounted are the bytes that had come by then, and were not in the stored report.
	uncounted int64
}

func (t *transfer) run(ctx context.Context) error {
	bring := t.worker.runner.config.Puller.Pull
	if t.worker.snapshot().Task.GetUpgrade() {
		bring = t.worker.runner.config.Upgrader.Pull
	}
	return fault.Catch(t.worker.log, func() error {
		return t.withLogins(func(request pull.Request) error { return bring(ctx, request, &t.gauge) })
	})
}

// withLogins tries each matching login, as the kubelet does, until one is accepted.
func (t *transfer) withLogins(try func(pull.Request) error) (err error) {
	record := t.worker.snapshot()
	named := record.taskImage(t.image)
	request := pull.Request{
		Request: imagestore.Request{
			Image:   record.image(t.image),
			Sandbox: record.Task.GetSandbox(),
			Labels:  imagegc.Brought(named.GetReference(), record.origin()),
		},
		Task:     record.Task.GetId(),
		InDepot:  named.GetInDepot(),
		Digest:   digest.Digest(record.wanted(t.image)),
		Reported: digest.Digest(named.GetReportedDigest()),
		Always:   record.always(t.image),
		Finished: record.succeeded(),
		Place:    t.place,
	}
	if record.imported() {
		request.Task = ""
	}
	for _, request.Login = range loginsFor(record.Task, named) {
		request.Digest = cmp.Or(request.Digest, t.gauge.Progress().Digest)
		// Some registries hide a repository from a login that may not read it.
		if err = try(request); !fault.IsAny(err, reason.Unauthorized, reason.ImageNotFound, reason.DigestUnavailable) {
			break
		}
	}
	return err
}

// show brings the report up to the pull's progress.
func (t *transfer) show() {
	record, before, now := t.worker.snapshot(), t.shown, t.gauge.Progress()
	report, firstPlan := record.Report.GetImages()[t.image], now.Sized && !before.Sized
	t.shown = now
	if firstPlan && t.interrupted && report.GetBytesTotal() == now.Total {
		t.uncounted = max(now.Before-report.GetBytesDone(), 0)
	}
	gained := now.Received.Plus(-1, before.Received)
	if all := source.CountsOf(report).Plus(1, gained); all.Total() > 0 {
		gained[all.Main()] += t.uncounted
		t.uncounted = 0
	}
	t.worker.runner.config.Policy.Spared(gained, now.Saved-before.Saved)
	t.edit(func(r *messages.ImageReport) {
		source.CountsOf(r).Plus(1, gained).Fill(r)
		r.BytesSavedByDeltas += now.Saved - before.Saved
		showProgress(r, now, t.note(record.Task))
	})
	if firstPlan {
		t.worker.store() // After a kill, what was there at the start must not count as received.
	}
}

func showProgress(r *messages.ImageReport, now pull.Progress, note string) {
	r.PullPath = cmp.Or(now.Path, r.GetPullPath())
	// The digest is kept, so that later attempts go on with the same content even if the tag moves.
	if now.Digest != "" {
		r.Digest, r.Resolved = now.Digest.String(), true
	}
	if now.Sized {
		r.BytesDone, r.BytesTotal = now.Done, now.Total
		notePresent(r)
	}
	switch {
	case now.Waiting != "":
		because(messages.Phase_PHASE_RUNNING, fault.New(reason.Queued, "%s", now.Waiting))(r)
	// A hold stands until bytes move, or each look would cost two reports.
	case !reason.IsHold(r.GetReason()) || now.Done > now.Before:
		inPhase(messages.Phase_PHASE_RUNNING, note)(r)
	}
}

func (t *transfer) edit(edit func(*messages.ImageReport)) {
	t.worker.edit(func(r *Record) { r.editImage(t.image, edit) })
}

func (t *transfer) note(task *messages.Task) string { return redact(t.gauge.Progress().Note(), task) }
