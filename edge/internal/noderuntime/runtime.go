// Package noderuntime connects to the node's container runtime, and chooses its image store.
package noderuntime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/containerd/platforms"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/imagestore/containerd"
	"drayage.dev/drayage/edge/internal/imagestore/cri"
	"drayage.dev/drayage/edge/internal/imagestore/engine"
	"drayage.dev/drayage/edge/internal/nodedir"
	"drayage.dev/drayage/internal/fault"
)

const detectTimeout = 30 * time.Second

// The defaults of a node.
const (
	DefaultEndpoint  = cri.DefaultEndpoint
	DefaultNamespace = containerd.CRINamespace
)

// Options say which runtime to use, and how.
type Options struct {
	// Endpoint is the socket of containerd, of any other CRI runtime, of Docker or of Podman.
	Endpoint string
	// Namespace is containerd's, and is empty for the default one. Docker's stands for the Docker at DockerHost.
	Namespace, DockerHost string
	// PodmanHost is the socket of a Podman that may share a CRI-O's store. It is empty for the usual one.
	PodmanHost string
	// AwaitPodman has a CRI-O wait out an outage of that Podman, which only a daemon has the time for.
	AwaitPodman bool
	// Spool is a directory for the blobs of a runtime that has no place for them.
	Spool string
	// HostsDirs, ConfigFile and PullWithCRI are as in containerd.Options.
	HostsDirs, ConfigFile string
	PullWithCRI           bool
}

// OptionsOf gives those that a node has joined with.
func OptionsOf(dir nodedir.Dir, config nodedir.Config) Options {
	return Options{Endpoint: cmp.Or(config.RuntimeEndpoint, DefaultEndpoint), Namespace: config.ContainerdNamespace, DockerHost: config.DockerHost, Spool: dir.Spool()}
}

// Runtime is the node's container runtime, which need not be up yet.
type Runtime struct {
	options Options
	log     *slog.Logger
	// The endpoint is one of these two, and its first answer says which.
	grpc   *grpcRuntime
	http   *engine.Daemon
	isGRPC atomic.Bool
	// docker is the device's Docker, if it has one. engine is that or http, once the node is known to deliver to it.
	docker *engine.Daemon
	engine atomic.Pointer[engine.Daemon]
	// podman is the device's Podman, if it has one.
	podman *engine.Daemon

	latest       atomic.Pointer[detected]
	described    atomic.Pointer[description]
	podmanOutage atomic.Pointer[podmanOutage]

	mu sync.Mutex
	// underDocker has each containerd that Docker has named as its image store.
	underDocker map[engine.Containerd]*grpcRuntime
}

// detected is a store, and the connection to its containerd or CRI when it was found. A daemon's restart ends its connection.
type detected struct {
	store      imagestore.Store
	over       *grpcRuntime
	connection int64
	engine     engine.Identity
}

// Endpoint writes a socket's path or unix:// address in its one full form.
func Endpoint(s string) (string, error) { return cri.Endpoint(s) }

// Dial prepares the connections, which are made and mended as calls need them.
func Dial(o Options, log *slog.Logger) (_ *Runtime, err error) {
	if o.Endpoint, err = Endpoint(o.Endpoint); err != nil {
		return nil, err
	}
	o.Namespace = cmp.Or(o.Namespace, DefaultNamespace)
	if o.PullWithCRI && o.Namespace != DefaultNamespace {
		return nil, fmt.Errorf("CRI pulls only into the namespace %s, and this node has joined with %s; drop --pull-with cri", DefaultNamespace, o.Namespace)
	}
	forEngine := engine.Options{Spool: o.Spool, HostsDirs: filepath.SplitList(o.HostsDirs), RunsPods: cri.HasKubelet(), Platform: platforms.DefaultSpec()}
	r := &Runtime{
		options: o, log: log, underDocker: map[engine.Containerd]*grpcRuntime{},
		http: engine.New(o.Endpoint, forEngine, log), docker: engine.New(cmp.Or(LocalDockerHost(), o.DockerHost, dockerSocket), forEngine, log),
		podman: engine.New(cmp.Or(o.PodmanHost, podmanSocket), forEngine, log),
	}
	r.grpc, err = dialGRPC(r.forContainerd(o.Endpoint, o.Namespace), log)
	return r, err
}

func (r *Runtime) forContainerd(endpoint, namespace string) containerd.Options {
	return containerd.Options{Endpoint: endpoint, Namespace: namespace, HostsDirs: r.options.HostsDirs, ConfigFile: r.options.ConfigFile, PullWithCRI: r.options.PullWithCRI}
}

// Close drops the connections.
func (r *Runtime) Close() error {
	r.http.Close()
	r.docker.Close()
	r.podman.Close()
	r.mu.Lock()
	defer r.mu.Unlock()
	var err error
	if r.engine.Load() != r.http {
		err = r.grpc.cri.Close()
	}
	for _, other := range r.underDocker {
		err = errors.Join(err, other.cri.Close())
	}
	return err
}

// findEngine gives nil unless the node delivers to Docker or Podman, and that can be told now.
func (r *Runtime) findEngine(ctx context.Context) *engine.Daemon {
	if known := r.engine.Load(); known != nil || r.isGRPC.Load() {
		return known
	}
	switch answers := r.grpc.ping(ctx) == nil; {
	case answers && r.options.Namespace == engine.DockerNamespace:
		r.engine.Store(r.docker)
	case answers:
		r.isGRPC.Store(true)
	default:
		// gRPC would go on dialling each second, which also keeps Podman's service from ever resting.
		if _, err := r.http.Ping(ctx); err == nil && r.engine.CompareAndSwap(nil, r.http) {
			_ = r.grpc.cri.Close() // It has carried nothing.
		}
	}
	return r.engine.Load()
}

// Ping fails unless the runtime answers.
func (r *Runtime) Ping(ctx context.Context) error {
	if daemon := r.findEngine(ctx); daemon != nil {
		_, err := daemon.Ping(ctx)
		return err
	}
	return r.grpc.ping(ctx)
}

// Store is an imagestore.Open. It gives the latest that Detect has found, unless a daemon may have been restarted since.
func (r *Runtime) Store(ctx context.Context) (imagestore.Store, error) {
	latest := r.latest.Load()
	current := latest != nil && (latest.over == nil || (latest.connection != 0 && latest.connection == latest.over.cri.Connection()))
	if daemon := r.engine.Load(); current && daemon != nil {
		now, err := daemon.Ping(ctx)
		current = err == nil && now == latest.engine
	}
	if current {
		return latest.store, nil
	}
	return r.Detect(ctx)
}

// Detect is an imagestore.Open that always asks, and so also sees what changes with no restart, such as image verifiers.
func (r *Runtime) Detect(ctx context.Context) (_ imagestore.Store, err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, detectTimeout, fault.Unavailable(r.options.Endpoint, "it takes too long"))
	defer cancel()
	var found detected
	if daemon := r.findEngine(ctx); daemon != nil {
		found, err = r.detectEngine(ctx, daemon)
	} else {
		found, err = r.grpc.detect(ctx)
	}
	if plain, isPlain := found.store.(cri.Store); isPlain && plain.Described.Name == crioName && !r.options.PullWithCRI {
		found.store, err = r.besidePodman(ctx, plain)
	}
	if err != nil {
		r.latest.Store(nil)
		return nil, err
	}
	r.latest.Store(&found)
	return found.store, nil
}

// ForLeaving is an imagestore.Open for undoing what edgecore has done, also in a namespace that it could not deliver to now.
func (r *Runtime) ForLeaving(ctx context.Context) (imagestore.Store, error) {
	store, err := r.Detect(ctx)
	if err != nil && r.options.Namespace != DefaultNamespace {
		return r.grpc.containerd.Unchecked(), r.grpc.ping(ctx)
	}
	return store, err
}
