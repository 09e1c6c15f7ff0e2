package jobs

import (
	"cmp"
	"slices"
	"time"

	"drayage.dev/drayage/internal/base/imageref"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

const defaultRefreshInterval = 10 * time.Minute

// Lookup is an image whose name the depot is to resolve.
type Lookup struct {
	// Name is its key in Input.Resolved, and Image what to ask the registry for.
	Name  api.ImageName
	Image string
	// Known is the depot's last answer, if any.
	Known string
	// Doubted means that a node has failed to get Known, or that nodes disagree. A new answer would save it, so it is worth a short wait.
	Doubted bool
	// Unlisted means that a node has just reported this full name, and waits to be sent its digest.
	Unlisted bool
}

// Lookups lists the images of a delivery that wait for the depot's word, and those whose tags it follows.
func Lookups(in Input) (lookups []Lookup) {
	d := in.Delivery
	work, current := workOf(d), currentSlices(in)
	spec := &api.ImageDeliverySliceSpec{Work: work}
	contents := spec.Contents()
	if len(current) > 0 {
		contents = slices.DeleteFunc(contentsInUse(current), func(c api.Content) bool { return c.Image >= len(work.Images) })
	}
	// Reading every report is only worth it while a digest can still be doubted.
	var facts map[api.ImageName]*imageFacts
	if slices.ContainsFunc(contents, func(c api.Content) bool {
		return c.Resolution.State == "" && cmp.Or(c.Resolution.Digest, c.Digest) != ""
	}) {
		facts = gatherFacts(work.Images, current, in.Nodes)
	}
	// Nobody needs a digest while no node has work.
	idle := len(current) > 0 && Started(d) && d.Status.Active+d.Status.Waiting == 0
	for _, content := range contents {
		image := spec.NameOf(content.ImageName)
		tagged, known := imageref.DigestIn(image) == "", fitting(image, content.Resolution.Digest)
		// What nodes report of a tag does not stand in for the depot's answer.
		open := known == "" && (tagged || content.Digest == "") && !idle
		doubted := tagged && facts[content.ImageName] != nil && facts[content.ImageName].doubted()
		if work.Pulls() && (open || doubted || (tagged && followsTags(d))) && InDepotsReach(spec, content.ImageName) {
			lookups = append(lookups, Lookup{Name: content.ImageName, Image: image, Known: known, Doubted: doubted})
		}
	}
	for _, name := range unlistedNames(current) {
		if work.Pulls() && name.Image < len(work.Images) && InDepotsReach(spec, name) {
			lookups = append(lookups, Lookup{Name: name, Image: name.FullName, Unlisted: true})
		}
	}
	return lookups
}

// RefreshInterval is how often the depot looks at a delivery's tags again, or 0 if it does not follow them.
func RefreshInterval(d *api.ImageDelivery) time.Duration {
	switch {
	case !d.Spec.Keep || d.Spec.ImagePullPolicy != api.PullAlways:
		return 0
	case d.Spec.RefreshInterval != nil:
		return d.Spec.RefreshInterval.Duration
	}
	return defaultRefreshInterval
}
