package presence

import (
	"maps"
	"slices"
	"sync"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// census holds the names of the connected nodes by hub, so that an idle fleet costs a sweep nothing.
type census struct {
	mu    sync.Mutex
	byHub map[string]map[string]bool
}

func (c *census) update(before, after *api.EdgeNode) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if before != nil {
		hub := before.Status.Connection.Hub
		if delete(c.byHub[hub], before.Name); len(c.byHub[hub]) == 0 {
			delete(c.byHub, hub)
		}
	}
	if after != nil && Connected(after) {
		hub := after.Status.Connection.Hub
		if c.byHub[hub] == nil {
			c.byHub[hub] = map[string]bool{}
		}
		c.byHub[hub][after.Name] = true
	}
}

func (c *census) hubs() map[string]bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	hubs := map[string]bool{}
	for hub := range c.byHub {
		hubs[hub] = true
	}
	return hubs
}

func (c *census) nodesOf(hub string) []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Keys(c.byHub[hub]))
}
