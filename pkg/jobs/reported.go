package jobs

import (
	"slices"

	"drayage.dev/drayage/internal/base/reason"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// Where the depot has no answer for a tag, the fleet's digest is the first that a node reports.
// No node takes content on that word: each asks its own registry, and fails if the answer differs.
// So that the first node cannot fail all the others, the answer of most sites replaces its own.

// registryAnswer is what a node says that its registry has for an image, if it has asked.
func registryAnswer(image *api.ImageReport) string {
	if image.Resolved || image.Reason == reason.DigestUnavailable {
		return image.Digest
	}
	return ""
}

// majorityOfSites gives the digest that most nodes report at most of a task's sites, or "".
// Nodes that have not answered count against every digest, so a new round cannot swing it back.
func majorityOfSites(all []api.ImageDeliverySlice, name api.ImageName, nodes map[string]Node) string {
	bySite := map[string][]string{}
	for _, slice := range all {
		reports := reportsOf(&slice)
		for _, m := range slice.Spec.Nodes {
			r := reports[keyOf(&slice.Spec, &m)]
			if m.Admission == api.Abandoned || (r != nil && nameIn(r, name.Image) != name) {
				continue
			}
			answer, site := "", siteOf(m.Name, nodes)
			if r != nil {
				answer = registryAnswer(&r.Images[name.Image])
			}
			bySite[site] = append(bySite[site], answer)
		}
	}
	var answers []string
	for _, ofSite := range bySite {
		answers = append(answers, majority(ofSite))
	}
	return majority(answers)
}

// majority gives the answer that makes up more than half, or "".
func majority(answers []string) string {
	counts := map[string]int{}
	for _, answer := range answers {
		if counts[answer]++; 2*counts[answer] > len(answers) {
			return answer
		}
	}
	return ""
}

// askAgain gives a new task to each member that has ended with other content than nodes have
// reported, so that it asks its registry. It does so once, and again if the digests change.
func askAgain(slice *api.ImageDeliverySlice, before *api.ImageDeliverySliceSpec) {
	spec := &slice.Spec
	var reported []api.Content
	for _, content := range spec.Contents() {
		if BindingOf(spec, content.ImageName).Reported != "" {
			reported = append(reported, content)
		}
	}
	if len(reported) == 0 {
		return
	}
	reports := reportsOf(slice)
	for i := range spec.Nodes {
		m := &spec.Nodes[i]
		r := reports[keyOf(spec, m)]
		if r == nil || m.Admission == api.Abandoned {
			continue
		}
		working := slices.ContainsFunc(r.Images, func(image api.ImageReport) bool { return !image.Phase.Ended() })
		if !working && slices.ContainsFunc(reported, func(content api.Content) bool {
			image := &r.Images[content.Image]
			differs := image.FullName == content.FullName && image.Phase == api.PhaseSucceeded && image.Digest != content.Digest
			return differs && (m.Round == 0 || content.Digest != contentOf(before, content.ImageName).Digest)
		}) {
			requeue(m, r)
		}
	}
}
