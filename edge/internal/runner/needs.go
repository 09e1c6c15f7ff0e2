package runner

import (
	"cmp"
	"context"
	"slices"

	"github.com/opencontainers/go-digest"

	"drayage.dev/drayage/edge/internal/imagegc"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

func (r Record) origin() imagegc.Origin {
	o := imagegc.Origin{
		Delivery: r.Task.GetDelivery(), Series: r.Task.GetSeries(), Key: r.Task.GetRelease(), Reclaim: r.Task.GetReclaim(),
	}
	if o.Series == "" && r.Task.GetKeep() {
		o.Series = imagegc.OwnSeries + o.Delivery
	}
	return o
}

// succeeded names the images that have.
func (r Record) succeeded() (references []string) {
	for i, image := range r.Report.GetImages() {
		if image.GetPhase() == messages.Phase_PHASE_SUCCEEDED {
			references = append(references, r.taskImage(i).GetReference())
		}
	}
	return references
}

func (r Record) whole() bool { return len(r.succeeded()) == len(r.Task.GetImages()) }

// Needs gives what the tasks ask of the node's images now.
func (r *Runner) Needs() (n imagegc.Needs) {
	since, _ := r.config.Hub.Contact()
	r.mu.Lock()
	defer r.mu.Unlock()
	n.Known = r.told && !since.IsZero()
	for _, e := range r.entries {
		if e.Task.GetPrune() || e.Task.GetRetire() {
			continue
		}
		// A task that has ended wants only the images that it holds.
		open := e.Task.GetStage() == messages.Task_STAGE_OPEN
		unfinished := open && !e.whole() && e.pulls()
		for i, report := range e.Report.GetImages() {
			if !open && !e.holds(i) {
				continue
			}
			image := e.taskImage(i)
			if e.searches(i) && report.GetPhase() == messages.Phase_PHASE_PENDING {
				n.ShortNames = append(n.ShortNames, image.GetShortName())
			}
			n.Images = append(n.Images, image.GetReference())
			if unfinished {
				n.UnfinishedImages = append(n.UnfinishedImages, image.GetReference())
				// The node may have the content that the tag is to go back to.
				if name, err := imageref.Parse(image.GetReference()); err == nil {
					n.Images = append(n.Images, name.At(digest.Digest(cmp.Or(fleetDigest(image), image.GetProposedDigest()))).String())
				}
			}
		}
		if series := e.origin().Series; series != "" && open {
			n.Series = append(n.Series, series)
			if unfinished {
				n.UnfinishedSeries = append(n.UnfinishedSeries, series)
			}
		}
	}
	return n
}

// isRelease is false for a task that has ended and holds nothing, since a newer release or a retirement may have taken its place.
func (r Record) isRelease() bool {
	live := r.Task.GetStage() == messages.Task_STAGE_OPEN || r.Task.GetHoldSeconds() > 0
	return live && r.whole() && r.origin().Series != "" && r.pulls()
}

// noteRelease tells of a whole release: once after each start, and again when its key has changed or an image has come.
func (w *worker) noteRelease(ctx context.Context, record Record) bool {
	task, origin := record.Task, record.origin()
	if !record.isRelease() || (w.entry.noted != nil && *w.entry.noted == origin.Key) {
		return true
	}
	release := imagegc.Release{
		Series: origin.Series, Key: origin.Key, Images: record.succeeded(), KeepPrevious: task.KeepPrevious,
		Withdraws: task.GetWithdraws(), Standing: task.GetKeep() || w.entry.settled,
	}
	if err := w.runner.config.Images.Completed(ctx, release); err != nil {
		w.log.Warn("cannot note a release yet", "error", err)
		wake.Sleep(ctx, runtimePoll)
		return false
	}
	w.entry.noted = &origin.Key
	w.runner.endImports(release.Images)
	w.runner.config.Settled()
	return true
}

// endImports ends the holds that edgecore import has on a release's images, which the release's own rules now keep.
func (r *Runner) endImports(references []string) {
	defer r.repin.Notify()
	defer r.wake.Notify()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.drop(func(e *entry) bool {
		return e.imported() && slices.Contains(references, e.taskImage(0).GetReference())
	})
}
