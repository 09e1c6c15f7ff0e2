package assign

import (
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/internal/base/imageref"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

// imagesByNode knows which images each node's deliveries have. Unlike assignmentIndex, it
// keeps the nodes that have finished, which have the most to share, and those in the queue.
type imagesByNode struct {
	mu      sync.Mutex
	bySlice map[client.ObjectKey]*sliceImages
	byNode  map[jobs.Assignee][]*sliceImages
}

// sliceImages is a slice's images and nodes.
type sliceImages struct {
	task   string
	images []string
	needs  map[jobs.Assignee]need
	// fullNames are by image, for the nodes that have any.
	fullNames map[jobs.Assignee][]string
}

// sharedImage is one that nodes may give each other. A node chooses its own full name for a
// short one, so that opens to it only what peers have for the same short name.
type sharedImage struct{ inJob, onNode string }

func (c *sliceImages) imageOn(node jobs.Assignee, image int) sharedImage {
	shared := sharedImage{c.images[image], c.images[image]}
	if names := c.fullNames[node]; image < len(names) && names[image] != "" {
		shared.onNode = names[image]
	}
	return shared
}

// need is how far a node needs a slice's images.
type need int8

const (
	finished need = iota
	// keeping nodes may have to repair them.
	keeping
	unfinished
)

func newImagesByNode() *imagesByNode {
	return &imagesByNode{bySlice: map[client.ObjectKey]*sliceImages{}, byNode: map[jobs.Assignee][]*sliceImages{}}
}

// update takes in a slice, nil if it was deleted, and returns the nodes for which it changes anything.
func (r *imagesByNode) update(key client.ObjectKey, slice *api.ImageDeliverySlice) (changed []jobs.Assignee) {
	needs := needsIn(slice)
	var names map[jobs.Assignee][]string
	if slice != nil {
		names = jobs.FullNames(slice)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	c := r.bySlice[key]
	if c == nil {
		c = &sliceImages{}
	}
	newTask := slice != nil && c.task != slice.Spec.Task
	if newTask {
		c.task, c.images = slice.Spec.Task, inFull(slice.Spec.Work.Images)
	}
	for node, wanted := range c.needs {
		wants, stays := needs[node]
		if !stays {
			r.byNode[node] = slices.DeleteFunc(r.byNode[node], func(other *sliceImages) bool { return other == c })
			if len(r.byNode[node]) == 0 {
				delete(r.byNode, node)
			}
		}
		if !stays || wants != wanted || newTask || !slices.Equal(names[node], c.fullNames[node]) {
			changed = append(changed, node)
		}
	}
	for node := range needs {
		if _, known := c.needs[node]; !known {
			r.byNode[node], changed = append(r.byNode[node], c), append(changed, node)
		}
	}
	c.needs, c.fullNames, r.bySlice[key] = needs, names, c
	if slice == nil {
		delete(r.bySlice, key)
	}
	return changed
}

func needsIn(slice *api.ImageDeliverySlice) map[jobs.Assignee]need {
	if slice == nil || !slice.Spec.Work.Pulls() {
		return nil
	}
	assigned, ended := jobs.Assignments(slice), map[jobs.Assignee]bool{}
	for _, r := range slice.Status.Nodes {
		node := jobs.Assignee{Name: r.Name, UID: r.UID}
		ended[node] = r.Task == assigned[node].Task && !slices.ContainsFunc(r.Images, func(image api.ImageReport) bool { return !image.Phase.Ended() })
	}
	needs := map[jobs.Assignee]need{}
	for _, m := range slice.Spec.Nodes {
		switch node := (jobs.Assignee{Name: m.Name, UID: m.UID}); {
		case m.Admission == api.Abandoned:
		case slice.Spec.Work.Keep && ended[node]:
			needs[node] = keeping
		case m.Admission == api.Queued || (assigned[node].Task != "" && assigned[node].Stage != messages.Task_STAGE_ENDED):
			needs[node] = unfinished
		default:
			needs[node] = finished
		}
	}
	return needs
}

func inFull(images []api.Image) (names []string) {
	for _, image := range images {
		names = append(names, imageref.Full(image))
	}
	return names
}

// shares gives, for each image of self's that any of these nodes still wants,
// the indexes of the peers that are to have it too. busy is whether any has work to finish.
func (r *imagesByNode) shares(self jobs.Assignee, peers []jobs.Assignee) (shares map[string][]uint32, busy bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	wanted := map[sharedImage]bool{}
	for _, node := range append([]jobs.Assignee{self}, peers...) {
		for _, c := range r.byNode[node] {
			busy = busy || c.needs[node] == unfinished
			for i := 0; c.needs[node] != finished && i < len(c.images); i++ {
				wanted[c.imageOn(node, i)] = true
			}
		}
	}
	if len(wanted) == 0 {
		return nil, false
	}
	own := map[sharedImage]bool{}
	r.eachImage(self, func(image sharedImage) { own[image] = wanted[image] })
	shares = map[string][]uint32{}
	for i, peer := range peers {
		r.eachImage(peer, func(image sharedImage) {
			if with := shares[image.onNode]; own[image] && !slices.Contains(with, uint32(i)) {
				shares[image.onNode] = append(with, uint32(i))
			}
		})
	}
	return shares, busy
}

func (r *imagesByNode) eachImage(node jobs.Assignee, do func(sharedImage)) {
	for _, c := range r.byNode[node] {
		for i := range c.images {
			do(c.imageOn(node, i))
		}
	}
}
