package registry

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"time"
)

// lookupTimeout is short, since behind a proxy a name often does not resolve here at all.
const lookupTimeout = 2 * time.Second

var errForbidden = errors.New("its address is link-local or that of a metadata service, and is never called")

// numericName is an address in a form that only C libraries take, such as 0x7f.1.
var numericName = regexp.MustCompile(`(^|\.)(\d+|0x[0-9a-f]*)$`)

// guard reports whether an address is forbidden.
type guard func(netip.Addr) bool

// install checks the address that is really dialled, so a name cannot resolve to another after the check.
func (g guard) install(transport *http.Transport, onlyTLS bool) {
	transport.DialContext = (&net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		if dialled, err := netip.ParseAddrPort(address); err != nil || g(dialled.Addr()) {
			return errForbidden
		}
		return nil
	}}).DialContext
	proxyFor := transport.Proxy
	transport.Proxy = func(r *http.Request) (*url.URL, error) {
		proxy, err := proxyFor(r)
		if (onlyTLS && r.URL.Scheme != "https") || (proxy != nil && g.forbidsName(r.Context(), r.URL.Hostname(), net.DefaultResolver.LookupNetIP)) {
			return nil, errForbidden
		}
		return proxy, err
	}
}

// forbidsName judges a host that a proxy would resolve and dial.
func (g guard) forbidsName(ctx context.Context, host string, lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)) bool {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	if address, err := netip.ParseAddr(host); err == nil {
		return g(address)
	}
	if numericName.MatchString(host) || slices.Contains([]string{"metadata", "metadata.google.internal", "metadata.goog", "instance-data", "instance-data.ec2.internal"}, host) {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addresses, _ := lookup(ctx, "ip", host) // Then only the proxy knows the name.
	return slices.ContainsFunc(addresses, g)
}
