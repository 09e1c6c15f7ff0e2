package assign

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

// indexedSlice is one version of a slice, with the nodes that should have its task.
type indexedSlice struct {
	slice *api.ImageDeliverySlice
	nodes map[jobs.Assignee]jobs.Assignment
	// fullNames are by image, for the nodes that have any.
	fullNames map[jobs.Assignee][]string
	// own is for the nodes that have none.
	own contents
	// atWork means that some node may need the credentials.
	atWork bool
}

func indexSlice(slice *api.ImageDeliverySlice) *indexedSlice {
	s := &indexedSlice{slice: slice, nodes: jobs.Assignments(slice), fullNames: jobs.FullNames(slice)}
	s.own = contentsOf(slice, make([]string, len(slice.Spec.Work.Images)))
	for _, assigned := range s.nodes {
		s.atWork = s.atWork || assigned.Stage != messages.Task_STAGE_ENDED
	}
	return s
}

// contents say what a task's images are to a node.
type contents struct {
	// fullNames and bindings are by image.
	fullNames []string
	bindings  []jobs.Binding
	release   string
}

func contentsOf(slice *api.ImageDeliverySlice, fullNames []string) contents {
	c, moves := contents{fullNames: fullNames, release: slice.Spec.Release}, int32(0)
	for i, fullName := range fullNames {
		name := api.ImageName{Image: i, FullName: fullName}
		content, _ := slice.Spec.ContentOf(name)
		c.bindings, moves = append(c.bindings, jobs.BindingOf(&slice.Spec, name)), moves+content.Resolution.Revision
	}
	// A tag that a kept delivery follows gives a newer release each time that it moves.
	// An edit of the work starts that count again, in new slices.
	if c.release != "" && slice.Spec.Work.Keep {
		c.release += fmt.Sprintf("/%011d-%08d", max(slice.CreationTimestamp.Unix(), 0), moves)
	}
	return c
}

func (c contents) equal(other contents) bool {
	return slices.Equal(c.fullNames, other.fullNames) && slices.Equal(c.bindings, other.bindings) && c.release == other.release
}

func (s *indexedSlice) contentsFor(node jobs.Assignee) contents {
	if names := s.fullNames[node]; names != nil {
		return contentsOf(s.slice, names)
	}
	return s.own
}

// taskOf is the ID under which the node should have the task; empty if it should not.
func (s *indexedSlice) taskOf(node jobs.Assignee) string { return s.nodes[node].Task }

// reportOf is the node's stored report on its task, or nil. It must not be changed.
func (s *indexedSlice) reportOf(node jobs.Assignee) *api.NodeReport {
	assigned, reports := s.nodes[node], s.slice.Status.Nodes
	for i := 0; assigned.Revision > 0 && i < len(reports); i++ {
		if r := &reports[i]; r.Name == node.Name && r.UID == node.UID && r.Task == assigned.Task && r.Revision == assigned.Revision {
			return r
		}
	}
	return nil
}

// assignmentIndex holds the tasks of the cached slices by node.
type assignmentIndex struct {
	mu      sync.Mutex
	bySlice map[client.ObjectKey]*indexedSlice
	byNode  map[jobs.Assignee][]client.ObjectKey
}

func newAssignmentIndex() *assignmentIndex {
	return &assignmentIndex{bySlice: map[client.ObjectKey]*indexedSlice{}, byNode: map[jobs.Assignee][]client.ObjectKey{}}
}

// update takes in a slice, nil if it was deleted, and returns the nodes whose
// tasks it changes.
func (x *assignmentIndex) update(key client.ObjectKey, slice *api.ImageDeliverySlice) []jobs.Assignee {
	next := &indexedSlice{}
	if slice != nil {
		next = indexSlice(slice)
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	previous := x.bySlice[key]
	if previous == nil {
		previous = &indexedSlice{}
	}

	sameOwn := next.own.equal(previous.own)
	sameContents := func(node jobs.Assignee) bool {
		if next.fullNames[node] == nil && previous.fullNames[node] == nil {
			return sameOwn
		}
		return next.contentsFor(node).equal(previous.contentsFor(node))
	}
	var changed []jobs.Assignee
	for node, before := range previous.nodes {
		after, stays := next.nodes[node]
		if !stays {
			x.byNode[node] = slices.DeleteFunc(x.byNode[node], func(k client.ObjectKey) bool { return k == key })
			if len(x.byNode[node]) == 0 {
				delete(x.byNode, node)
			}
		}
		if before.Revision = after.Revision; after != before || !sameContents(node) {
			changed = append(changed, node)
		}
	}
	for node := range next.nodes {
		if previous.taskOf(node) == "" {
			x.byNode[node] = append(x.byNode[node], key)
			changed = append(changed, node)
		}
	}
	x.bySlice[key] = next
	if len(next.nodes) == 0 {
		delete(x.bySlice, key)
	}
	return changed
}

func (x *assignmentIndex) of(node jobs.Assignee) []*indexedSlice {
	x.mu.Lock()
	defer x.mu.Unlock()
	var found []*indexedSlice
	for _, key := range x.byNode[node] {
		found = append(found, x.bySlice[key])
	}
	return found
}

func (x *assignmentIndex) all() []*indexedSlice {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Values(x.bySlice))
}
