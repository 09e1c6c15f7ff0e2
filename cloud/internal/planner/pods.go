package planner

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// podInterval is how often a running delivery's Pods are listed. A watch would
// keep every Pod of the cluster in memory for the sake of a few jobs.
const podInterval = 5 * time.Second

// podSighting is where a delivery's Pods were when they were last listed.
type podSighting struct {
	generation int64
	at         time.Time
	nodes      []string
}

func (t *term) podNodes(ctx context.Context, d *api.ImageDelivery) ([]string, error) {
	if d.Spec.PodSelector == nil {
		return nil, nil
	}
	last := &t.ledger.page(d).pods
	if last.generation == d.Generation && time.Since(last.at) < podInterval {
		return last.nodes, nil
	}
	selector, err := metav1.LabelSelectorAsSelector(&d.Spec.PodSelector.LabelSelector)
	if err != nil {
		return nil, err
	}
	options := &client.ListOptions{LabelSelector: selector, Namespace: d.Namespace}
	if d.Spec.PodSelector.AllNamespaces {
		options.Namespace = metav1.NamespaceAll
	}
	var pods corev1.PodList
	if err := t.Cluster.Live.List(ctx, &pods, options); err != nil {
		return nil, fmt.Errorf("listing the Pods that podSelector names: %w", err)
	}
	if pods.Items, err = t.inNamespaces(ctx, pods.Items, d.Spec.PodSelector.NamespaceSelector); err != nil {
		return nil, err
	}
	*last = podSighting{d.Generation, time.Now(), jobs.NodesOfPods(pods.Items)}
	return last.nodes, nil
}

func (t *term) inNamespaces(ctx context.Context, pods []corev1.Pod, only *metav1.LabelSelector) ([]corev1.Pod, error) {
	if only == nil {
		return pods, nil
	}
	selector, err := metav1.LabelSelectorAsSelector(only)
	if err != nil {
		return nil, err
	}
	var namespaces corev1.NamespaceList
	if err := t.Cluster.Live.List(ctx, &namespaces, &client.ListOptions{LabelSelector: selector}); err != nil {
		return nil, fmt.Errorf("listing the namespaces that podSelector names: %w", err)
	}
	matches := map[string]bool{}
	for _, namespace := range namespaces.Items {
		matches[namespace.Name] = true
	}
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !matches[pod.Namespace] }), nil
}
