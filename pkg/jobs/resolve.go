package jobs

import (
	"slices"
	"time"

	"drayage.dev/drayage/internal/base/imageref"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

const defaultRefreshInterval = 10 * time.Minute

// Lookup is an image whose name the depot is to resolve.
type Lookup struct {
	// Name is its key in Input.Resolved, and Image what to ask the registry for.
	Name   api.ImageName
	Image  string
	Naming Naming
	// Known is the depot's last answer, if any.
	Known string
	// Doubted means that a node has failed to get Known, or that nodes disagree. A new answer would save it, so it is worth a short wait.
	Doubted bool
	// Unlisted means that a node has just reported this full name, and waits to be sent its digest.
	Unlisted bool
	// Guessed means Docker Hub's image for a short name, which nobody has found there yet. A failure says little, since each node may mean another.
	Guessed bool
}

// Lookups lists the images of a delivery that wait for the depot's word, and those whose tags it follows.
func Lookups(in Input) (lookups []Lookup) {
	d, finished := in.Delivery, Finished(in.Delivery)
	work, current := workOf(d), currentSlices(in)
	// Nobody needs a digest while no node has work.
	idle := (finished || (len(current) > 0 && Started(d))) && d.Status.Active+d.Status.Waiting == 0
	if !work.Pulls() || (finished && idle) {
		return nil
	}
	spec := &api.ImageDeliverySliceSpec{Work: work}
	contents := spec.Contents()
	if len(current) > 0 {
		contents = contentsInUse(current)
	}
	contents = slices.DeleteFunc(contents, func(c api.Content) bool {
		return c.Image >= len(work.Images) || (finished && (c.FullName == "" || c.Resolution.Digest != ""))
	})
	// Reading every report is only worth it while a digest can still be doubted.
	var facts map[api.ImageName]*imageFacts
	if !finished && slices.ContainsFunc(contents, func(c api.Content) bool { return c.Resolution.State == "" && hasDigest(c) }) {
		facts = gatherFacts(work.Images, current, in.Nodes)
	}
	for _, content := range contents {
		name, image := content.ImageName, spec.NameOf(content.ImageName)
		tagged, known := imageref.DigestIn(image) == "", fitting(image, content.Resolution.Digest)
		// What nodes report of a tag does not stand in for the depot's answer.
		open := known == "" && (tagged || content.Digest == "") && !idle
		doubted := tagged && facts[name] != nil && facts[name].doubted()
		if open || doubted || (tagged && followsTags(d)) {
			guessed := imageref.IsShort(image) && !hasDigest(content)
			lookups = append(lookups, Lookup{Name: name, Image: image, Naming: NamingOf(spec, name), Known: known, Doubted: doubted, Guessed: guessed})
		}
	}
	for _, name := range unlistedNames(current) {
		if name.Image < len(work.Images) {
			lookups = append(lookups, Lookup{Name: name, Image: name.FullName, Naming: NamingOf(spec, name), Unlisted: true})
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
