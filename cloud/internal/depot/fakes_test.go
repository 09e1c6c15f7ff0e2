package depot

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	"k8s.io/apimachinery/pkg/types"

	"drayage.dev/drayage/cloud/internal/depot/blobcache"
	"drayage.dev/drayage/cloud/internal/metrics"
	"drayage.dev/drayage/cloud/internal/pullsecret"
	"drayage.dev/drayage/internal/oci/ocitest"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

// barredHost stands for a forbidden address, so that a guard that fails reaches only the test's own server.
// publicHost stands for the internet.
const barredHost, publicHost = "127.0.0.9", "127.0.0.8"

// world is a depot between fake tasks and a fake registry, which is a.example and b.example.
type world struct {
	*testing.T
	depot *Depot
	// joined are the registries of the nodes' joins.
	joined []string

	mu     sync.Mutex
	slices map[string]*api.ImageDeliverySlice // By node.
	// images are by REPOSITORY:TAG, and passwords by repository.
	images    map[string]ocitest.Image
	passwords map[string]string
	requests  []string
	// front, if set, may answer in the registry's place.
	front func(http.ResponseWriter, *http.Request) bool
}

func newWorld(t *testing.T, edit ...func(*Config)) *world {
	w := &world{T: t, slices: map[string]*api.ImageDeliverySlice{}, images: map[string]ocitest.Image{}, passwords: map[string]string{}}
	log, hosts := slog.New(slog.DiscardHandler), t.TempDir()
	w.route(hosts, "_default", w.serve("127.0.0.1", w.registry))
	cache, err := blobcache.Open(t.TempDir(), 1<<30, log)
	w.must(err)
	config := Config{Cache: cache, HostsDirs: []string{hosts}, MaxNodes: 100, DeltaWorkers: 1, BytesPerSecond: 1 << 30, Forbidden: func(a netip.Addr) bool { return a.String() == barredHost }}
	config.NotPublic = func(a netip.Addr) bool { return a.String() != publicHost }
	for _, e := range edit {
		e(&config)
	}
	w.depot = New(config, w, metrics.New(), log)
	t.Cleanup(func() { w.depot.Close(); cache.Close() })
	return w
}

func (w *world) must(err error) {
	w.Helper()
	if err != nil {
		w.Fatal(err)
	}
}

func (w *world) locked(do func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	do()
}

func (w *world) route(hostsDir, registry, server string) {
	w.must(os.MkdirAll(filepath.Join(hostsDir, registry), 0o700))
	w.must(os.WriteFile(filepath.Join(hostsDir, registry, "hosts.toml"), fmt.Appendf(nil, "server = %q\nskip_verify = %t", server, strings.HasPrefix(server, "https")), 0o600))
}

func (w *world) newServer(host string, handler http.HandlerFunc) *httptest.Server {
	listener, err := new(net.ListenConfig).Listen(w.Context(), "tcp", host+":0")
	w.must(err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ReadHeaderTimeout: time.Minute}}
	w.Cleanup(server.Close)
	return server
}

func (w *world) serve(host string, handler http.HandlerFunc) string {
	server := w.newServer(host, handler)
	server.Start()
	return server.URL
}

func (w *world) serveTLS(host string, handler http.HandlerFunc) string {
	server := w.newServer(host, handler)
	server.StartTLS()
	return server.URL
}

// registry serves a blob only from a repository that has it.
func (w *world) registry(out http.ResponseWriter, r *http.Request) {
	repository, id := path.Dir(path.Dir(strings.TrimPrefix(r.URL.Path, "/v2/"))), path.Base(r.URL.Path)
	var data []byte
	var password string
	var front func(http.ResponseWriter, *http.Request) bool
	w.locked(func() {
		w.requests, password, front = append(w.requests, r.Method+" "+r.URL.Path), w.passwords[repository], w.front
		for name, image := range w.images {
			if blob := image.Blobs[digest.Digest(id)]; blob != nil && strings.HasPrefix(name, repository+":") {
				data = blob
			}
		}
		if image, tagged := w.images[repository+":"+id]; tagged {
			data = image.Root.Data
		}
	})
	switch _, given, _ := r.BasicAuth(); {
	case front != nil && front(out, r):
	case password != "" && given != password:
		out.Header().Set("WWW-Authenticate", `Basic realm="registry"`)
		out.WriteHeader(http.StatusUnauthorized)
	case data == nil:
		out.WriteHeader(http.StatusNotFound)
	default:
		out.Header().Set("Docker-Content-Digest", digest.FromBytes(data).String())
		http.ServeContent(out, r, "", time.Time{}, bytes.NewReader(data))
	}
}

func (w *world) push(name string, image ocitest.Image) ocitest.Image {
	w.locked(func() { w.images[name] = image })
	return image
}

func (w *world) asked(part string) (count int) {
	w.locked(func() {
		for _, request := range w.requests {
			if strings.Contains(request, part) {
				count++
			}
		}
	})
	return count
}

// give makes a node's one task, which is named after it. The name of each Secret is its password.
func (w *world) give(node, image string, secrets ...string) *api.ImageDeliverySliceSpec {
	slice := &api.ImageDeliverySlice{Spec: api.ImageDeliverySliceSpec{Task: node, Work: api.Work{Images: []api.Image{api.Image(image)}}}}
	slice.Namespace = "shop"
	for _, secret := range secrets {
		slice.Spec.Work.PullSecrets = append(slice.Spec.Work.PullSecrets, api.PullSecret{Name: secret})
	}
	w.locked(func() { w.slices[node] = slice })
	return &slice.Spec
}

func (w *world) OpenTask(node jobs.Assignee, task string) (slice *api.ImageDeliverySlice) {
	w.locked(func() {
		if own := w.slices[node.Name]; own != nil && own.Spec.Task == task {
			slice = own
		}
	})
	return slice
}

func (w *world) UsesRegistry(node jobs.Assignee, registry string) (uses bool) {
	w.locked(func() {
		own := w.slices[node.Name]
		uses = own != nil && strings.HasPrefix(string(own.Spec.Work.Images[0]), registry+"/")
	})
	return uses
}

func (w *world) JoinedWith(registry string) bool { return slices.Contains(w.joined, registry) }

// Logins takes a Secret's namespace for the host that its login is for.
func (*world) Logins(_ context.Context, _ string, secrets []api.PullSecret, _ time.Time) (logins pullsecret.Keyring, _ error) {
	for _, secret := range secrets {
		logins = logins.With(cmp.Or(secret.Namespace, "*.example"), pullsecret.Credential{Username: "shop", Password: secret.Name})
	}
	return logins, nil
}

type reply struct {
	status       int
	reason, body string
}

// get asks for a blob of the node's own task and image, unless changes name other parameters.
func (w *world) get(node string, blob digest.Digest, changes ...string) reply {
	var spec api.ImageDeliverySliceSpec
	w.locked(func() { spec = w.slices[node].Spec })
	query := url.Values{messages.TaskParam: {spec.Task}, messages.ImageParam: {string(spec.Work.Images[0])}, messages.PlatformParam: {"linux/amd64"}, messages.DigestParam: {blob.String()}}
	for pair := range slices.Chunk(changes, 2) {
		query.Set(pair[0], pair[1])
	}
	edge, recorder := &api.EdgeNode{}, httptest.NewRecorder()
	edge.Name, edge.UID = node, types.UID(node)
	request := httptest.NewRequestWithContext(w.Context(), http.MethodGet, "/?"+query.Encode(), nil)
	request.Header.Set("Range", query.Get("Range"))
	_ = w.depot.Serve(recorder, request, edge) // It answers every failure itself.
	body, _ := io.ReadAll(recorder.Body)
	return reply{recorder.Code, recorder.Header().Get("Drayage-Reason"), string(body)}
}

func (w *world) serves(r reply, data []byte) {
	w.Helper()
	if r.status/100 != 2 || r.body != string(data) {
		w.Errorf("want %d bytes, have %d %s %.200q", len(data), r.status, r.reason, r.body)
	}
}

func (w *world) refuses(r reply, reason string) {
	w.Helper()
	if r.status < 400 || r.reason != reason {
		w.Errorf("want %s, have %d %s %.200q", reason, r.status, r.reason, r.body)
	}
}
