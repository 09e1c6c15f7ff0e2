package hub

import (
	"sync"
)

// sessionSet holds each node's newest connection to this hub.
type sessionSet struct {
	mu     sync.Mutex
	byName map[string]*session
}

func newSessionSet() *sessionSet { return &sessionSet{byName: map[string]*session{}} }

func (set *sessionSet) add(s *session) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if old := set.byName[s.node.Name]; old != nil {
		old.end(errReplaced)
	}
	set.byName[s.node.Name] = s
}

// remove leaves a newer connection of the same node in place.
func (set *sessionSet) remove(s *session) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.byName[s.node.Name] == s {
		delete(set.byName, s.node.Name)
	}
}

func (set *sessionSet) each(do func(*session)) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, s := range set.byName {
		do(s)
	}
}

func (set *sessionSet) get(name string) *session {
	set.mu.Lock()
	defer set.mu.Unlock()
	return set.byName[name]
}

// Links counts the nodes that are connected to this hub.
func (h *Hub) Links() int {
	h.sessions.mu.Lock()
	defer h.sessions.mu.Unlock()
	return len(h.sessions.byName)
}
