//go:build containerd

package imagestore_test

import (
	"bytes"
	"errors"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/containerd/platforms"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/imagestore/storetest"
	"drayage.dev/drayage/edge/internal/noderuntime"
	"drayage.dev/drayage/internal/enginetest"
	"drayage.dev/drayage/internal/oci/ocitest"
	"drayage.dev/drayage/internal/wake"
)

// It needs root, and the engines on PATH.
func TestEngines(t *testing.T) {
	for _, kind := range enginetest.Kinds() {
		t.Run(string(kind), func(t *testing.T) {
			host := newRegistry(t)
			e := startEngine(t, kind, host.Listener.Addr().String())
			t.Setenv("HOME", e.Home)
			store := detect(t, noderuntime.Options{Endpoint: "unix://" + e.Socket, Spool: filepath.Join(e.Dir, "spool")})
			if info := store.Info(); (info.Spool == "") != (kind == enginetest.DockerContainerd) || !info.Prunable {
				t.Fatalf("it is taken for %+v", info)
			}
			storetest.RunSuite(t, onEngine(store, host))
		})
	}
}

func onEngine(store imagestore.Store, host *httptest.Server) storetest.Subject {
	return storetest.Subject{Store: store, Platform: platforms.DefaultSpec(), Push: func(t *testing.T, image ocitest.Image) string {
		return enginetest.RegistryName + push(t, host, image)
	}}
}

func startEngine(t *testing.T, kind enginetest.Kind, registry string) *enginetest.Engine {
	// The test's own directory has too long a path for the engine's sockets.
	dir, err := os.MkdirTemp("", "drayage")
	if err != nil {
		t.Fatal(err)
	}
	e, err := enginetest.Prepare(kind, dir, registry)
	if err != nil {
		t.Fatal(errors.Join(err, os.RemoveAll(dir)))
	}
	var log bytes.Buffer
	daemon := exec.CommandContext(t.Context(), e.Command[0], e.Command[1:]...)
	daemon.Env, daemon.Stderr, daemon.SysProcAttr = append(os.Environ(), e.Env...), &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	err = daemon.Start()
	t.Cleanup(func() {
		_ = daemon.Wait() // The test's end has killed it.
		if err := errors.Join(e.AwaitEnd(), e.Close(), os.RemoveAll(dir)); err != nil || t.Failed() {
			t.Errorf("%v\n%s", err, log.Bytes()[max(log.Len()-2000, 0):])
		}
	})
	for deadline := time.Now().Add(time.Minute); err == nil && e.Ping(t.Context()) != nil; wake.Sleep(t.Context(), 20*time.Millisecond) {
		if time.Now().After(deadline) {
			err = errors.New("it does not come up")
		}
	}
	if err != nil {
		t.Fatal(err)
	}
	return e
}
