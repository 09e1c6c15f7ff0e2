package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"
)

const (
	// stallLimit is how long a connection may carry nothing. It is watched on
	// the socket, so that no line is too slow while it moves at all.
	stallLimit   = 25 * time.Second
	maxRedirects = 10
)

// errStalled is no net.Error, or the library would wait for it five times over.
var errStalled = errors.New("the connection stalled")

// guard adds to one of the library's clients what it lacks. mu is held.
func (r *Repository) guard(client *http.Client) error {
	transport, ok := client.Transport.(*http.Transport)
	if !ok {
		return nil // A copy of a client that is guarded already.
	}
	// The library clones its transport for hosts with TLS settings, so it must stay as it is.
	transport = transport.Clone()
	dial := transport.DialContext
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		dialCtx, cancel := context.WithTimeout(ctx, stallLimit)
		defer cancel()
		conn, err := dial(dialCtx, network, address)
		if err != nil {
			return nil, err
		}
		return watchedConn{conn, r.meter}, nil
	}
	transport.TLSHandshakeTimeout, transport.ResponseHeaderTimeout = 0, 0
	r.transports = append(r.transports, transport)
	client.Transport, client.CheckRedirect = guardedTransport{transport, r}, checkRedirect
	return nil
}

type watchedConn struct {
	net.Conn
	meter Meter
}

func (c watchedConn) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(stallLimit)); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(p[:min(len(p), c.meter.Piece())])
	c.meter.Spend(n)
	return n, err
}

// Write gives the answer its full time, however long the connection sat idle.
func (c watchedConn) Write(p []byte) (int, error) {
	c.meter.Spend(len(p))
	if err := c.SetDeadline(time.Now().Add(stallLimit)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

type guardedTransport struct {
	*http.Transport
	repository *Repository
}

func (t guardedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	call := callOf(request.Context())
	if err := call.interrupted(request); err != nil {
		return nil, err
	}
	// Layers are compressed already, and an offset into a re-encoded body means nothing.
	request = request.Clone(request.Context())
	request.Header.Set("Accept-Encoding", "identity")
	response, err := t.Transport.RoundTrip(request)
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		err = fmt.Errorf("%w: nothing came from %s for %s", errStalled, request.URL.Host, stallLimit)
	}
	if err == nil {
		t.repository.observe(request, response.StatusCode)
	}
	return call.note(request, response, err)
}

// authorizingRedirects lets a host that a redirect leads to get its own token,
// as a vanity name in front of another registry needs.
func authorizingRedirects(host docker.RegistryHost) *http.Client {
	client := *host.Client
	client.CheckRedirect = func(request *http.Request, via []*http.Request) error {
		if err := checkRedirect(request, via); err != nil || request.URL.Host == via[0].URL.Host {
			return err
		}
		return host.Authorizer.Authorize(request.Context(), request)
	}
	return &client
}

// checkRedirect lets only harmless headers follow to another origin. net/http
// would send the login on to any subdomain or port.
func checkRedirect(request *http.Request, via []*http.Request) error {
	first := via[0]
	switch {
	case len(via) >= maxRedirects:
		return fmt.Errorf("stopped after %d redirects", maxRedirects)
	case request.URL.Scheme == first.URL.Scheme && request.URL.Host == first.URL.Host:
		return nil
	case request.Method == http.MethodPost:
		return fmt.Errorf("%s redirects a login to %s, where it is not sent", first.URL.Host, request.URL.Host)
	}
	maps.DeleteFunc(request.Header, func(name string, _ []string) bool {
		return !slices.Contains([]string{"Accept", "Range", "User-Agent"}, name)
	})
	return nil
}
