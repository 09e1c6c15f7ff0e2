package bundler

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/base/text"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

const maxNamesShown = 10

// ShortName is one that Podman may take for another image than Docker Hub's. Only the user may say which goes
// into a bundle: an import trusts its names, and Podman would start whichever image ends with the short one.
type ShortName struct {
	Name string
	// Reported are the full names that a job's nodes have for it.
	Reported []string
}

// OpenShortNames gives those of a job's images that some node does not take for Docker Hub's, or may not.
// searches reports whether a node's runtime may choose.
func OpenShortNames(images []api.Image, nodes []jobs.NodeState, searches func(node string) bool) map[string]ShortName {
	reported, decided, searching := map[string][]string{}, map[string]int{}, 0
	for _, node := range nodes {
		if searches(node.Name) {
			searching++
		}
		// A node names all its images before a policy holds it back.
		held := slices.ContainsFunc(node.Images, func(s jobs.ImageState) bool { return reason.IsHold(s.Reason) })
		for _, s := range node.Images {
			if s.FullName == "" && s.Digest == "" && s.Phase != api.PhaseSucceeded && (!held || s.Phase.Ended()) {
				continue
			}
			if searches(node.Name) {
				decided[s.Image]++
			}
			if !slices.Contains(reported[s.Image], s.FullName) {
				reported[s.Image] = append(reported[s.Image], s.FullName)
			}
		}
	}
	open := map[string]ShortName{}
	for _, image := range images {
		short, renamed := ShortName{Name: string(image)}, false
		for _, name := range reported[short.Name] {
			short.Reported, renamed = append(short.Reported, cmp.Or(name, imageref.Full(image))), renamed || name != ""
		}
		if slices.Sort(short.Reported); imageref.IsShort(short.Name) && (renamed || decided[short.Name] < searching) {
			open[short.Name] = short
		}
	}
	return open
}

// CheckShortNames fails unless each has a full name among those that the user has given. where says how to give one.
// It gives notice of the reported ones that stay out.
func CheckShortNames(open []ShortName, given []string, where string, notice func(string)) error {
	var problems []error
	for _, short := range open {
		others := slices.DeleteFunc(slices.Clone(short.Reported), func(name string) bool {
			return slices.ContainsFunc(given, func(arg string) bool { return imageref.Full(arg) == name && short.isMeantBy(arg) })
		})
		var reported string
		if len(others) > 0 {
			reported = "; some of the job's nodes look for it as " + text.Some(others, maxNamesShown)
		}
		switch {
		case !slices.ContainsFunc(given, short.isMeantBy):
			problems = append(problems, fmt.Errorf("%s names no registry, and a node with Podman may not take it for Docker Hub's%s", short.Name, reported))
		case reported != "":
			notice("the bundle has " + short.Name + " only under the names given" + reported + ", and will need their link or edgecore import")
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return fmt.Errorf("%w; give each image that you mean in full %s, and silence the rest with --exclude", errors.Join(problems...), where)
}

func (s ShortName) isMeantBy(given string) bool {
	full := imageref.Full(given)
	return !imageref.IsShort(given) && (imageref.Qualify(s.Name, given) == full || slices.Contains(s.Reported, full))
}
