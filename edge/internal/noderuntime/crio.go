package noderuntime

import (
	"cmp"
	"context"
	"net"
	"strings"
	"time"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/imagestore/cri"
	"drayage.dev/drayage/edge/internal/imagestore/engine"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
)

const (
	crioName = "cri-o"
	// podmanPatience outlasts a restart or an upgrade of Podman. A plain pull would throw away what has been fetched, and use no delta.
	podmanPatience = 10 * time.Minute
)

// podmanOutage is what the node knows of the Podman beside its CRI-O.
type podmanOutage struct {
	// expected means that it has served, or listens.
	expected bool
	// since is when it began to fail; zero while it serves.
	since time.Time
}

func (o podmanOutage) failedAt(now time.Time, listens bool) (_ podmanOutage, wait bool) {
	if o.expected = o.expected || listens; o.expected && o.since.IsZero() {
		o.since = now
	}
	return o, o.expected && now.Sub(o.since) < podmanPatience
}

// besidePodman gives a CRI-O its images through the device's Podman. Failing that, it leaves it with plain pulls and the cause.
func (r *Runtime) besidePodman(ctx context.Context, plain cri.Store) (imagestore.Store, error) {
	found, err := r.detectEngine(ctx, r.podman)
	silent, whyNot := err, "CRI-O takes images only from its own pull or from Podman, which does not answer; install that, and "+PodmanHint(podmanSocket)
	if err == nil && found.engine.Podman {
		store, err := engine.ForCRIO(ctx, found.store, plain, r.options.Endpoint)
		if err == nil {
			r.podmanOutage.Store(&podmanOutage{expected: true})
			return store, nil
		}
		if whyNot = err.Error(); fault.Is(err, reason.RuntimeUnavailable) {
			silent = err
		}
	}
	if silent != nil && r.options.AwaitPodman {
		outage, wait := cmp.Or(r.podmanOutage.Load(), &podmanOutage{}).failedAt(time.Now(), accepts(r.podman.Socket()))
		if r.podmanOutage.Store(&outage); wait {
			return nil, fault.New(reason.RuntimeUnavailable, "CRI-O's images wait up to %d minutes for Podman, before plain pulls take over: %s", podmanPatience/time.Minute, fault.Of(silent).Message)
		}
	}
	plain.Described.NoFetching = whyNot
	return plain, nil
}

// accepts is true of a socket that systemd keeps open, whatever the state of its service.
func accepts(endpoint string) bool {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: strings.TrimPrefix(endpoint, "unix://")})
	if err == nil {
		_ = conn.Close() // It has carried nothing.
	}
	return err == nil
}
