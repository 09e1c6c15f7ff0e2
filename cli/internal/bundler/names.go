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

// ShortNameOf takes one of a job's images. It is open unless each node takes it for Docker Hub's, as far as anyone knows.
// searching has the nodes that may do otherwise.
func ShortNameOf(image string, nodes []jobs.NodeState, searching map[string]bool) (short ShortName, open bool) {
	short.Name = image
	var searches, renamed, foundOnHub bool
	for _, node := range nodes {
		var report jobs.ImageState
		if i := slices.IndexFunc(node.Images, func(s jobs.ImageState) bool { return s.Image == image }); i >= 0 {
			report = node.Images[i]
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

// CheckShortNames fails unless each has a full name among those that the user has given. It gives notice of the reported ones that stay out.
func CheckShortNames(open []ShortName, given []string, notice func(string)) error {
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
			problems = append(problems, fmt.Errorf("%s names no registry, and only a node's Podman knows which it means%s", short.Name, reported))
		case reported != "":
			notice("the bundle has " + short.Name + " only under the names given" + reported + ", and will need their link or edgecore import")
		}
	}
	if len(problems) == 0 {
		return nil
	}
	return fmt.Errorf("%w; give each image that you mean in full as an argument, and silence the rest with --exclude", errors.Join(problems...))
}

// Beside gives an earlier release's short name in full, if it fits just one of some images' repositories.
func (s ShortName) Beside(images []Wanted) (earlier Wanted, ok bool) {
	for _, image := range images {
		if name, err := imageref.Parse(imageref.Qualify(s.Name, image.Name.String())); err == nil {
			if ok && name != earlier.Name {
				return Wanted{}, false
			}
			earlier, ok = Wanted{Name: name}, true
		}
	}
	return earlier, ok
}

func (s ShortName) isMeantBy(given string) bool {
	full := imageref.Full(given)
	return !imageref.IsShort(given) && (imageref.Qualify(s.Name, given) == full || slices.Contains(s.Reported, full))
}
