package runner

import (
	"cmp"
	"context"
	"slices"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/pkg/messages"
)

// The runtime says which images a short name may stand for. The node reports the one that it is to try, and goes on
// once its task has that name, since the digest, the depot and the peers are all the hub's to give.

// taskImage gives one of the task's under the name that the node has chosen. While the hub has another, it has no digest and no login.
func (r Record) taskImage(image int) *messages.TaskImage {
	given, chosen := r.Task.GetImages()[image], r.Report.GetImages()[image].GetFullName()
	if chosen == "" || chosen == given.GetReference() {
		return given
	}
	return &messages.TaskImage{Reference: chosen, ShortName: given.GetShortName(), Handlers: given.GetHandlers(), IfNotPresent: given.GetIfNotPresent()}
}

// searches reports whether an image's full name is still the node's to choose. A repair brings back what it has had.
func (r Record) searches(image int) bool {
	task := r.Task
	return task.GetImages()[image].GetShortName() != "" && !task.GetUpgrade() && !task.GetRetire() && !task.GetPrune() && !r.Report.GetImages()[image].GetRepair()
}

// named reports whether the task has the name that the node has chosen for an image.
func (r Record) named(image int) bool {
	task := r.Task.GetImages()[image]
	return !r.searches(image) || task.GetReference() == cmp.Or(r.Report.GetImages()[image].GetFullName(), imageref.Full(task.GetShortName()))
}

// awaitName gives the names that are left to try after the one that the task then has.
func (w *worker) awaitName(ctx context.Context, image int) (rest []string, err error) {
	rest, err = w.chooseName(ctx, image)
	record := w.snapshot()
	if err != nil || record.named(image) {
		return rest, err
	}
	// One answer of the hub's can do for all of the task's images.
	for _, other := range record.unfinished() {
		if record.Report.GetImages()[other].GetFullName() == "" && other != image {
			_, _ = w.chooseName(ctx, other) // Its own turn reports what is wrong.
		}
	}
	short, name := record.Task.GetImages()[image].GetShortName(), record.Report.GetImages()[image].GetFullName()
	waiting := fault.New(reason.Queued, "the runtime takes %s for %s, and the node waits for the hub's digest of that", short, cmp.Or(name, imageref.Full(short)))
	w.change(func(r *Record) { r.editImage(image, because(messages.Phase_PHASE_RUNNING, waiting)) })
	for !w.snapshot().named(image) {
		if !w.entry.nudge.Wait(ctx, idleInterval) {
			return nil, context.Cause(ctx)
		}
	}
	return rest, nil
}

// chooseName keeps to the name in the report, unless the runtime has ruled that out or the image is begun afresh.
func (w *worker) chooseName(ctx context.Context, image int) (rest []string, _ error) {
	record := w.snapshot()
	if !record.searches(image) {
		return nil, nil
	}
	short, report := record.Task.GetImages()[image].GetShortName(), record.Report.GetImages()[image]
	names, err := w.runner.config.Images.FullNames(ctx, short)
	if err != nil {
		return nil, err
	}
	i := slices.Index(names, report.GetFullName())
	if i < 0 || (report.GetPhase() == messages.Phase_PHASE_PENDING && report.GetDigest() == "") {
		i = 0
	}
	name := names[i]
	if len(names) == 1 && name == imageref.Full(short) {
		name = ""
	}
	if len(name) > messages.MaxFullNameBytes {
		return nil, fault.New(reason.InvalidImage, "the runtime takes it for a name of over %d bytes", messages.MaxFullNameBytes).Then("write the name with its registry")
	}
	w.rename(image, name, nil)
	return names[i+1:], nil
}

// rename forgets what was done toward an image of another name. why may be nil.
func (w *worker) rename(image int, name string, why *fault.Error) {
	short := w.snapshot().Task.GetImages()[image].GetShortName()
	w.edit(func(r *Record) {
		r.editImage(image, func(report *messages.ImageReport) {
			if own := imageref.Full(short); cmp.Or(report.GetFullName(), own) != cmp.Or(name, own) {
				report.Reset()
			}
			if report.FullName = name; why != nil {
				because(messages.Phase_PHASE_RUNNING, why)(report)
			}
		})
	})
}

// isElsewhere reports whether the next registry is to be tried after a final failure. One
// that has not answered is passed over only if no other node has found the image there.
func (r Record) isElsewhere(image int, problem *fault.Error) bool {
	named, report := r.taskImage(image), r.Report.GetImages()[image]
	found := func(digest string) bool { return digest != "" && digest != imageref.DigestIn(named.GetReference()) }
	if report.GetBytesTotal() > 0 || found(report.GetDigest()) || found(named.GetDigest()) || found(named.GetProposedDigest()) {
		return false
	}
	// A rollback has a digest for every name, which no node need have found there.
	foundByOthers := named.GetReportedDigest() != "" && r.Task.GetWithdraws() == ""
	return fault.IsAny(problem, reason.ImageNotFound, reason.Unauthorized) ||
		(!foundByOthers && fault.IsAny(problem, reason.RegistryUnreachable, reason.DepotUnavailable, reason.PullFailed))
}
