package hub

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"drayage.dev/drayage/cloud/internal/metrics"
	"drayage.dev/drayage/pkg/messages"
)

const (
	// maxHint is the longest that a busy hub sends a caller away for.
	maxHint = time.Minute
	// One node may open this many links in a row, then one each interval. Each costs API writes.
	nodeLinkBurst    = 20
	nodeLinkInterval = 2 * time.Second
	// sendBufferBytes keeps the kernel from holding megabytes for a node that does not read.
	sendBufferBytes = 64 << 10
	// slowHandshake is the age at which one makes way when the hub is full.
	slowHandshake  = 10 * time.Second
	refusalsLogged = 10 // A second.
)

// Limits are what one hub takes.
type Limits struct {
	// Handshakes counts connections that are not yet links.
	Handshakes int
	// Twice each rate may come at once.
	LinksPerSecond, EnrolmentsPerSecond int
}

// door decides who comes in now, and tells the rest when to come back. Joined
// nodes, enrolments and strangers each have a budget, so none uses up another's.
type door struct {
	limits     Limits
	refusalLog *rate.Limiter

	mu                           sync.Mutex
	links, enrolments, strangers pacer
	// crowd only books, for those who are turned away before anyone knows who they are.
	crowd  pacer
	byNode map[string]*rate.Limiter
	// shaking holds the connections in their handshake, oldest first, by source.
	shaking  map[netip.Prefix][]handshake
	inFlight int
}

type handshake struct {
	net.Conn
	began time.Time
}

func newDoor(limits Limits) *door {
	return &door{
		limits: limits, refusalLog: rate.NewLimiter(refusalsLogged, 10*refusalsLogged),
		links: newPacer(limits.LinksPerSecond), enrolments: newPacer(limits.EnrolmentsPerSecond), strangers: newPacer(limits.EnrolmentsPerSecond),
		crowd: newPacer(limits.LinksPerSecond), byNode: map[string]*rate.Limiter{}, shaking: map[netip.Prefix][]handshake{},
	}
}

// pacer gives each caller that it turns away the next free moment, so that a
// storm comes back as a queue.
type pacer struct {
	*rate.Limiter
	booked time.Time
}

func newPacer(perSecond int) pacer {
	return pacer{Limiter: rate.NewLimiter(rate.Limit(perSecond), 2*perSecond)}
}

func (p *pacer) book(now time.Time) time.Duration {
	wait := max(p.booked.Sub(now), 0) + time.Second/time.Duration(p.Limit())
	if wait > maxHint {
		return maxHint/2 + rand.N(maxHint/2)
	}
	p.booked = now.Add(wait)
	return wait
}

func (p *pacer) admit(now time.Time, status int, what string) error {
	if p.AllowN(now, 1) {
		return nil
	}
	return putOff(status, p.book(now), fmt.Sprintf("the hub takes %.0f %s a second", p.Limit(), what))
}

func (d *door) admitEnrolment(now time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.enrolments.admit(now, http.StatusTooManyRequests, "enrolments")
}

// admitStranger guards the API read that a key which the cache lacks costs.
func (d *door) admitStranger(now time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.strangers.admit(now, http.StatusTooManyRequests, "unknown keys")
}

func (d *door) admitLink(node string, now time.Time) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	own := d.byNode[node]
	if own == nil {
		own = rate.NewLimiter(rate.Every(nodeLinkInterval), nodeLinkBurst)
		d.byNode[node] = own
	}
	if !own.AllowN(now, 1) {
		return putOff(http.StatusTooManyRequests, nodeLinkInterval, "this node connects too often")
	}
	return d.links.admit(now, http.StatusServiceUnavailable, "links")
}

func (d *door) forgetQuietNodes(now time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.byNode, func(_ string, own *rate.Limiter) bool { return own.TokensAt(now) >= nodeLinkBurst })
}

// enter returns the connection, if any, that there is no room for. When the hub
// is full, a slow handshake makes way, or a source with many for one with few. A cap
// for each source would throttle a whole fleet behind one balancer.
func (d *door) enter(conn net.Conn, now time.Time) (surplus net.Conn, wait time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	source := sourceOf(conn)
	if d.inFlight >= d.limits.Handshakes {
		if surplus = d.makesWay(source, now); surplus == nil {
			return conn, d.crowd.book(now)
		}
		d.remove(surplus)
	}
	d.shaking[source] = append(d.shaking[source], handshake{conn, now})
	d.inFlight++
	return surplus, 0
}

func (d *door) makesWay(newcomer netip.Prefix, now time.Time) net.Conn {
	var most []handshake
	for _, all := range d.shaking {
		if now.Sub(all[0].began) > slowHandshake {
			return all[0].Conn
		}
		if len(all) > len(most) {
			most = all
		}
	}
	if len(most) > len(d.shaking[newcomer])+1 {
		return most[0].Conn
	}
	return nil
}

func (d *door) leave(conn net.Conn) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.remove(conn)
}

func (d *door) remove(conn net.Conn) {
	source := sourceOf(conn)
	if i := slices.IndexFunc(d.shaking[source], func(h handshake) bool { return h.Conn == conn }); i >= 0 {
		d.shaking[source] = slices.Delete(d.shaking[source], i, i+1)
		d.inFlight--
	}
	if len(d.shaking[source]) == 0 {
		delete(d.shaking, source)
	}
}

// sourceOf takes a whole IPv6 network for one source, since one host may use all of it.
func sourceOf(conn net.Conn) netip.Prefix {
	address := conn.RemoteAddr().(*net.TCPAddr).AddrPort().Addr().Unmap()
	source, _ := address.Prefix(min(address.BitLen(), 64)) // The length fits.
	return source
}

// guardedListener turns connections away before they cost a handshake.
type guardedListener struct {
	net.Listener
	door    *door
	metrics *metrics.Metrics
}

func (l guardedListener) Accept() (net.Conn, error) {
	for {
		conn, err := l.Listener.Accept()
		if err != nil {
			return nil, err
		}
		surplus, wait := l.door.enter(conn, time.Now())
		if surplus == conn {
			// A new socket's buffer has room for this, and a node that misses it backs off anyway.
			_, _ = conn.Write(append([]byte(messages.Busy), byte(wholeSeconds(wait))))
		}
		if surplus != nil {
			l.metrics.Refused(metrics.Crowded)
			_ = surplus.Close()
		}
		if surplus != conn {
			if tcp, ok := conn.(*net.TCPConn); ok {
				_ = tcp.SetWriteBuffer(sendBufferBytes) // Without it, the kernel's own limit holds.
			}
			return conn, nil
		}
	}
}
