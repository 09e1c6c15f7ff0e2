package readiness

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"sync"

	"drayage.dev/drayage/cli/internal/state"
	"drayage.dev/drayage/internal/base/imageref"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// otherDigest is the state of a node whose content under a tag is not the latest delivery's, or not that of most nodes.
const otherDigest = "OtherDigest"

// Tag is what the nodes hold under one tag.
type Tag struct {
	Image string `json:"image"`
	// FullName is set for the nodes whose Podman takes a short name for another image than Docker Hub's.
	FullName string `json:"fullName,omitempty"`
	// Wanted is what Delivery, the tag's latest, has fixed.
	Wanted   string `json:"wanted,omitempty"`
	Delivery string `json:"delivery,omitempty"`
	// Nodes are by digest, and under "" if their runtime has none for the image.
	Nodes map[string][]string `json:"nodes"`
	// reported is that delivery's digest if only nodes have reported it. It does no more than break a tie.
	reported string
}

// compareFixes orders deliveries by the age of their digests, the oldest first. One that follows its tags is current.
func compareFixes(a, b *api.ImageDelivery) int {
	since := func(d *api.ImageDelivery) int64 {
		if jobs.RefreshInterval(d) > 0 {
			return math.MaxInt64
		}
		return cmp.Or(d.Status.StartTime, &d.CreationTimestamp).Unix()
	}
	return cmp.Or(cmp.Compare(since(a), since(b)), jobs.CompareReleases(a, b))
}

// LatestFixes gives, by full name, the digest that the latest delivery of each checked tag has fixed.
// A delivery in another namespace counts only if it shares a node with the check.
func LatestFixes(check state.View, namespace string, deliveries []api.ImageDelivery,
	slicesOf func(*api.ImageDelivery) []api.ImageDeliverySlice,
) map[string]Tag {
	fixes, open := map[string]Tag{}, map[string]bool{}
	for _, tag := range tagsOf(check) {
		open[tag.name()] = true
	}
	latestFirst := func(a, b api.ImageDelivery) int { return compareFixes(&b, &a) }
	for _, d := range slices.SortedFunc(slices.Values(deliveries), latestFirst) {
		parts := sync.OnceValue(func() []api.ImageDeliverySlice { return slicesOf(&d) })
		counts := sync.OnceValue(func() bool { return d.Namespace == namespace || overlap(check.Nodes, jobs.States(&d, parts())) })
		confirmed := sync.OnceValue(func() []api.ResolvedImage { return Confirmed(&d, parts()) })
		for _, image := range d.Status.Images {
			name := imageref.Full(image.Image)
			if !open[name] || !d.Spec.Pulls() || jobs.Cancelled(&d) || !counts() {
				continue
			}
			switch {
			case slices.Contains(confirmed(), image):
				fixes[name], open[name] = Tag{Wanted: image.Digest, Delivery: d.Namespace + "/" + d.Name}, false
			// Any other name is one that a node has chosen, which must not hide an earlier delivery of that.
			case slices.Contains(d.Spec.Images, api.Image(image.Image)):
				fixes[name], open[name] = Tag{reported: image.Digest}, false
			}
		}
	}
	return fixes
}

// Confirmed leaves out of a delivery's digests those that only nodes have reported.
func Confirmed(d *api.ImageDelivery, parts []api.ImageDeliverySlice) []api.ResolvedImage {
	confirmed := map[api.ResolvedImage]bool{}
	for _, slice := range parts {
		for _, content := range slice.Spec.Contents() {
			b := jobs.BindingOf(&slice.Spec, content.ImageName)
			confirmed[api.ResolvedImage{Image: slice.Spec.NameOf(content.ImageName), Digest: cmp.Or(b.Fixed, b.Proposed)}] = true
		}
	}
	return slices.DeleteFunc(slices.Clone(d.Status.Images), func(r api.ResolvedImage) bool { return !confirmed[r] })
}

func overlap(a, b []jobs.NodeState) bool {
	inA := map[string]bool{}
	for _, node := range a {
		inA[node.Name] = true
	}
	return slices.ContainsFunc(b, func(node jobs.NodeState) bool { return inA[node.Name] })
}

func (t Tag) name() string { return imageref.Full(cmp.Or(t.FullName, t.Image)) }

// tagsOf gives the check's tags that some node has, with the nodes by the digest in their answer.
func tagsOf(check state.View) (tags []Tag) {
	for i, image := range check.Images {
		byName := map[string]map[string][]string{}
		for _, node := range check.Nodes {
			if imageref.DigestIn(string(image)) != "" || i >= len(node.Images) || node.Images[i].Phase != api.PhaseSucceeded {
				continue
			}
			answer := node.Images[i]
			if byName[answer.FullName] == nil {
				byName[answer.FullName] = map[string][]string{}
			}
			byName[answer.FullName][answer.Digest] = append(byName[answer.FullName][answer.Digest], node.Name)
		}
		for _, name := range slices.Sorted(maps.Keys(byName)) {
			tags = append(tags, Tag{Image: string(image), FullName: name, Nodes: byName[name]})
		}
	}
	return tags
}

// WithoutDigest gives the full names of the tags for which some node's answer has no digest.
// That happens when its runtime knows the image under several, which its inventory lists.
func WithoutDigest(check state.View) (names []string) {
	for _, tag := range tagsOf(check) {
		if tag.Nodes[""] != nil {
			names = append(names, tag.name())
		}
	}
	return names
}

// CompareDigests gives the tags under which the nodes differ from each other, or from the latest delivery.
func CompareDigests(check state.View, fixes map[string]Tag, inventories []state.NodeImages) (tags []Tag) {
	listed := map[nodeImage][]string{}
	for _, node := range inventories {
		for _, image := range node.Images {
			for _, tag := range image.Tags() {
				listed[nodeImage{node.Name, tag}] = image.Digests()
			}
		}
	}
	for _, held := range tagsOf(check) {
		name := held.name()
		tag := fixes[name]
		tag.Image, tag.FullName, tag.Nodes = held.Image, held.FullName, held.Nodes
		unclear := tag.Nodes[""]
		delete(tag.Nodes, "")
		for _, node := range unclear {
			digest := tag.bestOf(listed[nodeImage{node, name}])
			tag.Nodes[digest] = append(tag.Nodes[digest], node)
		}
		if len(tag.Nodes) > 1 || (len(tag.Nodes) == 1 && tag.Wanted != "" && tag.Nodes[tag.Wanted] == nil) {
			tags = append(tags, tag)
		}
	}
	return tags
}

// bestOf picks, of the digests of one image, the wanted one or else the one that most nodes have.
func (t Tag) bestOf(several []string) string {
	switch {
	case len(several) == 0:
		return ""
	case slices.Contains(several, t.Wanted):
		return t.Wanted
	}
	return slices.MaxFunc(several, func(a, b string) int { return cmp.Compare(len(t.Nodes[a]), len(t.Nodes[b])) })
}

// passes reports whether a digest is the wanted one or, if none is, on more nodes than any other.
// Content whose digest nobody knows passes too.
func (t Tag) passes(digest string) bool {
	if digest == "" || t.Wanted != "" {
		return digest == "" || digest == t.Wanted
	}
	for other, nodes := range t.Nodes {
		lead := len(t.Nodes[digest]) - len(nodes)
		if other != "" && other != digest && (lead < 0 || (lead == 0 && digest != t.reported)) {
			return false
		}
	}
	return true
}

// rejectedDigests gives, by node and image, the digests that do not pass.
func rejectedDigests(tags []Tag) map[string]map[string]string {
	rejected := map[string]map[string]string{}
	for _, tag := range tags {
		for digest, nodes := range tag.Nodes {
			if tag.passes(digest) {
				continue
			}
			for _, node := range nodes {
				if rejected[node] == nil {
					rejected[node] = map[string]string{}
				}
				rejected[node][tag.Image] = digest
			}
		}
	}
	return rejected
}
