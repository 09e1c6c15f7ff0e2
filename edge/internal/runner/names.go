package runner

import (
	"cmp"
	"context"
	"slices"
	"time"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/pkg/messages"
)

// The runtime says which images a short name may stand for. The node reports the one that it is to try, and goes on
// once its task has that name, since the digest, the depot and the peers are all the hub's to give.
// Where the node cannot ask a registry yet, it passes over those that have denied the depot the image.

// lookAheadTime bounds the wait for the other images' digests before a task's first transfer.
const lookAheadTime = time.Minute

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
func (w *worker) awaitName(ctx context.Context, image int) (rest []string, _ error) {
	for {
		rest, usable, err := w.chooseName(ctx, image, true)
		if err != nil {
			return nil, err
		}
		othersNamed := w.lookAhead(ctx, image)
		record, wait := w.snapshot(), time.Until(w.lookAheadUntil)
		connected, _ := w.runner.config.Hub.Contact()
		switch {
		case usable && (othersNamed || connected.IsZero() || wait <= 0):
			return rest, nil
		case usable:
		case connected.IsZero() && w.shouldMakeWay(record, image):
			return nil, errMakeWay
		default:
			short, name := record.Task.GetImages()[image].GetShortName(), record.Report.GetImages()[image].GetFullName()
			waiting := fault.New(reason.Queued, "the runtime may take %s for %s, and the node waits for the hub's digest of that", short, cmp.Or(name, imageref.Full(short)))
			w.change(func(r *Record) { r.editImage(image, because(messages.Phase_PHASE_RUNNING, waiting)) })
			// A hub that has missed one probe sends nothing to say that it is back.
			if wait = idleInterval; record.named(image) && !connected.IsZero() {
				wait = maxBackoff
			}
		}
		if !w.entry.nudge.Wait(ctx, wait) {
			return nil, context.Cause(ctx)
		}
	}
}

// lookAhead asks the hub for the digests of the task's other images, since the link may be gone when a stick has them.
// It reports whether the hub has answered.
func (w *worker) lookAhead(ctx context.Context, current int) (answered bool) {
	answered = true
	for _, image := range w.snapshot().unfinished() {
		record := w.snapshot()
		if image == current || record.Report.GetImages()[image].GetSearched() {
			continue
		}
		if !w.looked[image] || record.deniedToDepot(image) {
			_, _, _ = w.chooseName(ctx, image, false) // Its own turn reports what is wrong.
		}
		answered = answered && w.snapshot().named(image)
	}
	return answered
}

// chooseName takes an image one step through its search, and reports whether the node may bring it under the name that it then has.
// due means that it is the image's turn.
func (w *worker) chooseName(ctx context.Context, image int, due bool) (rest []string, usable bool, _ error) {
	record := w.snapshot()
	if !record.searches(image) {
		return nil, true, nil
	}
	short, report := record.Task.GetImages()[image].GetShortName(), record.Report.GetImages()[image]
	names, err := w.runner.config.Images.FullNames(ctx, short)
	if err != nil {
		return nil, false, err
	}
	w.looked[image] = true
	i, searched, usable := max(slices.Index(names, report.GetFullName()), 0), report.GetSearched(), true
	switch {
	case len(names) == 1:
	case !due || w.runner.held():
		denied := names[i] == record.taskImage(image).GetReference() && record.deniedToDepot(image)
		if denied && i+1 < len(names) && !w.runner.config.Images.HasOwnAccess(ctx, names[i]) {
			i, searched = i+1, false
		}
	case searched:
	// A registry may answer the node otherwise than the depot. Each step of its own search needs the hub.
	case i == 0 || w.runner.config.Hub.Probe(ctx):
		i, searched = 0, true
	default:
		usable = w.isLocal(record, image)
	}
	name := names[i]
	if len(names) == 1 && name == imageref.Full(short) {
		name = ""
	}
	if len(name) > messages.MaxFullNameBytes {
		return nil, false, fault.New(reason.InvalidImage, "the runtime takes it for a name of over %d bytes", messages.MaxFullNameBytes).Then("write the name with its registry")
	}
	w.rename(image, name, searched, nil)
	return names[i+1:], usable && w.snapshot().named(image), nil
}

// rename forgets what was done toward an image of another name. why may be nil.
func (w *worker) rename(image int, name string, searched bool, why *fault.Error) {
	own := imageref.Full(w.snapshot().Task.GetImages()[image].GetShortName())
	w.edit(func(r *Record) {
		r.editImage(image, func(report *messages.ImageReport) {
			if cmp.Or(report.GetFullName(), own) != cmp.Or(name, own) {
				report.Reset()
				w.early.tried = slices.DeleteFunc(w.early.tried, func(i int) bool { return i == image })
			}
			if report.FullName, report.Searched = name, searched; why != nil {
				because(messages.Phase_PHASE_RUNNING, why)(report)
			}
		})
	})
}

// isElsewhere reports whether the next registry is to be tried after a final failure.
func (r Record) isElsewhere(image int, problem *fault.Error) bool {
	denied := fault.IsAny(problem, reason.ImageNotFound, reason.Unauthorized)
	return (denied || fault.IsAny(problem, reason.RegistryUnreachable, reason.DepotUnavailable, reason.PullFailed)) && r.mayPassOver(image, denied)
}

func (r Record) deniedToDepot(image int) bool {
	return r.taskImage(image).GetAbsent() && r.mayPassOver(image, false)
}

// mayPassOver is false for a registry that is known to have the image. Other nodes' word counts unless it has denied this node the image.
func (r Record) mayPassOver(image int, denied bool) bool {
	named, report := r.taskImage(image), r.Report.GetImages()[image]
	found := func(digest string) bool { return digest != "" && digest != imageref.DigestIn(named.GetReference()) }
	if report.GetBytesTotal() > 0 || found(report.GetDigest()) || found(named.GetDigest()) || found(named.GetProposedDigest()) {
		return false
	}
	// A rollback has a digest for every name, which no node need have found there.
	return denied || named.GetReportedDigest() == "" || r.Task.GetWithdraws() != ""
}
