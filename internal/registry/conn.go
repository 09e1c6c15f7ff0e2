package registry

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"

	"drayage.dev/drayage/internal/metered"
)

// idleConnections covers a node's three layers and a document.
const idleConnections = 4

// watch makes a transport that meters its connections, notices a stall, and keeps off forbidden addresses.
func watch(library *http.Transport, options Options) *http.Transport {
	transport := library.Clone()
	if options.Forbidden != nil {
		guard(options.Forbidden).install(transport, options.Public)
	}
	if options.Public && transport.TLSClientConfig != nil {
		transport.TLSClientConfig.Certificates = nil
	}
	transport.DialContext = metered.Dialer(transport.DialContext, options.Meter)
	transport.TLSHandshakeTimeout, transport.ResponseHeaderTimeout, transport.MaxIdleConnsPerHost = 0, 0, idleConnections
	// Layers are compressed already, and an offset into a re-encoded body means nothing.
	transport.DisableCompression = true
	return transport
}

// plainFallback tries HTTPS and then HTTP at one host: a registry on loopback, or one that hosts.toml gives both
// http:// and TLS settings. The library's own would do so for a token service too, and knows only some servers' errors.
type plainFallback struct {
	*http.Transport
	host string
	// secure and plain say which has answered.
	secure, plain atomic.Bool
}

func (f *plainFallback) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Host != f.host || r.URL.Scheme != "https" || f.secure.Load() {
		return f.Transport.RoundTrip(r)
	}
	if !f.plain.Load() {
		trace := &httptrace.ClientTrace{TLSHandshakeDone: func(_ tls.ConnectionState, err error) {
			if err == nil {
				f.secure.Store(true)
			}
		}}
		response, err := f.Transport.RoundTrip(r.WithContext(httptrace.WithClientTrace(r.Context(), trace)))
		if err == nil || f.secure.Load() || !mayBePlain(err, r.URL.Port()) {
			return response, err
		}
	}
	plain := r.Clone(r.Context())
	plain.URL.Scheme = "http"
	if r.GetBody != nil {
		plain.Body, _ = r.GetBody() // It is a string.
	}
	response, err := f.Transport.RoundTrip(plain)
	// 400 is what a TLS server says to plain HTTP.
	if err == nil && response.StatusCode != http.StatusBadRequest {
		f.plain.Store(true)
	}
	return response, err
}

// mayBePlain judges an error from before the end of a TLS handshake.
func mayBePlain(err error, port string) bool {
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "dial" {
		return port == "" // The scheme changes the port too.
	}
	_, notTLS := errors.AsType[tls.RecordHeaderError](err)
	return notTLS || isTimeout(err) || errors.Is(err, io.EOF)
}
