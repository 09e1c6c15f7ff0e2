package jobs

import (
	"cmp"
	"fmt"
	"slices"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// Binding is what nodes are told of one image's content. At most one of its digests is set.
type Binding struct {
	// Fixed is the fleet's digest, which the depot or the name itself gives. It may come from any source.
	Fixed string
	// Proposed is the depot's, while no node has had to pull.
	Proposed string
	// Reported is the fleet's where only nodes have given it. A node must get the same from its own registry.
	Reported string
	// InDepot means that the depot has read the manifest, and Absent that the registry has denied it the image.
	InDepot, Absent bool
}

// BindingOf passes over any stored digest that the image's name cannot stand for.
func BindingOf(spec *api.ImageDeliverySliceSpec, image api.ImageName) Binding {
	return bindingOf(spec.NameOf(image), contentOf(spec, image))
}

func bindingOf(name string, content api.Content) Binding {
	b := Binding{Absent: content.Resolution.Absent}
	switch fixed, resolved := fitting(name, content.Digest), fitting(name, content.Resolution.Digest); fixed {
	case "":
		b.Proposed, b.InDepot = resolved, resolved != ""
	case resolved, imageref.DigestIn(name):
		b.Fixed, b.InDepot = fixed, resolved != ""
	default:
		b.Reported = fixed
	}
	return b
}

func (b Binding) digest() string { return cmp.Or(b.Fixed, b.Proposed, b.Reported) }

func fitting(name, digest string) string {
	if digest == "" || !imageref.Fits(name, digest) {
		return ""
	}
	return digest
}

// fixDigests gives the digest that each name has for the whole fleet, and the depot's resolution of it.
func fixDigests(images []api.Image, existing []api.ImageDeliverySlice, in Input) map[api.ImageName]api.Content {
	contents, restored := map[api.ImageName]api.Content{}, restoredDigests(in.Delivery)
	var settled map[api.ImageName]api.Content
	if Finished(in.Delivery) {
		settled = storedContents(existing)
	}
	for name, facts := range gatherFacts(images, existing, in.Nodes) {
		content, earlier := api.Content{ImageName: name}, cmp.Or(restored[name.FullName], restored[facts.name])
		if earlier != "" {
			content.Digest, content.Resolution = earlier, facts.restore(earlier, in.Resolved[name])
		} else {
			content.Digest, content.Resolution = facts.settle(fitting(facts.name, in.Resolved[name]), in.Delivery)
		}
		if len(settled) > 0 && (name.FullName == "" || earlier == "") {
			content = keepSettled(content, settled)
		}
		denied := facts.resolution.Absent || (in.Denied[name] && imageref.IsShort(facts.name))
		content.Resolution.Absent = denied && content.Resolution.Digest == ""
		contents[name] = content
	}
	return contents
}

// keepSettled keeps a late node from changing what the others must have. Only a full name can
// still get a digest, and only the depot's. That is merely proposed if nodes may have used the name.
func keepSettled(content api.Content, settled map[api.ImageName]api.Content) api.Content {
	switch before, listed := settled[content.ImageName]; {
	case content.FullName == "" || hasDigest(before):
		return before
	case content.Resolution.Digest == "":
		return api.Content{ImageName: content.ImageName}
	case listed:
		content.Digest = ""
	}
	return content
}

func hasDigest(c api.Content) bool { return c.Digest != "" || c.Resolution.Digest != "" }

// imageFacts is what a task's slices say of one image under one name. Slices with an older resolution do not count.
type imageFacts struct {
	// name is the job's own, which has the same tag or digest as any other.
	name       string
	resolution api.Resolution
	fixed      string
	// pulling means that some node has had to pull.
	pulling bool
	// nodesDigest is the first that a node has had from its registry.
	nodesDigest string
	// refused means that a node has ended without getting the manifest.
	refused bool
	// disputed means that a node's registry has other content than fixed, for which the depot
	// has not vouched. majority is then what most sites' registries have, if they agree.
	disputed bool
	majority string
}

func gatherFacts(images []api.Image, all []api.ImageDeliverySlice, nodes map[string]Node) map[api.ImageName]*imageFacts {
	byName := map[api.ImageName]*imageFacts{}
	factsOf := func(name api.ImageName) *imageFacts {
		if byName[name] == nil {
			byName[name] = &imageFacts{name: string(images[name.Image])}
		}
		return byName[name]
	}
	for i := range images {
		factsOf(api.ImageName{Image: i})
	}
	all = slices.DeleteFunc(slices.SortedFunc(slices.Values(all), compareSlices), func(s api.ImageDeliverySlice) bool { return len(s.Spec.Work.Images) != len(images) })
	for _, slice := range all {
		for _, content := range slice.Spec.Contents() {
			if facts := factsOf(content.ImageName); content.Resolution.Revision > facts.resolution.Revision {
				facts.resolution = content.Resolution
				facts.resolution.Digest = fitting(facts.name, content.Resolution.Digest)
			}
		}
	}
	for _, slice := range all {
		spec := &slice.Spec
		for _, content := range spec.Contents() {
			if facts := byName[content.ImageName]; content.Resolution.Revision == facts.resolution.Revision {
				facts.fixed = cmp.Or(facts.fixed, fitting(facts.name, content.Digest))
				facts.resolution.State = cmp.Or(facts.resolution.State, content.Resolution.State)
				facts.resolution.Absent = facts.resolution.Absent || content.Resolution.Absent
			}
		}
		for _, r := range currentReports(&slice) {
			for i := range images {
				name := nameIn(r, i)
				if facts := factsOf(name); contentOf(spec, name).Resolution.Revision == facts.resolution.Revision {
					facts.addReport(spec, r, i, nodes[r.Name])
				}
			}
		}
	}
	for name, facts := range byName {
		if facts.disputed {
			facts.majority = fitting(facts.name, majorityOfSites(all, name, nodes))
		}
	}
	return byName
}

func (f *imageFacts) addReport(spec *api.ImageDeliverySliceSpec, r *api.NodeReport, image int, node Node) {
	report := &r.Images[image]
	fromNodes := f.fixed != "" && f.resolution.Digest == "" && imageref.DigestIn(f.name) == ""
	f.refused = f.refused || (neverGotManifest(report) && ended(r, spec))
	if answer := registryAnswer(report); fromNodes && answer != "" && answer != f.fixed {
		f.disputed = true
	}
	f.pulling = f.pulling || report.Resolved
	switch {
	case !report.Resolved:
	case f.resolution.Digest != "" && report.Digest == f.resolution.Digest:
		f.resolution.State = api.ResolutionPulled
	case f.nodesDigest == "" && !node.HubOnly: // A node that is kept to the hub has asked no registry.
		f.nodesDigest = fitting(f.name, report.Digest)
	}
}

func neverGotManifest(image *api.ImageReport) bool {
	return image.Phase == api.PhaseFailed && image.BytesTotal == 0 && slices.Contains([]string{
		reason.DigestUnavailable, reason.ImageNotFound, reason.RegistryUnreachable, reason.Unauthorized,
		reason.PlatformMismatch, reason.InvalidImage, reason.PullFailed,
	}, image.Reason)
}

// currentReports leaves out those of earlier rounds and devices.
func currentReports(slice *api.ImageDeliverySlice) (reports []*api.NodeReport) {
	stored := reportsOf(slice)
	for i := range slice.Spec.Nodes {
		if r := stored[keyOf(&slice.Spec, &slice.Spec.Nodes[i])]; r != nil {
			reports = append(reports, r)
		}
	}
	return reports
}

// doubted means that the depot should look at the tag again. Its digest may have left the
// registry, or been replaced by a working image. Or it has had no answer, and nodes disagree.
func (f *imageFacts) doubted() bool {
	return f.disputed || (f.resolution.Digest != "" && f.resolution.State == "" && f.refused)
}

// settle takes in the depot's latest answer, which may be empty.
//
// With IfNotPresent, no digest is fixed until a node has to pull, so a fleet that
// has the tag is left alone. It is then the depot's, or without one that node's.
func (f *imageFacts) settle(answer string, d *api.ImageDelivery) (fixed string, _ api.Resolution) {
	r, fixed := f.resolution, f.fixed
	first := r.Digest == "" && (fixed == "" || fixed == answer)
	switch {
	case answer != "" && answer != r.Digest && (first || f.doubted() || followsTags(d)):
		r = api.Resolution{Digest: answer, Revision: r.Revision + 1}
	case f.majority != "" && f.majority != fixed:
		return f.majority, api.Resolution{Revision: r.Revision + 1}
	}
	if fixed != "" || f.pulling || d.Spec.PullsAlways(api.Image(f.name)) {
		return cmp.Or(r.Digest, fixed, f.nodesDigest), r
	}
	return "", r
}

// restore gives the resolution of a digest that a rollback asks for. Until the depot's answer is that digest,
// it counts as reported: a node that has it under the name succeeds, and any other asks its own registry.
func (f *imageFacts) restore(digest, answer string) api.Resolution {
	if answer == digest && f.resolution.Digest != digest {
		return api.Resolution{Digest: digest, Revision: f.resolution.Revision + 1}
	}
	return f.resolution
}

func followsTags(d *api.ImageDelivery) bool { return RefreshInterval(d) > 0 }

// restartForNewDigests gives a new task to the members that have failed with a digest that is no longer
// the fleet's, or that the depot has confirmed since. Unless a followed tag has moved, a replaced digest
// could not be had, so those that have yet to fail with it get one too.
func restartForNewDigests(slice *api.ImageDeliverySlice, before *api.ImageDeliverySliceSpec, followed bool) {
	spec := &slice.Spec
	var replaced, confirmed []api.ImageName
	for _, content := range spec.Contents() {
		if content.Image >= len(before.Work.Images) {
			continue
		}
		switch was, is := BindingOf(before, content.ImageName), BindingOf(spec, content.ImageName); {
		case was.digest() != "" && was.digest() != is.digest():
			replaced = append(replaced, content.ImageName)
		case was.Reported != "" && is.Fixed != "":
			confirmed = append(confirmed, content.ImageName)
		}
	}
	if len(replaced)+len(confirmed) == 0 {
		return
	}
	reports := reportsOf(slice)
	for i := range spec.Nodes {
		m := &spec.Nodes[i]
		r := reports[keyOf(spec, m)]
		switch phase := stateOf(*m, r, before).Phase; {
		case m.Admission == api.Abandoned, phase == api.PhaseSucceeded:
		case phase == api.PhaseFailed && (hasAny(r, replaced) || hasAny(r, confirmed)):
			requeue(m, r)
		case hasAny(r, replaced) && !followed:
			m.Round++
		}
	}
}

// effectiveReport is an image's report as it counts. A success with other content than the
// fleet's is none: the node has that image still to do, or has failed if nothing can change that.
func effectiveReport(r *api.NodeReport, image int, spec *api.ImageDeliverySliceSpec) api.ImageReport {
	report := r.Images[image]
	if report.Phase != api.PhaseSucceeded {
		return report
	}
	content := contentOf(spec, nameIn(r, image))
	fixed := content.Digest
	switch named := imageref.DigestIn(string(spec.Work.Images[image])); {
	case named != "" && report.Digest != "" && report.Digest != named:
		return otherContent(report, named)
	case named != "" || fixed == "" || fixed == report.Digest:
		return report
	case fixed != content.Resolution.Digest && r.Task != spec.Task: // It has been asked again.
		return otherContent(report, fixed)
	}
	return api.ImageReport{Phase: api.PhasePending, FullName: report.FullName}
}

func otherContent(report api.ImageReport, wanted string) api.ImageReport {
	report.Phase, report.Reason, report.NextStep = api.PhaseFailed, reason.DigestUnavailable, reason.NextStep(reason.DigestUnavailable)
	report.Message = fmt.Sprintf("the node has %s under this name, and the job delivers %s; %s",
		cmp.Or(report.Digest, "an unknown digest"), wanted, report.NextStep)
	return report
}

// reopen takes the slot from each member whose finished work the new digests
// undo, since that slot may have gone to another node.
func reopen(slice *api.ImageDeliverySlice, before *api.ImageDeliverySliceSpec) {
	if slices.Equal(before.Digests, slice.Spec.Digests) && slices.Equal(before.FullNames, slice.Spec.FullNames) {
		return
	}
	reports := reportsOf(slice)
	for i := range slice.Spec.Nodes {
		m := &slice.Spec.Nodes[i]
		if r := reports[keyOf(&slice.Spec, m)]; m.Admission == api.Admitted && ended(r, before) && !ended(r, &slice.Spec) {
			m.Admission = api.Suspended
		}
	}
}

// resolvedImages shows the depot's digest before it is fixed, unless a node has succeeded with another.
func resolvedImages(planned []api.ImageDeliverySlice, states []NodeState) (images []api.ResolvedImage) {
	if len(planned) == 0 {
		return nil
	}
	spec, fullNames := &planned[0].Spec, 0
	for _, content := range contentsInUse(planned) {
		if content.FullName != "" {
			if fullNames++; fullNames > maxFullNames {
				continue
			}
		}
		name, i := spec.NameOf(content.ImageName), content.Image
		digest := bindingOf(name, content).digest()
		if digest != "" && !slices.ContainsFunc(states, func(node NodeState) bool {
			return i < len(node.Images) && node.Images[i].FullName == content.FullName && node.Images[i].Phase == api.PhaseSucceeded && node.Images[i].Digest != digest
		}) {
			images = append(images, api.ResolvedImage{Image: name, Digest: digest})
		}
	}
	return images
}

// withLateNames adds to a verdict's images the full names that have come since.
func withLateNames(images []api.ResolvedImage, planned []api.ImageDeliverySlice, states []NodeState) []api.ResolvedImage {
	if !slices.ContainsFunc(planned, func(s api.ImageDeliverySlice) bool { return len(s.Spec.FullNames) > 0 }) {
		return images
	}
	own := planned[0].Spec.Work.Images
	for _, image := range resolvedImages(planned, states) {
		known := slices.Contains(own, api.Image(image.Image)) || slices.ContainsFunc(images, func(r api.ResolvedImage) bool { return r.Image == image.Image })
		if !known && len(images) < len(own)+maxFullNames {
			images = append(images, image)
		}
	}
	return images
}
