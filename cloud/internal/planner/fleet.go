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

	mu       sync.Mutex
	snapshot map[string]jobs.Node
}

// watch calls changed after each change that could alter a plan.
func (f *fleet) watch(ctx context.Context, changed func()) error {
	invalidate := func() {
		f.mu.Lock()
		f.snapshot = nil
		f.mu.Unlock()
		changed()
	}
	return errors.Join(
		kube.Watch(ctx, f.cluster, &api.EdgeNode{}, func(before, after *api.EdgeNode) {
			if before == nil || after == nil || !reflect.DeepEqual(jobs.NodeOf(before, nil), jobs.NodeOf(after, nil)) {
				invalidate()
			}
		}),
		kube.Watch(ctx, f.cluster, &corev1.Node{}, func(before, after *corev1.Node) {
			if before == nil || after == nil || !maps.Equal(before.Labels, after.Labels) || !reflect.DeepEqual(before.Spec.Taints, after.Spec.Taints) {
				invalidate()
			}
		}))
}

func (f *fleet) cached(ctx context.Context) (map[string]jobs.Node, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var err error
	if f.snapshot == nil {
		f.snapshot, err = listNodes(ctx, f.cluster.Cache)
	}
	return f.snapshot, err
}

func listNodes(ctx context.Context, from client.Reader) (map[string]jobs.Node, error) {
	var edges api.EdgeNodeList
	var nodes corev1.NodeList
	if err := errors.Join(from.List(ctx, &edges, client.UnsafeDisableDeepCopy), from.List(ctx, &nodes, client.UnsafeDisableDeepCopy)); err != nil {
		return nil, err
	}
	byName := make(map[string]*corev1.Node, len(nodes.Items))
	for i := range nodes.Items {
		byName[nodes.Items[i].Name] = &nodes.Items[i]
	}
	joined := make(map[string]jobs.Node, len(edges.Items))
	for i := range edges.Items {
		edge := &edges.Items[i]
		node := jobs.NodeOf(edge, nil)
		if twin := byName[edge.Name]; twin != nil {
			node = jobs.NodeOf(edge, twin.Labels)
			node.Taints = twin.Spec.Taints
		}
		joined[edge.Name] = node
	}
	return joined, nil
}
