// Package peer lets the nodes of a site fetch each blob once between them. They
// need no hub and no leader for it: before a node goes to the registry it
// claims the blob and asks the others, and they follow whoever has the most.
package peer

import (
	"bytes"
	"context"
	"crypto"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"drayage.dev/drayage/edge/internal/budget"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

const (
	// SiteName is the name under which the Store keeps the site.
	SiteName = "site"
	// dropFor is how long a peer that has sent wrong bytes is not asked.
	dropFor = time.Hour
)

// Config is what a Site needs.
type Config struct {
	Name string
	Key  crypto.Signer
	// Listen is the HOST:PORT for peers. Without one the node works alone.
	Listen string
	Store  budget.Store
	Budget *budget.Budget
	// Changed is notified when Describe has news.
	Changed wake.Signal
	Log     *slog.Logger
}

// Site is a node's peers, as the hub has last named them.
type Site struct {
	Config
	client *http.Transport
	wake   wake.Signal

	mu     sync.Mutex
	saved  *messages.Site
	peers  []*peer
	shares map[string][]*peer // By image.
	// dropped holds since when each peer, by its key, has not been asked.
	dropped map[string]time.Time
	// roles are this node's, by blob.
	roles map[string]messages.PeerState_Role
	// downloads counts this node's transfers on the site's link.
	downloads int
	bound     netip.AddrPort
}

// peer is another node. Site.mu guards all but the first three fields.
type peer struct {
	name      string
	key       []byte
	addresses []string

	connected, downloading bool
	// failed is when it was last found out of reach; zero if it answers.
	failed  time.Time
	probing bool
	// preferred is the index of the address that answered last.
	preferred int
}

// New loads the stored site.
func New(config Config) (*Site, error) {
	s := &Site{Config: config, wake: wake.New(), saved: &messages.Site{}, dropped: map[string]time.Time{}, roles: map[string]messages.PeerState_Role{}}
	s.client = &http.Transport{DialTLSContext: s.dial, IdleConnTimeout: idleTimeout / 2, MaxIdleConnsPerHost: 4, DisableCompression: true}
	err := config.Store.Get(SiteName, s.saved)
	s.adopt(s.saved)
	return s, err
}

// Set takes the site of a hub's set.
func (s *Site) Set(set *messages.TaskSet) {
	site := set.GetSite()
	if site == nil {
		site = &messages.Site{}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.adopt(site)
	s.wake.Notify()
	if proto.Equal(site, s.saved) {
		return
	}
	if err := s.Store.Put(SiteName, site); err != nil {
		s.Log.Error("cannot store the site's peers; going on from memory", "error", err)
		return
	}
	s.saved = site
}

func (s *Site) adopt(site *messages.Site) {
	if s.Listen == "" {
		return
	}
	known := s.peers
	s.peers, s.shares = nil, map[string][]*peer{}
	for _, named := range site.GetPeers() {
		p := &peer{name: named.GetName(), key: named.GetPublicKey(), addresses: named.GetAddresses()}
		if i := slices.IndexFunc(known, func(old *peer) bool {
			return old.name == p.name && bytes.Equal(old.key, p.key) && slices.Equal(old.addresses, p.addresses)
		}); i >= 0 {
			p = known[i]
		}
		p.connected, s.peers = named.GetConnected(), append(s.peers, p)
	}
	for _, share := range site.GetShares() {
		for _, i := range share.GetPeers() {
			if int(i) < len(s.peers) {
				s.shares[share.GetImage()] = append(s.shares[share.GetImage()], s.peers[i])
			}
		}
	}
}

// Shares reports whether any peer is to have the image too.
func (s *Site) Shares(image string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.shares[image]) > 0
}

// sharing gives those peers, apart from the dropped ones, which it names.
func (s *Site) sharing(image string) (peers []*peer, dropped []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, p := range s.shares[image] {
		if since, is := s.dropped[string(p.key)]; is && time.Since(since) < dropFor {
			dropped = append(dropped, p.name)
		} else {
			peers = append(peers, p)
		}
	}
	return peers, dropped
}

func (s *Site) drop(p *peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.dropped[string(p.key)] = time.Now()
}

func (s *Site) setRole(blob string, role messages.PeerState_Role) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.roles[blob] = role; role == messages.PeerState_ROLE_NONE {
		delete(s.roles, blob)
	}
}

func (s *Site) state(blob string) *messages.PeerState {
	s.mu.Lock()
	defer s.mu.Unlock()
	return &messages.PeerState{Role: s.roles[blob], Downloading: s.downloads > 0, Limited: s.Budget.LimitsRate()}
}

// Run keeps the node's share of the site's rate current, until ctx is done.
func (s *Site) Run(ctx context.Context) error {
	defer s.client.CloseIdleConnections()
	for was := false; ctx.Err() == nil; {
		wait, is := time.Hour, s.state("").GetDownloading()
		if is || was {
			s.census(ctx)
		}
		if was = is; is {
			wait = watchInterval
		}
		s.wake.Wait(ctx, wait)
	}
	return nil
}
