// Package registry reads manifests and blobs from registries, by the route that
// the runtime would take, for a node and for the depot. Each mirror is a source of
// its own. Its errors are faults.
package registry

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"k8s.io/utils/lru"

	"drayage.dev/drayage/internal/metered"
	"drayage.dev/drayage/internal/source"
)

// routeLifetime is how long connections and tokens are shared, and so how long a
// token outlives its task in memory.
const routeLifetime = 5 * time.Minute

// Options vary a Client.
type Options struct {
	Meter metered.Meter
	// Forbidden, if set, says which addresses are never called, whatever a name, a redirect or a realm says.
	Forbidden func(netip.Addr) bool
	// Public, with Forbidden, treats plain HTTP as such an address. It also leaves out the headers and client certificates of hosts.toml.
	Public bool
	// NoPortals skips the HEAD that keeps a captive portal's page off a metered link.
	NoPortals bool
}

// Client shares connections and tokens among pulls. On a satellite
// link, each that is made anew costs seconds.
type Client struct {
	options Options
	waits   firstByteWaits
	// largeManifests has a place for each that is being read.
	largeManifests chan struct{}

	mu     sync.Mutex
	routes map[routeKey]*route
}

type routeKey struct {
	host source.Host
	// files changes with the registry's directory of hosts.toml and certificates.
	files string
}

// route is the hosts of one registry, its mirrors first.
type route struct{ hosts []*host }

// NewClient prepares a Client.
func NewClient(options Options) *Client {
	return &Client{
		options: options, routes: map[routeKey]*route{},
		waits: firstByteWaits{lru.New(maxLateAnswers)}, largeManifests: make(chan struct{}, maxLargeManifests),
	}
}

// Sources implements source.Provider.
func (c *Client) Sources(ctx context.Context, request source.Request) ([]source.Source, error) {
	given := request.Hosts
	if len(given) == 0 {
		given = []source.Host{{Address: request.Name.Registry}}
	}
	var sources []source.Source
	var last *repository
	for _, settings := range given {
		route, err := c.route(ctx, settings, request.HostsDirs)
		if err != nil {
			return nil, fmt.Errorf("reading the hosts.toml or the certificates of %s: %w", settings.Address, err)
		}
		for _, h := range route.hosts {
			last = &repository{host: h, index: len(sources), mirror: true, name: request.Name, login: request.Login}
			if last.name.Path = cmp.Or(settings.Repository, last.name.Path); settings.Anonymous {
				last.login = nil
			}
			sources = append(sources, last)
		}
	}
	last.mirror = false
	return append(sources, layerURLs{last.host}), nil
}

func (c *Client) route(ctx context.Context, settings source.Host, hostsDirs []string) (*route, error) {
	dir, err := hostDir(settings.Address, hostsDirs)
	if err != nil {
		return nil, err
	}
	settings.Repository = "" // All repositories share the connections.
	key := routeKey{settings, fingerprint(dir)}
	c.mu.Lock()
	defer c.mu.Unlock()
	// After a certificate has failed, the files that hosts.toml names may have been mended.
	if known := c.routes[key]; known != nil && !slices.ContainsFunc(known.hosts, func(h *host) bool { return h.intercepted.Load() }) {
		return known, nil
	}
	hosts, err := c.loadHosts(ctx, settings, dir)
	if err != nil {
		return nil, err
	}
	made := &route{hosts}
	c.routes[key] = made
	time.AfterFunc(routeLifetime, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.routes[key] == made {
			delete(c.routes, key)
		}
	})
	return made, nil
}
