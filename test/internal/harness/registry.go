package harness

import (
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
)

// RegistryName is the registry in the names of the sample images. Each node's
// hosts.toml sends it to a local Registry.
const RegistryName = "registry.example.com"

// Registry is go-containerregistry's registry, with a count of what it serves
// and a place to put faults in front of it.
type Registry struct {
	// Address serves pulls, over plain HTTP.
	Address string

	t          T
	pushServer *httptest.Server

	mu       sync.Mutex
	handler  http.Handler
	requests []*Request
}

// Request is one that the registry has received.
type Request struct {
	Method, Path string
	Header       http.Header
	At           time.Time
	// Sent counts the body of the answer.
	Sent atomic.Int64
}

// Middleware stands in front of a registry.
type Middleware func(w http.ResponseWriter, r *http.Request, next http.Handler)

// NewRegistry starts an empty registry.
func NewRegistry(t T) *Registry {
	blobs := TempDir(t)
	backend := registry.New(registry.Logger(log.New(io.Discard, "", 0)), registry.WithBlobHandler(registry.NewDiskBlobHandler(blobs)))
	r := &Registry{t: t, handler: backend, pushServer: httptest.NewServer(backend)}
	t.Cleanup(r.pushServer.Close)
	// That registry refuses an open-ended Range, which is how every resume asks.
	r.Use(func(w http.ResponseWriter, req *http.Request, next http.Handler) {
		if _, hex, isBlob := strings.Cut(req.URL.Path, "/blobs/sha256:"); isBlob && req.Method == http.MethodGet {
			http.ServeFile(w, req, filepath.Join(blobs, "sha256", filepath.Base(hex)))
			return
		}
		next.ServeHTTP(w, req)
	})
	r.Address = Serve(t, r).Listener.Addr().String()
	return r
}

// Use puts a middleware in front of those so far.
func (r *Registry) Use(m Middleware) {
	r.mu.Lock()
	defer r.mu.Unlock()
	next := r.handler
	r.handler = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { m(w, req, next) })
}

func (r *Registry) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	request := &Request{Method: req.Method, Path: req.URL.Path, Header: req.Header.Clone(), At: time.Now()}
	r.mu.Lock()
	r.requests = append(r.requests, request)
	handler := r.handler
	r.mu.Unlock()
	handler.ServeHTTP(Tap(w, func(p []byte) (int, error) {
		n, err := w.Write(p)
		request.Sent.Add(int64(n))
		return n, err
	}), req)
}

// Requests returns those whose path has the given text in it.
func (r *Registry) Requests(pathPart string) []*Request {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(r.requests), func(request *Request) bool { return !strings.Contains(request.Path, pathPart) })
}

// LayerBytes is how much of the image's layers the registry has sent.
func (r *Registry) LayerBytes(image Image) (sent int64) {
	for _, layer := range image.Layers {
		for _, request := range r.Requests(layer) {
			sent += request.Sent.Load()
		}
	}
	return sent
}

// Tap sends the body of an answer through write.
func Tap(w http.ResponseWriter, write func([]byte) (int, error)) http.ResponseWriter {
	return tap{w, write}
}

type tap struct {
	http.ResponseWriter
	write func([]byte) (int, error)
}

func (t tap) Write(p []byte) (int, error) { return t.write(p) }
func (t tap) Unwrap() http.ResponseWriter { return t.ResponseWriter }
