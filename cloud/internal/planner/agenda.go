package planner

import (
	"sync"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/kube"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// fleetHold, times the joined nodes, is how long news of a node waits for more.
// A plan looks at every node, and in a large fleet some node is always coming or going.
const fleetHold = 100 * time.Microsecond

// agenda queues deliveries, the small ones first.
type agenda struct {
	loop kube.Loop

	mu sync.Mutex
	// pulls holds the size of each delivery that has not finished, as far as it is known.
	pulls map[client.ObjectKey]int
}

func (a *agenda) deliveryChanged(key client.ObjectKey, d *api.ImageDelivery) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if d == nil || jobs.Finished(d) {
		delete(a.pulls, key)
	} else {
		a.pulls[key] = max(a.pulls[key], kube.Pulls(d, d.Status))
	}
	a.loop.AddSized(key, a.pulls[key], 0)
}

func (a *agenda) sliceChanged(delivery client.ObjectKey) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.loop.AddSized(delivery, a.pulls[delivery], 0)
}

// fleetChanged puts none first, or in a fleet that never rests the large ones would never have a turn.
func (a *agenda) fleetChanged(nodes int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for key := range a.pulls {
		a.loop.AddLast(key, time.Duration(nodes)*fleetHold)
	}
}

// putBack queues again a delivery that went first only because its size was not known.
func (a *agenda) putBack(key client.ObjectKey, pulls int) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	known, running := a.pulls[key]
	if !running || kube.Large(known) || !kube.Large(pulls) {
		return false
	}
	a.pulls[key] = pulls
	a.loop.AddSized(key, pulls, 0)
	return true
}
