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
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"drayage.dev/drayage/cloud/internal/kube"
	"drayage.dev/drayage/internal/cluster"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// replacementGap is the most time between the deletion of a replaced EdgeNode and the creation of the new one.
const replacementGap = 10 * time.Second

// Node is all that is known of one. It is zero for a name that has not joined.
type Node struct {
	jobs.Node
	Name   string
	Policy *Policy
	// Site is empty unless the node has one and listens for peers.
	Site string
	// PeerPort is where it is to listen, or 0.
	PeerPort      uint32
	PublicKey     string
	PeerAddresses []string
	// Registries are those that it has joined with.
	Registries []string
	// BilledSite is the node's site if that has an allowance, and Usage is set only then.
	BilledSite string
	Usage      api.Usage
}

// Change is one node's, and Size the number of nodes after it.
type Change struct {
	Before, After Node
	Size          int
}

// Fleet is safe for any goroutine. A cloudcore has one.
type Fleet struct {
	cluster *kube.Cluster
	synced  chan struct{}

	mu          sync.Mutex
	subscribers []subscriber
	edges       map[string]*api.EdgeNode
	kubeNodes   map[string]*corev1.Node
	policies    []parsedPolicy // By name.
	merged      map[string]*Policy
	nodes       map[string]*Node
	// sites are by Site, and billed by BilledSite.
	sites, billed siteIndex
	// registries counts the nodes that have joined with each.
	registries map[string]int
	// snapshot is nil when a node has changed since it was taken.
	snapshot map[string]jobs.Node
}

type subscriber struct {
	ctx     context.Context
	changed func(Change)
}

type parsedPolicy struct {
	*api.NodePolicy
	selector labels.Selector
}

// New is empty until Run.
func New(c *kube.Cluster) *Fleet {
	return &Fleet{
		cluster: c, synced: make(chan struct{}), edges: map[string]*api.EdgeNode{}, kubeNodes: map[string]*corev1.Node{},
		merged: map[string]*Policy{}, nodes: map[string]*Node{}, sites: siteIndex{}, billed: siteIndex{}, registries: map[string]int{},
	}
}

// Run fills the fleet, and then keeps it current until ctx is done.
func (f *Fleet) Run(ctx context.Context) error {
	err := errors.Join(
		kube.Watch(ctx, f.cluster, &api.NodePolicy{}, func(before, after *api.NodePolicy) {
			if before == nil || after == nil || before.UID != after.UID || before.Generation != after.Generation {
				f.apply(func() []string { return f.setPolicy(cmp.Or(after, before).Name, after) })
			}
		}),
		kube.Watch(ctx, f.cluster, &corev1.Node{}, func(before, after *corev1.Node) {
			f.apply(func() []string { return set(f.kubeNodes, cmp.Or(after, before).Name, after) })
		}),
		kube.Watch(ctx, f.cluster, &api.EdgeNode{}, f.edgeChanged))
	if err != nil {
		return err
	}
	close(f.synced)
	<-ctx.Done()
	return nil
}

// edgeChanged keeps a node through that gap, or a job that waits for it would end without it.
func (f *Fleet) edgeChanged(before, after *api.EdgeNode) {
	if after != nil || !cluster.AwaitsReplacement(before) {
		f.apply(func() []string { return set(f.edges, cmp.Or(after, before).Name, after) })
		return
	}
	time.AfterFunc(replacementGap, func() {
		f.apply(func() []string {
			if edge := f.edges[before.Name]; edge == nil || edge.UID != before.UID {
				return nil
			}
			return set(f.edges, before.Name, nil)
		})
	})
}

// Subscribe returns once the fleet is filled, and calls changed for each later change until ctx is done.
func (f *Fleet) Subscribe(ctx context.Context, changed func(Change)) error {
	select {
	case <-f.synced:
	case <-ctx.Done():
		return ctx.Err()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.subscribers = append(slices.Clone(f.subscribers), subscriber{ctx, changed})
	f.subscribers = slices.DeleteFunc(f.subscribers, func(s subscriber) bool { return s.ctx.Err() != nil })
	return nil
}

// apply makes an edit, which names the nodes that it may have changed, and tells the subscribers.
func (f *Fleet) apply(edit func() (names []string)) {
	f.mu.Lock()
	var changes []Change
	for _, name := range edit() {
		if change, changed := f.refresh(name); changed {
			changes = append(changes, change)
		}
	}
	subscribers := f.subscribers
	f.mu.Unlock()
	for _, s := range subscribers {
		for i := 0; i < len(changes) && s.ctx.Err() == nil; i++ {
			s.changed(changes[i])
		}
	}
}

func set[T api.EdgeNode | corev1.Node](objects map[string]*T, name string, object *T) []string {
	if object == nil {
		delete(objects, name)
	} else {
		objects[name] = object
	}
	return []string{name}
}

func (f *Fleet) setPolicy(name string, policy *api.NodePolicy) []string {
	f.policies = slices.DeleteFunc(f.policies, func(p parsedPolicy) bool { return p.Name == name })
	if policy != nil {
		// The policy's status tells of a selector that does not parse.
		if selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.NodeSelector); err == nil {
			f.policies = append(f.policies, parsedPolicy{policy, selector})
			slices.SortFunc(f.policies, func(a, b parsedPolicy) int { return strings.Compare(a.Name, b.Name) })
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
		after = f.describe(edge, f.kubeNodes[name])
	}
	if before.Policy == after.Policy && reflect.DeepEqual(before, after) {
		return Change{}, false
	}
	f.nodes[name], f.snapshot = &after, nil
	if after.UID == "" {
		delete(f.nodes, name)
	}
	f.sites.move(name, before.Site, after.Site)
	f.billed.move(name, before.BilledSite, after.BilledSite)
	for _, registry := range after.Registries {
		f.registries[registry]++
	}
	for _, registry := range before.Registries {
		if f.registries[registry]--; f.registries[registry] == 0 {
			delete(f.registries, registry)
		}
	}
	return Change{before, after, len(f.nodes)}, true
}

func (f *Fleet) describe(edge *api.EdgeNode, kubeNode *corev1.Node) Node {
	if kubeNode == nil {
		kubeNode = &corev1.Node{}
	}
	node := Node{Node: jobs.NodeOf(edge, kubeNode.Labels), Name: edge.Name, PublicKey: edge.Spec.PublicKey, PeerAddresses: edge.Status.PeerAddresses}
	node.Taints = kubeNode.Spec.Taints
	if !cluster.Revoked(edge) {
		node.Registries = edge.Spec.Registries
	}
	if len(node.PeerAddresses) > 0 && !cluster.Revoked(edge) {
		node.Site = node.Labels[api.SiteLabel]
	}
	var selected []*api.NodePolicy
	var key string
	for _, p := range f.policies {
		if p.selector.Matches(node.Labels) {
			selected, key = append(selected, p.NodePolicy), key+p.Name+" "
		}
	}
	if key != "" && f.merged[key] == nil {
		f.merged[key] = strictest(selected, f.cluster.Namespace)
	}
	if node.Policy = f.merged[key]; node.Labels[api.SiteLabel] != "" {
		node.PeerPort = node.Policy.peerPort()
	}
	if node.Policy == nil {
		return node
	}
	node.Namespaces = node.Policy.shown.AllowedNamespaces
	node.HubOnly, node.SignedImages = node.Policy.Message().HubOnly(), node.Policy.shown.SignedImages
	if site := node.Labels[api.SiteLabel]; site != "" && node.Policy.shown.SiteMonthlyBytes > 0 {
		node.BilledSite, node.Usage = site, edge.Status.Usage
	}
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

// JoinedWith reports whether some node has a host or a repository among its registries.
func (f *Fleet) JoinedWith(registry string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.registries[registry] > 0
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
	kubeNodes := make(map[string]*corev1.Node, len(nodes.Items))
	for i := range nodes.Items {
		kubeNodes[nodes.Items[i].Name] = &nodes.Items[i]
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	joined := make(map[string]jobs.Node, len(edges.Items))
	for i := range edges.Items {
		edge := &edges.Items[i]
		joined[edge.Name] = f.describe(edge, kubeNodes[edge.Name]).Node
	}
	return joined, nil
}
