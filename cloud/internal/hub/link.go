package hub

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/gorilla/websocket"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/presence"
	"drayage.dev/drayage/internal/text"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

const (
	socketBufferBytes = 1 << 10
	maxRunNameBytes   = 32
	// cloneWait keeps two devices with one key from spending their links on handshakes.
	cloneWait = 5 * time.Minute
)

// serveLink returns once the link is open, which frees the HTTP server's buffers
// and the stack that the handshake grew. The link lasts until life is done.
func (h *Hub) serveLink(life context.Context, w http.ResponseWriter, r *http.Request) {
	from := runOf(r.Header.Get(messages.RunHeader))
	node, err := h.admit(r, from)
	if err != nil {
		h.deny(w, r, err)
		return
	}
	upgrader := websocket.Upgrader{Subprotocols: []string{messages.Protocol}, ReadBufferSize: socketBufferBytes, WriteBufferSize: socketBufferBytes}
	ws, err := upgrader.Upgrade(w, r, nil)
	if err != nil {
		return // Upgrade has answered.
	}
	s := &session{
		hub: h, node: jobs.Assignee{Name: node.Name, UID: node.UID}, address: r.RemoteAddr, run: from,
		conn: messages.NewConn(ws, messages.MaxNodeFrameBytes, func() {}),
	}
	go func() {
		h.Log.Debug("node connected", "node", s.node.Name, "from", s.address)
		err := s.serve(life)
		h.Log.Info("node disconnected", "node", s.node.Name, "from", s.address, "cause", err)
	}()
}

func (h *Hub) admit(r *http.Request, from run) (*api.EdgeNode, error) {
	node, err := h.authenticate(r.Context(), r.Header.Get(messages.NodeHeader), peerKey(r))
	switch {
	case err != nil:
		return nil, err
	case !slices.Contains(websocket.Subprotocols(r), messages.Protocol):
		return nil, refuse(http.StatusUpgradeRequired, "this hub speaks only %s; upgrade cloudcore before edgecore", messages.Protocol)
	case !h.lease.Held():
		return nil, errCutOff
	case presence.Cloned(node) && presence.Connected(node) && from.displaced(node):
		return nil, h.refuseClone(r.Context(), node, r.RemoteAddr)
	}
	return node, h.door.admitLink(node.Name, time.Now())
}

func (h *Hub) authenticate(ctx context.Context, name, key string) (*api.EdgeNode, error) {
	if err := checkNodeName(name); err != nil {
		return nil, err
	}
	// The cache may not have a node that enrolled a moment ago.
	for i, from := range []client.Reader{h.Cluster.Cache, h.Cluster.Live} {
		if i > 0 {
			if err := h.door.admitStranger(time.Now()); err != nil {
				return nil, err
			}
		}
		node := &api.EdgeNode{}
		if err := from.Get(ctx, client.ObjectKey{Name: name}, node); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if node.Spec.PublicKey == key && node.DeletionTimestamp == nil {
			return node, nil
		}
	}
	return nil, refuse(http.StatusForbidden, "no EdgeNode named %s has this device's key; run edgecore join again", name)
}

// refuseClone leaves the node with the device that has it, and keeps the warning fresh.
func (h *Hub) refuseClone(ctx context.Context, node *api.EdgeNode, address string) error {
	if time.Since(node.Status.Takeovers.LastTime.Time) > cloneWait/2 {
		presence.NoteTakeover(&node.Status, address, time.Now())
		_ = h.Cluster.Live.Status().Update(ctx, node) // The next refusal tries again.
	}
	return putOff(http.StatusConflict, cloneWait, "another device uses this node's key; on the copy, run edgecore reset and join under a name of its own")
}

// run is one start of an edgecore. An early edgecore does not name it.
type run struct {
	name  string
	links int
}

func runOf(header string) (r run) {
	_, _ = fmt.Sscan(header, &r.name, &r.links) // What is missing stays zero.
	r.name = text.Clean(r.name, maxRunNameBytes)
	return r
}

// displaced reports whether another run has had the node since this one did.
func (r run) displaced(node *api.EdgeNode) bool {
	latest := node.Status.Connection.Run
	return r.links > 0 && latest != "" && latest != r.name
}
