// Package registry reads manifests and blobs from registries, by the route
// that containerd would take. Its errors are faults.
package registry

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"sync"

	"github.com/containerd/containerd/v2/core/remotes"
	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/errdefs"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/internal/version"
	"drayage.dev/drayage/pkg/messages"
)

// MaxDocumentBytes limits a manifest, an index or a config. The OCI
// distribution spec asks registries to take manifests up to this size.
const MaxDocumentBytes = 4 << 20

// Meter counts and paces all that crosses a connection.
type Meter interface {
	// Piece is the most to read at once.
	Piece() int
	// Spend returns when the rate allows for the bytes.
	Spend(bytes int)
}

// Repository is one repository as one login sees it. Its requests share
// connections and tokens, which a metered link pays for.
type Repository struct {
	name      string
	hostsDirs []string
	login     *messages.Credential
	meter     Meter

	mu         sync.Mutex
	hosts      []docker.RegistryHost // nil until a request needs them.
	transports []*http.Transport
	missed     bool
	servedBy   map[string]string // Hosts by digest.
	distrusted map[string]int    // 1 for a host that is asked last.
}

// New prepares to read the repository with this fully qualified name.
// hostsDirs are searched for hosts.toml files; login may be nil.
func New(name string, hostsDirs []string, login *messages.Credential, meter Meter) *Repository {
	return &Repository{name: name, hostsDirs: hostsDirs, login: login, meter: meter, servedBy: map[string]string{}, distrusted: map[string]int{}}
}

// Resolve finds what a reference in this repository names now.
func (r *Repository) Resolve(ctx context.Context, reference string) (ocispec.Descriptor, error) {
	ctx, call := newCall(ctx, MaxDocumentBytes)
	_, descriptor, err := r.resolver(ctx).Resolve(ctx, reference)
	return descriptor, call.explain(ctx, err)
}

// Open reads a blob or a manifest from an offset on. With a registry that
// ignores Range, the bytes before the offset are fetched and dropped.
func (r *Repository) Open(ctx context.Context, blob ocispec.Descriptor, offset int64) (io.ReadCloser, error) {
	ctx, call := newCall(ctx, 0)
	fetcher, err := r.resolver(ctx).Fetcher(ctx, r.name+"@"+blob.Digest.String())
	if err != nil {
		return nil, call.explain(ctx, err)
	}
	body, err := fetcher.Fetch(ctx, blob)
	if err != nil {
		return nil, call.explain(ctx, err)
	}
	seeker, ok := body.(io.Seeker)
	if !ok {
		return nil, fmt.Errorf("containerd's fetcher gave a %T, which cannot resume", body)
	}
	_, err = seeker.Seek(offset, io.SeekStart)
	return explainedBody{body, func(err error) error { return call.explain(ctx, err) }}, err
}

type explainedBody struct {
	io.ReadCloser
	explain func(error) error
}

func (b explainedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err == io.EOF {
		return n, err
	}
	return n, b.explain(err)
}

// Renew makes later requests log in again. The library remembers a failed
// request for a token, and goes on with an expired one unless the registry says
// so in just the right words.
func (r *Repository) Renew() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.hosts = nil
}

// Distrust makes the host that served a blob the last to be asked from now on.
func (r *Repository) Distrust(blob digest.Digest) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.distrusted[r.servedBy[blob.String()]] = 1
}

// Missed reports whether any host has answered "not found", whatever the hosts
// after it did.
func (r *Repository) Missed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.missed
}

func (r *Repository) observe(request *http.Request, status int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.missed = r.missed || status == http.StatusNotFound
	if redirected := request.Response != nil; status < http.StatusBadRequest && !redirected {
		r.servedBy[path.Base(request.URL.Path)] = request.URL.Host
	}
}

// Close drops the connections.
func (r *Repository) Close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, transport := range r.transports {
		transport.CloseIdleConnections()
	}
}

func (r *Repository) resolver(ctx context.Context) remotes.Resolver {
	return docker.NewResolver(docker.ResolverOptions{
		Headers: http.Header{"User-Agent": {"drayage/" + version.Version}},
		Hosts:   func(registry string) ([]docker.RegistryHost, error) { return r.hostsOf(ctx, registry) },
	})
}

func (r *Repository) hostsOf(ctx context.Context, registry string) ([]docker.RegistryHost, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.hosts == nil {
		var hosts []docker.RegistryHost
		hosts, err := config.ConfigureHosts(ctx, config.HostOptions{
			HostDir:      r.hostDir,
			UpdateClient: r.guard,
			Credentials:  func(host string) (string, string, error) { return r.credentials(hosts, host) },
		})(registry)
		if err != nil {
			return nil, fmt.Errorf("reading the hosts.toml of %s: %w", registry, err)
		}
		for i := range hosts {
			hosts[i].Client = authorizingRedirects(hosts[i])
		}
		r.hosts = hosts
	}
	return slices.SortedStableFunc(slices.Values(r.hosts), func(a, b docker.RegistryHost) int { return r.distrusted[a.Host] - r.distrusted[b.Host] }), nil
}

func (r *Repository) hostDir(registry string) (string, error) {
	for _, root := range r.hostsDirs {
		if dir, err := config.HostDirFromRoot(root)(registry); !errdefs.IsNotFound(err) {
			return dir, err
		}
	}
	return "", errdefs.ErrNotFound
}

// credentials answers the registry and its mirrors, and no host that a
// redirect led to.
func (r *Repository) credentials(hosts []docker.RegistryHost, asker string) (user, secret string, _ error) {
	switch {
	case !slices.ContainsFunc(hosts, func(h docker.RegistryHost) bool { return h.Host == asker }):
		return "", "", nil
	case r.login.GetIdentityToken() != "":
		return "", r.login.GetIdentityToken(), nil
	}
	return r.login.GetUsername(), r.login.GetPassword(), nil
}
