// Package fleet follows the joined nodes, each with the labels of its Node, the
// policies that select it and the site that it shares with.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"drayage.dev/drayage/cloud/internal/kube"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

// Node is all that is known of one. It is zero for a name that has not joined.
type Node struct {
	jobs.Node
	Name   string
	Policy *Policy
	// Site is empty unless the node has one and listens for peers.
	Site          string
	PublicKey     string
	PeerAddresses []string
}

// Change is one node's, and Size the number of nodes after it.
type Change struct {
	Before, After Node
	Size          int
}

// Fleet is safe for any goroutine.
type Fleet struct {
	cluster *kube.Cluster

	mu       sync.Mutex
	edges    map[string]*api.EdgeNode
	twins    map[string]*corev1.Node
	policies []selecting // By name.
	merged   map[string]*Policy
	nodes    map[string]*Node
	sites    map[string][]string // Names, in order.
	// snapshot is nil when a node has changed since it was taken.
	snapshot map[string]jobs.Node
}

type selecting struct {
	*api.NodePolicy
	selector labels.Selector
}

// New is empty until Watch.
func New(c *kube.Cluster) *Fleet {
	return &Fleet{
		cluster: c, edges: map[string]*api.EdgeNode{}, twins: map[string]*corev1.Node{},
		merged: map[string]*Policy{}, nodes: map[string]*Node{}, sites: map[string][]string{},
	}
}

// Watch fills the fleet, and then keeps it current until ctx is done.
func (f *Fleet) Watch(ctx context.Context, changed func(Change)) error {
	apply := func(edit func() (names []string)) {
		f.mu.Lock()
		var changes []Change
		for _, name := range edit() {
			if change, is := f.refresh(name); is {
				changes = append(changes, change)
			}
		}
		f.mu.Unlock()
		for _, change := range changes {
			changed(change)
		}
	}
	return errors.Join(
		kube.Watch(ctx, f.cluster, &api.NodePolicy{}, func(before, after *api.NodePolicy) {
			if before == nil || after == nil || before.UID != after.UID || before.Generation != after.Generation {
				apply(func() []string { return f.setPolicy(cmp.Or(after, before).Name, after) })
			}
		}),
		kube.Watch(ctx, f.cluster, &corev1.Node{}, func(before, after *corev1.Node) {
			apply(func() []string { return set(f.twins, cmp.Or(after, before).Name, after) })
		}),
		kube.Watch(ctx, f.cluster, &api.EdgeNode{}, func(before, after *api.EdgeNode) {
			apply(func() []string { return set(f.edges, cmp.Or(after, before).Name, after) })
		}))
}

func set[T api.EdgeNode | corev1.Node](objects map[string]*T, name string, object *T) []string {
	if objects[name] = object; object == nil {
		delete(objects, name)
	}
	return []string{name}
}

func (f *Fleet) setPolicy(name string, policy *api.NodePolicy) []string {
	f.policies = slices.DeleteFunc(f.policies, func(p selecting) bool { return p.Name == name })
	if policy != nil {
		// The policy's status tells of a selector that does not parse.
		if selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.NodeSelector); err == nil {
			f.policies = append(f.policies, selecting{policy, selector})
			slices.SortFunc(f.policies, func(a, b selecting) int { return strings.Compare(a.Name, b.Name) })
		}
	}
	maps.DeleteFunc(f.merged, func(_ string, p *Policy) bool { return slices.Contains(p.shown.Names, name) })
	return slices.Collect(maps.Keys(f.edges))
}

func (f *Fleet) refresh(name string) (_ Change, changed bool) {
	var before, after Node
	if known := f.nodes[name]; known != nil {
		before = *known
	}
	if edge := f.edges[name]; edge != nil {
		after = f.describe(edge, f.twins[name])
	}
	if before.Policy == after.Policy && reflect.DeepEqual(before, after) {
		return Change{}, false
	}
	if f.nodes[name], f.snapshot = &after, nil; after.UID == "" {
		delete(f.nodes, name)
	}
	if i, found := slices.BinarySearch(f.sites[before.Site], name); found {
		if f.sites[before.Site] = slices.Delete(f.sites[before.Site], i, i+1); len(f.sites[before.Site]) == 0 {
			delete(f.sites, before.Site)
		}
	}
	if i, _ := slices.BinarySearch(f.sites[after.Site], name); after.Site != "" {
		f.sites[after.Site] = slices.Insert(f.sites[after.Site], i, name)
	}
	return Change{before, after, len(f.nodes)}, true
}

func (f *Fleet) describe(edge *api.EdgeNode, twin *corev1.Node) Node {
	if twin == nil {
		twin = &corev1.Node{}
	}
	node := Node{Node: jobs.NodeOf(edge, twin.Labels), Name: edge.Name, PublicKey: edge.Spec.PublicKey, PeerAddresses: edge.Status.PeerAddresses}
	node.Taints = twin.Spec.Taints
	if len(node.PeerAddresses) > 0 && edge.DeletionTimestamp == nil {
		node.Site = node.Labels[api.SiteLabel]
	}
	var selected []*api.NodePolicy
	var key string
	for _, p := range f.policies {
		if p.selector.Matches(node.Labels) {
			selected, key = append(selected, p.NodePolicy), key+p.Name+" "
		}
	}
	if key == "" {
		return node
	}
	if f.merged[key] == nil {
		f.merged[key] = strictest(selected, f.cluster.Namespace)
	}
	node.Policy, node.Namespaces = f.merged[key], f.merged[key].shown.AllowedNamespaces
	return node
}

// Node looks one up.
func (f *Fleet) Node(name string) Node {
	f.mu.Lock()
	defer f.mu.Unlock()
	if node := f.nodes[name]; node != nil {
		return *node
	}
	return Node{}
}

// Site gives the nodes that share at a site, in the order of their names.
func (f *Fleet) Site(site string) (nodes []Node) {
	f.mu.Lock()
	defer f.mu.Unlock()
	names := f.sites[site]
	for _, name := range names[:min(len(names), messages.MaxSiteNodes)] {
		nodes = append(nodes, *f.nodes[name])
	}
	return nodes
}

// Nodes gives all, as the rules see them. Callers share the map until a node changes.
func (f *Fleet) Nodes() map[string]jobs.Node {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.snapshot == nil {
		f.snapshot = make(map[string]jobs.Node, len(f.nodes))
		for name, node := range f.nodes {
			f.snapshot[name] = node.Node
		}
	}
	return f.snapshot
}

// Live is Nodes, with the EdgeNodes and Nodes that the API server has now.
func (f *Fleet) Live(ctx context.Context) (map[string]jobs.Node, error) {
	var edges api.EdgeNodeList
	var nodes corev1.NodeList
	if err := errors.Join(f.cluster.Live.List(ctx, &edges), f.cluster.Live.List(ctx, &nodes)); err != nil {
		return nil, err
	}
	twins := make(map[string]*corev1.Node, len(nodes.Items))
	for i := range nodes.Items {
		twins[nodes.Items[i].Name] = &nodes.Items[i]
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	joined := make(map[string]jobs.Node, len(edges.Items))
	for i := range edges.Items {
		edge := &edges.Items[i]
		joined[edge.Name] = f.describe(edge, twins[edge.Name]).Node
	}
	return joined, nil
}
