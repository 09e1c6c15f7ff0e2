// Package hub enrols nodes, holds their connections, sends them their tasks
// and writes their reports to the API server. Every replica runs one, and it
// keeps nothing that it cannot read again.
package hub

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/fleet"
	"drayage.dev/drayage/cloud/internal/kube"
	"drayage.dev/drayage/cloud/internal/metrics"
	"drayage.dev/drayage/cloud/internal/presence"
	"drayage.dev/drayage/internal/pki"
	"drayage.dev/drayage/internal/wake"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

const (
	// handshakeTimeout allows for a satellite link that loses packets.
	handshakeTimeout = 45 * time.Second
	shutdownTimeout  = 5 * time.Second
	maxHeaderBytes   = 8 << 10
	presenceWriters  = 8
)

// Config is what a Hub needs.
type Config struct {
	Cluster  *kube.Cluster
	Listener net.Listener
	// Addresses are where nodes reach the hub, for join commands.
	Addresses []string
	// Replica names this cloudcore among its peers.
	Replica string
	Limits  Limits
	Metrics *metrics.Metrics
	Log     *slog.Logger
}

// Hub serves nodes.
type Hub struct {
	Config
	lease     *presence.Lease
	board     *board
	fleet     *fleet.Fleet
	roster    *roster
	tasks     *taskBuilder
	reports   *reportWriter
	sessions  *sessionSet
	door      *door
	authority *authority
	// tokenUses keeps this hub's own enrolments from racing for a token's count.
	tokenUses sync.Mutex
	// presenceLoop takes the names of nodes whose status may be out of date.
	presenceLoop kube.Loop
	// siteLoop takes the names of sites whose nodes may have news.
	siteLoop kube.Loop
	ready    atomic.Bool
}

// New prepares a hub.
func New(config Config) *Hub {
	return &Hub{
		Config:    config,
		lease:     presence.NewLease(config.Cluster, config.Replica),
		board:     newBoard(),
		fleet:     fleet.New(config.Cluster),
		roster:    newRoster(),
		tasks:     newTaskBuilder(config.Cluster),
		sessions:  newSessionSet(),
		door:      newDoor(config.Limits),
		authority: &authority{cluster: config.Cluster, addresses: config.Addresses},
	}
}

// Ready reports whether the hub takes nodes.
func (h *Hub) Ready() bool { return h.ready.Load() && h.lease.Held() }

// Run serves until ctx is done, then hangs up and records that it has.
func (h *Hub) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	h.presenceLoop, h.siteLoop = kube.NewLoop(ctx), kube.NewLoop(ctx)
	h.reports = newReportWriter(ctx, h.Cluster, h.Metrics, h.Log)
	if err := h.prepare(ctx); err != nil {
		return err
	}

	var background sync.WaitGroup
	background.Go(func() { h.lease.Keep(ctx, h.Log) })
	background.Go(func() { h.presenceLoop.Run(ctx, h.Log, presenceWriters, h.recordPresence) })
	background.Go(func() { h.siteLoop.Run(ctx, h.Log, 1, h.tellSite) })
	background.Go(func() { h.keepHouse(ctx) })
	background.Go(func() { h.reports.run(ctx) })
	background.Go(func() { h.followSecrets(ctx) })
	background.Go(func() { h.followCA(ctx) })

	err := h.serve(ctx)
	cancel()
	background.Wait()
	h.leave(context.WithoutCancel(ctx))
	return err
}

// prepare returns once the hub can tell a node the whole truth.
func (h *Hub) prepare(ctx context.Context) error {
	err := kube.Retry(ctx, h.Log, func() error {
		if _, err := h.authority.refresh(ctx); err != nil {
			return err
		}
		return h.lease.Renew(ctx)
	})
	return errors.Join(err,
		h.fleet.Watch(ctx, h.nodeChanged),
		kube.Watch(ctx, h.Cluster, &api.ImageDeliverySlice{}, func(before, after *api.ImageDeliverySlice) {
			key := client.ObjectKeyFromObject(cmp.Or(after, before))
			// The roster comes first, so that no node has a task before it has its peers.
			sharing := h.roster.update(key, after)
			h.wake(h.board.update(key, after))
			h.wakeSites(sharing)
		}),
		kube.Watch(ctx, h.Cluster, &api.EdgeNode{}, func(before, after *api.EdgeNode) {
			node := cmp.Or(after, before)
			// A removal must not wait its turn behind a storm's writes.
			if s := h.sessions.get(node.Name); s != nil && s.node.UID == node.UID && (after == nil || after.DeletionTimestamp != nil) {
				s.end(errRemoved)
			}
			h.presenceLoop.Add(client.ObjectKeyFromObject(node))
		}))
}

func (h *Hub) serve(ctx context.Context) error {
	mux := http.NewServeMux()
	mux.HandleFunc("POST "+messages.EnrolPath, h.serveEnrolment)
	mux.HandleFunc("GET "+messages.LinkPath, func(w http.ResponseWriter, r *http.Request) { h.serveLink(ctx, w, r) })
	server := &http.Server{
		Handler:        mux,
		ReadTimeout:    handshakeTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		BaseContext:    func(net.Listener) context.Context { return ctx },
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateHijacked || state == http.StateClosed {
				h.door.leave(conn.(*tls.Conn).NetConn())
			}
		},
		// Balancers' probes and port scanners fail the handshake all day.
		ErrorLog: slog.NewLogLogger(h.Log.Handler(), slog.LevelDebug),
	}
	server.SetKeepAlivesEnabled(false)
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()

	h.ready.Store(true)
	defer h.ready.Store(false)
	h.Log.Info("hub is serving", "address", h.Listener.Addr().String())
	return server.Serve(tls.NewListener(guardedListener{h.Listener, h.door, h.Metrics}, pki.ServerConfig(h.authority.certificate)))
}

func (h *Hub) keepHouse(ctx context.Context) {
	for wake.Sleep(ctx, time.Second) {
		// With the Lease lapsed the nodes count as offline, and another replica may still have the API server.
		if !h.lease.Held() {
			h.sessions.each(func(s *session) { s.end(errCutOff) })
		}
		h.door.forgetQuietNodes(time.Now())
	}
}

func (h *Hub) wake(nodes []jobs.Assignee) {
	for _, node := range nodes {
		if s := h.sessions.get(node.Name); s != nil {
			s.wake()
		}
	}
}
