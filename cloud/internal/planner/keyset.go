package planner

import (
	"sync"

	"sigs.k8s.io/controller-runtime/pkg/client"
)

// keySet is a set of objects that several watches share.
type keySet struct {
	mu   sync.Mutex
	keys map[client.ObjectKey]bool
}

func newKeySet() *keySet { return &keySet{keys: map[client.ObjectKey]bool{}} }

func (s *keySet) set(key client.ObjectKey, member bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if member {
		s.keys[key] = true
	} else {
		delete(s.keys, key)
	}
}

func (s *keySet) each(do func(client.ObjectKey)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for key := range s.keys {
		do(key)
	}
}
