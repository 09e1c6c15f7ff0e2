package planner

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/kube"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// fleet is the joined nodes as the rules see them. All deliveries share one
// snapshot until a node changes.
type fleet struct {
	cluster *kube.Cluster

	mu    sync.Mutex
	edges map[string]*api.EdgeNode
	twins map[string]*corev1.Node
	nodes map[string]jobs.Node
	// shared means that a plan may be reading nodes, so a change needs a copy.
	shared bool
}

func newFleet(c *kube.Cluster) *fleet {
	return &fleet{cluster: c, edges: map[string]*api.EdgeNode{}, twins: map[string]*corev1.Node{}, nodes: map[string]jobs.Node{}}
}

// watch calls changed, with the size of the fleet, after each change that could alter a plan.
func (f *fleet) watch(ctx context.Context, changed func(nodes int)) error {
	return errors.Join(
		kube.Watch(ctx, f.cluster, &api.EdgeNode{}, func(before, after *api.EdgeNode) {
			record(f, f.edges, kube.Latest(before, after).Name, after, changed)
		}),
		kube.Watch(ctx, f.cluster, &corev1.Node{}, func(before, after *corev1.Node) {
			record(f, f.twins, kube.Latest(before, after).Name, after, changed)
		}))
}

func record[T api.EdgeNode | corev1.Node](f *fleet, objects map[string]*T, name string, object *T, changed func(nodes int)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if objects[name] = object; object == nil {
		delete(objects, name)
	}
	var node jobs.Node
	if edge := f.edges[name]; edge != nil {
		node = nodeOf(edge, f.twins[name])
	}
	if reflect.DeepEqual(node, f.nodes[name]) {
		return
	}
	if f.shared {
		f.nodes, f.shared = maps.Clone(f.nodes), false
	}
	if f.nodes[name] = node; node.UID == "" {
		delete(f.nodes, name)
	}
	changed(len(f.nodes))
}

func (f *fleet) cached() map[string]jobs.Node {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.shared = true
	return f.nodes
}

func nodeOf(edge *api.EdgeNode, twin *corev1.Node) jobs.Node {
	if twin == nil {
		return jobs.NodeOf(edge, nil)
	}
	node := jobs.NodeOf(edge, twin.Labels)
	node.Taints = twin.Spec.Taints
	return node
}

func listNodes(ctx context.Context, from client.Reader) (map[string]jobs.Node, error) {
	var edges api.EdgeNodeList
	var nodes corev1.NodeList
	if err := errors.Join(from.List(ctx, &edges), from.List(ctx, &nodes)); err != nil {
		return nil, err
	}
	byName := make(map[string]*corev1.Node, len(nodes.Items))
	for i := range nodes.Items {
		byName[nodes.Items[i].Name] = &nodes.Items[i]
	}
	joined := make(map[string]jobs.Node, len(edges.Items))
	for i := range edges.Items {
		edge := &edges.Items[i]
		joined[edge.Name] = nodeOf(edge, byName[edge.Name])
	}
	return joined, nil
}
