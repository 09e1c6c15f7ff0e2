//go:build containerd

package imagestore_test

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/platforms"
	"github.com/google/go-containerregistry/pkg/registry"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/imagestore/containerd/ctrd"
	"drayage.dev/drayage/edge/internal/imagestore/containerd/ctrd/ctrdtest"
	"drayage.dev/drayage/edge/internal/imagestore/cri"
	"drayage.dev/drayage/edge/internal/imagestore/storetest"
	"drayage.dev/drayage/edge/internal/noderuntime"
	"drayage.dev/drayage/internal/oci/ocitest"
	"drayage.dev/drayage/internal/wake"
)

const config = `version = 2
imports = []
root = "%[1]s/root"
state = "%[1]s/state"
disabled_plugins = ["io.containerd.nri.v1.nri", "io.containerd.internal.v1.opt"]
[grpc]
address = "%[1]s/sock"
`

// It needs root, and the containerd that DRAYAGE_CONTAINERD names.
func TestContainerd(t *testing.T) {
	dir := t.TempDir()
	path := filepath.Join(dir, "config.toml")
	if err := os.WriteFile(path, fmt.Appendf(nil, config, dir), 0o600); err != nil {
		t.Fatal(err)
	}
	daemon := exec.CommandContext(t.Context(), cmp.Or(os.Getenv("DRAYAGE_CONTAINERD"), "containerd"), "--config", path, "--log-level", "fatal")
	daemon.Stderr, daemon.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := daemon.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = daemon.Wait() }) // The test's end has killed it.

	endpoint := "unix://" + filepath.Join(dir, "sock")
	runtime, err := cri.Dial(endpoint)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = runtime.Close() })
	info, err := runtime.Describe(t.Context())
	for deadline := time.Now().Add(time.Minute); err != nil; info, err = runtime.Describe(t.Context()) {
		if !wake.Sleep(t.Context(), 20*time.Millisecond) || time.Now().After(deadline) {
			t.Fatal(err)
		}
	}
	t.Run("its API", func(t *testing.T) {
		ctrdtest.RunSuite(t, func(*testing.T) ctrd.Store { return ctrd.New(runtime.Conn(), endpoint, rand.Text()).Store() })
	})

	host := newRegistry(t)
	subject := storetest.Subject{Platform: platforms.DefaultSpec(), Push: func(t *testing.T, image ocitest.Image) string {
		return host.Listener.Addr().String() + push(t, host, image)
	}}
	info.Namespace = ctrd.CRINamespace
	subject.Store = cri.Store{Client: runtime, Described: info, Platform: subject.Platform}
	t.Run("CRI alone", func(t *testing.T) { storetest.RunSuite(t, subject) })
	t.Run("CRI alone on a disk that is read-only for edgecore or for all", func(t *testing.T) {
		store := cri.Store{Described: imagestore.Info{Dir: t.TempDir()}}
		mount := func(flags uintptr) error { return syscall.Mount("tmpfs", store.Described.Dir, "tmpfs", flags, "") }
		if err := errors.Join(mount(0), mount(syscall.MS_REMOUNT|syscall.MS_BIND|syscall.MS_RDONLY), store.CheckWritable(t.Context())); err != nil {
			t.Error(err)
		}
		if err := mount(syscall.MS_REMOUNT | syscall.MS_RDONLY); err != nil || store.CheckWritable(t.Context()) == nil {
			t.Error("it passes for writable:", err)
		}
		_ = syscall.Unmount(store.Described.Dir, 0) // Otherwise the test's own clean-up fails.
	})
	for _, namespace := range []string{ctrd.CRINamespace, "default"} {
		subject.Store = detect(t, noderuntime.Options{Endpoint: endpoint, Namespace: namespace})
		t.Run("in "+namespace, func(t *testing.T) { storetest.RunSuite(t, subject) })
	}
}

// detect gives the store that edgecore would choose.
func detect(t *testing.T, options noderuntime.Options) imagestore.Store {
	t.Helper()
	node, err := noderuntime.Dial(options, slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = node.Close() })
	store, err := node.Detect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return store
}

func newRegistry(t *testing.T) *httptest.Server {
	host := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	t.Cleanup(host.Close)
	return host
}

// push gives the image's name with no registry.
func push(t *testing.T, host *httptest.Server, image ocitest.Image) string {
	tag := image.Root.Digest.Encoded()[:12]
	send := func(method, path string, data []byte) {
		request, _ := http.NewRequestWithContext(t.Context(), method, host.URL+"/v2/pushed/"+path, bytes.NewReader(data))
		request.Header.Set("Content-Type", image.Root.MediaType)
		answer, err := host.Client().Do(request)
		if err != nil || answer.Body.Close() != nil || answer.StatusCode != http.StatusCreated {
			t.Fatalf("pushing %s: %v, %v", path, answer, err)
		}
	}
	for blob, data := range image.Blobs {
		send(http.MethodPost, "blobs/uploads/?digest="+blob.String(), data)
	}
	send(http.MethodPut, "manifests/"+tag, image.Root.Data)
	return "/pushed:" + tag
}
