package jobs

import (
	"maps"
	"slices"

	"drayage.dev/drayage/internal/base/imageref"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// A name with no registry means Docker Hub's image, except to Podman, which has aliases and a list of registries to search.
// Such a node reports the full name, and waits. The planner lists that in the node's slice, with a digest of its own,
// and the hub then sends the task with it. The name is the node's word alone, so it gets none of the job's logins.

// maxFullNames bounds a status and a release's record, since each site may have a registry of its own.
const maxFullNames = 100

// nameIn gives the name that a report has for an image. The report may be nil.
func nameIn(r *api.NodeReport, image int) api.ImageName {
	if r == nil {
		return api.ImageName{Image: image}
	}
	return api.ImageName{Image: image, FullName: r.Images[image].FullName}
}

func contentOf(spec *api.ImageDeliverySliceSpec, name api.ImageName) api.Content {
	content, _ := spec.ContentOf(name)
	return content
}

// isOtherName reports whether a full name may stand for one of a job's, in place of Docker Hub's image.
func isOtherName(image api.Image, fullName string) bool {
	own, ownErr := imageref.Parse(string(image))
	other, err := imageref.Parse(fullName)
	return ownErr == nil && err == nil && imageref.IsShort(string(image)) &&
		other.String() == fullName && other != own && other.Tag == own.Tag && other.Digest == own.Digest
}

// withOtherNamesOnly drops from a report the full names that are the job's own, and those that are no answer to it.
func withOtherNamesOnly(r *api.NodeReport, work *api.Work) *api.NodeReport {
	for i, image := range r.Images {
		if image.FullName != "" && (work.Upgrade || !isOtherName(work.Images[i], image.FullName)) {
			r = r.DeepCopy()
			r.Images[i].FullName = ""
		}
	}
	return r
}

// Naming says who has chosen an image's repository, and so how far the depot trusts the name.
type Naming int

// The namings.
const (
	ByJob Naming = iota
	// BySearch is a node's choice of a repository that ends with the job's short name, and ByAlias of any other.
	BySearch
	ByAlias
)

// NamingOf takes a name of one of the spec's images.
func NamingOf(spec *api.ImageDeliverySliceSpec, name api.ImageName) Naming {
	switch name.FullName {
	case "":
		return ByJob
	case imageref.Qualify(string(spec.Work.Images[name.Image]), name.FullName):
		return BySearch
	}
	return ByAlias
}

// namesToList gives, in order, the full names in a slice's reports. It keeps earlier ones that have a digest, within a bound, since a node's retry starts with no name.
func namesToList(slice *api.ImageDeliverySlice) []api.ImageName {
	names := map[api.ImageName]bool{}
	for _, r := range reportsWithFullNames(slice) {
		for i := range r.Images {
			if name := nameIn(r, i); name.FullName != "" {
				names[name] = true
			}
		}
	}
	spec := &slice.Spec
	for _, content := range spec.Contents() {
		if content.FullName != "" && hasDigest(content) && len(names) <= len(spec.Nodes)*len(spec.Work.Images) {
			names[content.ImageName] = true
		}
	}
	return slices.SortedFunc(maps.Keys(names), api.ImageName.Compare)
}

// unlistedNames gives, in order, those that nodes have reported and none of a task's slices lists.
func unlistedNames(all []api.ImageDeliverySlice) (names []api.ImageName) {
	for i := range all {
		names = append(names, namesToList(&all[i])...)
	}
	if len(names) == 0 {
		return nil
	}
	listed := storedContents(all)
	slices.SortFunc(names, api.ImageName.Compare)
	return slices.DeleteFunc(slices.Compact(names), func(name api.ImageName) bool {
		_, found := listed[name]
		return found
	})
}

func reportsWithFullNames(slice *api.ImageDeliverySlice) []*api.NodeReport {
	if !slices.ContainsFunc(slice.Status.Nodes, hasFullName) {
		return nil
	}
	return slices.DeleteFunc(currentReports(slice), func(r *api.NodeReport) bool { return !hasFullName(*r) })
}

func hasFullName(r api.NodeReport) bool {
	return slices.ContainsFunc(r.Images, func(image api.ImageReport) bool { return image.FullName != "" })
}

// FullNames gives, by image, those under which some of a slice's nodes are to have the task. The others are "".
func FullNames(slice *api.ImageDeliverySlice) map[Assignee][]string {
	byNode := map[Assignee][]string{}
	for _, r := range reportsWithFullNames(slice) {
		names := make([]string, len(r.Images))
		for i := range names {
			if content, listed := slice.Spec.ContentOf(nameIn(r, i)); listed {
				names[i] = content.FullName
			}
		}
		byNode[Assignee{r.Name, r.UID}] = names
	}
	return byNode
}

// contentsInUse gives those of the names that a task's nodes have now. One that has reported none has the job's own.
func contentsInUse(all []api.ImageDeliverySlice) (contents []api.Content) {
	members, renamed, inUse := 0, map[int]int{}, map[api.ImageName]bool{}
	for i := range all {
		members += len(all[i].Spec.Nodes)
		for _, names := range FullNames(&all[i]) {
			for image, name := range names {
				if name != "" {
					renamed[image]++
					inUse[api.ImageName{Image: image, FullName: name}] = true
				}
			}
		}
	}
	for name, content := range storedContents(all) {
		if inUse[name] || (name.FullName == "" && renamed[name.Image] < max(members, 1)) {
			contents = append(contents, content)
		}
	}
	slices.SortFunc(contents, func(a, b api.Content) int { return a.Compare(b.ImageName) })
	return contents
}

// storedContents takes each name from the first slice that lists it.
func storedContents(all []api.ImageDeliverySlice) map[api.ImageName]api.Content {
	contents := map[api.ImageName]api.Content{}
	for i := range slices.Backward(all) {
		for _, content := range all[i].Spec.Contents() {
			contents[content.ImageName] = content
		}
	}
	return contents
}

// setOwnContents gives a new spec those of the job's own names.
func setOwnContents(spec *api.ImageDeliverySliceSpec, contents map[api.ImageName]api.Content) {
	for i := range spec.Work.Images {
		own := contents[api.ImageName{Image: i}]
		spec.Digests, spec.Resolutions = append(spec.Digests, own.Digest), append(spec.Resolutions, own.Resolution)
	}
	if slices.Max(spec.Digests) == "" {
		spec.Digests = nil
	}
	if !slices.ContainsFunc(spec.Resolutions, func(r api.Resolution) bool { return r != api.Resolution{} }) {
		spec.Resolutions = nil
	}
}

// hasAny reports whether a node has one of its images under one of some names. The report may be nil.
func hasAny(r *api.NodeReport, names []api.ImageName) bool {
	return slices.ContainsFunc(names, func(name api.ImageName) bool { return nameIn(r, name.Image) == name })
}
