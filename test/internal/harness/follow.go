package harness

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/internal/wake"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// Follow calls seen for each object of a kind and then for each change, in order
// and on one goroutine, until stop is called or t ends. It goes on after a
// restart of the API server, from the objects as they are then.
func Follow[O client.Object](t T, c *Cluster, kind client.ObjectList, seen func(object O, deleted bool)) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var following sync.WaitGroup
	following.Go(func() {
		for ok := true; ok; ok = wake.Sleep(ctx, 100*time.Millisecond) {
			changes, err := c.Client.Watch(ctx, kind, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
			if err != nil {
				continue
			}
			for change := range changes.ResultChan() {
				if object, ok := change.Object.(O); ok {
					seen(object, change.Type == watch.Deleted)
				}
			}
		}
	})
	stop = func() { cancel(); following.Wait() }
	t.Cleanup(stop)
	return stop
}

// IsConnected reads an EdgeNode's Connected condition.
func IsConnected(node *api.EdgeNode) bool {
	return meta.IsStatusConditionTrue(node.Status.Conditions, api.ConditionConnected)
}
