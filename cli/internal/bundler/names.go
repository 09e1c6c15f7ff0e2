package bundler

import (
	"errors"
	"fmt"
	"slices"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/text"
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

// ShortNameOf takes one of a job's images with its index. It is open unless each node takes it for Docker Hub's, as far as anyone knows.
// searching has the nodes that may do otherwise.
func ShortNameOf(image string, index int, nodes []jobs.NodeState, searching map[string]bool) (short ShortName, open bool) {
	short.Name = image
	var searches, renamed, foundOnHub bool
	for _, node := range nodes {
		var report jobs.ImageState
		if index < len(node.Images) {
			report = node.Images[index]
		}
		searches, renamed = searches || searching[node.Name], renamed || report.FullName != ""
		switch {
		case report.FullName != "":
			short.Reported = append(short.Reported, report.FullName)
		case !searching[node.Name] || report.Digest != "":
			short.Reported, foundOnHub = append(short.Reported, imageref.Full(image)), foundOnHub || searching[node.Name]
		}
	}
	slices.Sort(short.Reported)
	short.Reported = slices.Compact(short.Reported)
	return short, imageref.IsShort(image) && (renamed || (searches && !foundOnHub))
}

// CheckShortNames fails unless each has a full name among those that the user has given.
func CheckShortNames(open []ShortName, given []string) error {
	var problems []error
	for _, short := range open {
		if slices.ContainsFunc(given, short.isMeantBy) {
			continue
		}
		cause := fmt.Sprintf("%s names no registry, and only a node's Podman knows which it means", short.Name)
		if len(short.Reported) > 0 {
			cause += "; the job's nodes have " + text.Some(short.Reported, maxNamesShown)
		}
		problems = append(problems, errors.New(cause))
	}
	if len(problems) == 0 {
		return nil
	}
	return fmt.Errorf("%w; give each image that you mean in full as an argument, and silence the rest with --exclude", errors.Join(problems...))
}

func (s ShortName) isMeantBy(given string) bool {
	full := imageref.Full(given)
	return !imageref.IsShort(given) && (imageref.Qualify(s.Name, given) == full || slices.Contains(s.Reported, full))
}
