package runner

import (
	"cmp"
	"slices"

	"google.golang.org/protobuf/proto"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/pkg/messages"
)

// Record is a task with its report.
type Record store.Record

// done reports whether the task has ended, and so needs no credentials.
func (r Record) done() bool { return r.Report.Ended() && !r.Task.GetKeep() }

// pulls reports whether the task brings images. It then watches them for as long as the node has it.
func (r Record) pulls() bool { return !r.Task.GetCheckOnly() }

// suspended reports whether the task may not work. held says whether a policy holds the node back now.
func (r Record) suspended(held bool) bool {
	return r.Task.GetSuspended() && (!r.Task.GetHeld() || !held)
}

// idle reports whether the task can only wait for a slot.
func (r Record) idle(held bool) bool {
	return !r.Task.GetKeep() && !r.Report.Ended() && len(r.runnable(held)) == 0
}

func (r Record) unfinished() (images []int) {
	for i, image := range r.Report.GetImages() {
		if !image.GetPhase().Ended() {
			images = append(images, i)
		}
	}
	return images
}

// runnable are the unfinished images that need no slot, or have one.
func (r Record) runnable(held bool) []int {
	return slices.DeleteFunc(r.unfinished(), func(i int) bool { return r.suspended(held) && !r.Report.GetImages()[i].GetRepair() })
}

// Wanted lists the digests of the images that tasks have yet to finish.
func Wanted(records []store.Record) (digests []string) {
	for _, record := range records {
		for _, i := range Record(record).unfinished() {
			if digest := Record(record).wanted(i); imageref.IsDigest(digest) {
				digests = append(digests, digest)
			}
		}
	}
	return digests
}

// Digests lists those of all the images that tasks have or want.
func Digests(records []store.Record) []string {
	digests := Wanted(records)
	for _, record := range records {
		for _, image := range record.Report.GetImages() {
			digests = append(digests, image.GetDigest())
		}
	}
	return digests
}

func (r Record) image(i int) imagestore.Image {
	named := r.taskImage(i)
	image := imagestore.Image{Reference: named.GetReference(), ShortName: named.GetShortName(), AnyPlatform: r.Task.GetAnyPlatform(), Handlers: named.GetHandlers()}
	if handler := r.Task.GetSandbox().GetAnnotations()[messages.HandlerAnnotation]; handler != "" {
		image.Handlers = append(slices.Clip(image.Handlers), handler)
	}
	return image
}

// always reports whether the registry is to be asked even if the node has an image of that name.
func (r Record) always(image int) bool {
	return r.Task.GetAlwaysPull() && !r.taskImage(image).GetIfNotPresent()
}

// wanted is the digest that an image may be fetched by, if one is known yet: the fleet's, or else
// the one that this node has resolved. What other nodes report counts once this node has found the same.
func (r Record) wanted(image int) string {
	named, report := r.taskImage(image), r.Report.GetImages()[image]
	if named.GetDigest() != "" {
		return named.GetDigest()
	}
	if report.GetResolved() || report.GetDigest() == named.GetReportedDigest() {
		return report.GetDigest()
	}
	return ""
}

// required is the digest that an image must end with, if one is known yet.
func (r Record) required(image int) string {
	named := r.taskImage(image)
	return cmp.Or(imageref.DigestIn(named.GetReference()), fleetDigest(named), r.wanted(image))
}

func fleetDigest(image *messages.TaskImage) string {
	return cmp.Or(image.GetDigest(), image.GetReportedDigest())
}

// overruled reports whether the fleet has settled on other content than the
// image's report is about.
func (r Record) overruled(image int) bool {
	fleet, report := fleetDigest(r.taskImage(image)), r.Report.GetImages()[image]
	return fleet != "" && fleet != report.GetDigest() && (report.GetDigest() != "" || report.GetPhase().Ended())
}

// checkDigests fails unless each digest that the hub has sent for an image, or the store has kept, fits its name.
func (r Record) checkDigests(image int) error {
	named := r.taskImage(image)
	for _, digest := range []string{named.GetDigest(), named.GetProposedDigest(), named.GetReportedDigest(), r.wanted(image)} {
		if digest != "" && !imageref.Fits(named.GetReference(), digest) {
			return fault.New(reason.InvalidImage, "the task has the digest %.80q, which this name cannot stand for", digest).
				Then("recreate the job")
		}
	}
	return nil
}

// editImage replaces the report with one in which an image has changed.
func (r *Record) editImage(image int, edit func(*messages.ImageReport)) {
	report := proto.CloneOf(r.Report.GetImages()[image])
	edit(report)
	if proto.Equal(r.Report.GetImages()[image], report) {
		return
	}
	r.Report = &messages.Report{TaskId: r.Report.GetTaskId(), Revision: r.Report.GetRevision() + 1, Images: slices.Clone(r.Report.GetImages())}
	r.Report.Images[image] = report
}
