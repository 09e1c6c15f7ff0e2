package hub

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"

	"github.com/gorilla/websocket"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

const socketBufferBytes = 1 << 10

func (h *Hub) serveLink(w http.ResponseWriter, r *http.Request) {
	node, err := h.authenticate(r.Context(), r.Header.Get(messages.NodeHeader), peerKey(r))
	if err == nil && !slices.Contains(websocket.Subprotocols(r), messages.Protocol) {
		err = refuse(http.StatusUpgradeRequired, "this hub speaks only %s; upgrade cloudcore before edgecore", messages.Protocol)
	}
	if err == nil && !h.lease.Held() {
		err = errCutOff
	}
	if err != nil {
		h.deny(w, r, err)
		return
	}
	upgrader := websocket.Upgrader{Subprotocols: []string{messages.Protocol}, ReadBufferSize: socketBufferBytes, WriteBufferSize: socketBufferBytes}
	ws, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return // Upgrade has answered.
	}

	log := h.Log.With("node", node.Name, "from", r.RemoteAddr)
	log.Debug("node connected")
	err = newSession(h, node, r.RemoteAddr, messages.NewConn(ws, messages.MaxNodeFrameBytes, func() {})).run(r.Context())
	log.Info("node disconnected", "cause", err)
}

func (h *Hub) authenticate(ctx context.Context, name, key string) (jobs.Assignee, error) {
	if err := checkNodeName(name); err != nil {
		return jobs.Assignee{}, err
	}
	// The cache may not have a node that enrolled a moment ago.
	for _, from := range []client.Reader{h.Cluster.Cache, h.Cluster.Live} {
		var node api.EdgeNode
		if err := from.Get(ctx, client.ObjectKey{Name: name}, &node); client.IgnoreNotFound(err) != nil {
			return jobs.Assignee{}, err
		}
		if node.Spec.PublicKey == key {
			return jobs.Assignee{Name: name, UID: node.UID}, nil
		}
	}
	return jobs.Assignee{}, refuse(http.StatusForbidden, "no EdgeNode named %s has this device's key; run edgecore join again", name)
}

var (
	errReplaced = errors.New("a newer connection of the node replaced this one")
	errCutOff   = errors.New("the hub has lost the API server")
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

func (set *sessionSet) endAll(cause error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, s := range set.byName {
		s.end(cause)
	}
}

func (set *sessionSet) get(name string) *session {
	set.mu.Lock()
	defer set.mu.Unlock()
	return set.byName[name]
}
