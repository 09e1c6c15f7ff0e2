package hub

import (
	"maps"
	"slices"
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// posting is one version of a slice, with the nodes that should have its task.
type posting struct {
	slice *api.ImageDeliverySlice
	nodes map[jobs.Assignee]jobs.Assignment
}

func post(slice *api.ImageDeliverySlice) *posting {
	return &posting{slice, jobs.Assignments(slice)}
}

// taskOf is the ID under which the node should have the task; empty if it should not.
func (p *posting) taskOf(node jobs.Assignee) string { return p.nodes[node].Task }

// board indexes the open tasks of the cached slices by node.
type board struct {
	mu      sync.Mutex
	bySlice map[client.ObjectKey]*posting
	byNode  map[jobs.Assignee][]client.ObjectKey
}

func newBoard() *board {
	return &board{bySlice: map[client.ObjectKey]*posting{}, byNode: map[jobs.Assignee][]client.ObjectKey{}}
}

// update takes in a slice, nil if it was deleted, and returns the nodes whose
// tasks it changes.
func (b *board) update(key client.ObjectKey, slice *api.ImageDeliverySlice) []jobs.Assignee {
	next := &posting{}
	if slice != nil {
		next = post(slice)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	previous := b.bySlice[key]
	if previous == nil {
		previous = &posting{}
	}

	newDigests := slice != nil && previous.slice != nil && !slices.Equal(slice.Spec.Digests, previous.slice.Spec.Digests)
	var changed []jobs.Assignee
	for node, before := range previous.nodes {
		after, stays := next.nodes[node]
		if !stays {
			b.byNode[node] = slices.DeleteFunc(b.byNode[node], func(k client.ObjectKey) bool { return k == key })
			if len(b.byNode[node]) == 0 {
				delete(b.byNode, node)
			}
		}
		if !stays || after.Suspended != before.Suspended || after.Task != before.Task || newDigests {
			changed = append(changed, node)
		}
	}
	for node := range next.nodes {
		if previous.taskOf(node) == "" {
			b.byNode[node] = append(b.byNode[node], key)
			changed = append(changed, node)
		}
	}
	if b.bySlice[key] = next; len(next.nodes) == 0 {
		delete(b.bySlice, key)
	}
	return changed
}

func (b *board) of(node jobs.Assignee) []*posting {
	b.mu.Lock()
	defer b.mu.Unlock()
	var postings []*posting
	for _, key := range b.byNode[node] {
		postings = append(postings, b.bySlice[key])
	}
	return postings
}

func (b *board) all() []*posting {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Collect(maps.Values(b.bySlice))
}
