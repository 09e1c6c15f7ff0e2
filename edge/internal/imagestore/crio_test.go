//go:build containerd

package imagestore_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/imagestore/storetest"
	"drayage.dev/drayage/edge/internal/noderuntime"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/enginetest"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/oci"
	"drayage.dev/drayage/internal/oci/ocitest"
)

// fakeCRIO answers as CRI-O's source does, from the store of a real Podman. No package of CRI-O is at hand.
type fakeCRIO struct {
	runtimeapi.UnimplementedImageServiceServer
	runtimeapi.UnimplementedRuntimeServiceServer
	podman imagestore.Store
	// elsewhere has it name another directory, and blind find no image.
	elsewhere, blind atomic.Bool
	pulls            atomic.Int32
}

func (*fakeCRIO) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: "cri-o"}, nil
}

func (*fakeCRIO) ListContainers(context.Context, *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	return &runtimeapi.ListContainersResponse{}, nil
}

func (*fakeCRIO) ListImages(context.Context, *runtimeapi.ListImagesRequest) (*runtimeapi.ListImagesResponse, error) {
	return &runtimeapi.ListImagesResponse{}, nil
}

func (f *fakeCRIO) PullImage(context.Context, *runtimeapi.PullImageRequest) (*runtimeapi.PullImageResponse, error) {
	f.pulls.Add(1)
	return &runtimeapi.PullImageResponse{}, nil
}

func (f *fakeCRIO) ImageFsInfo(context.Context, *runtimeapi.ImageFsInfoRequest) (*runtimeapi.ImageFsInfoResponse, error) {
	dir := filepath.Join(f.podman.Info().Dir, "overlay-images")
	if f.elsewhere.Load() {
		dir = "/images/overlay-images"
	}
	return &runtimeapi.ImageFsInfoResponse{ImageFilesystems: []*runtimeapi.FilesystemUsage{{FsId: &runtimeapi.FilesystemIdentifier{Mountpoint: dir}}}}, nil
}

func (f *fakeCRIO) ImageStatus(ctx context.Context, request *runtimeapi.ImageStatusRequest) (*runtimeapi.ImageStatusResponse, error) {
	listed, err := f.podman.Find(ctx, request.GetImage().GetImage())
	if listed.ID == "" || f.blind.Load() {
		return &runtimeapi.ImageStatusResponse{}, err
	}
	return &runtimeapi.ImageStatusResponse{Image: &runtimeapi.Image{Id: strings.TrimPrefix(listed.ID, "sha256:")}}, nil
}

// serve has CRI and the configuration on one socket.
func (f *fakeCRIO) serve(t *testing.T, socket, policyDir string) {
	cri := grpc.NewServer()
	runtimeapi.RegisterImageServiceServer(cri, f)
	runtimeapi.RegisterRuntimeServiceServer(cri, f)
	mux := http.NewServeMux()
	mux.Handle("/", cri)
	mux.HandleFunc("/config", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, "[crio]\n  [crio.image]\n    signature_policy = \"\"\n    signature_policy_dir = %q\n", policyDir)
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: time.Minute, Protocols: &http.Protocols{}}
	server.Protocols.SetHTTP1(true)
	server.Protocols.SetUnencryptedHTTP2(true)
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { _ = server.Close() })
}

func TestEnginesPodmanServesAFakeCRIO(t *testing.T) {
	host := newRegistry(t)
	e := startEngine(t, enginetest.Podman, host.Listener.Addr().String())
	t.Setenv("HOME", e.Home)
	socket, policies := filepath.Join(e.Dir, "crio.sock"), t.TempDir()
	storeAt := func(endpoint, podman string) imagestore.Store {
		return detect(t, noderuntime.Options{Endpoint: endpoint, PodmanHost: podman, Spool: filepath.Join(e.Dir, "spool")})
	}
	crio := &fakeCRIO{podman: storeAt(e.Socket, "")}
	crio.serve(t, socket, policies)
	store := storeAt(socket, e.Socket)
	importer, imports := store.(imagestore.Importer)
	if !imports || store.Info().Name != "cri-o" {
		t.Fatalf("it is taken for %+v", store.Info())
	}
	subject := onEngine(store, host)
	storetest.RunSuite(t, subject)

	t.Log("an image that CRI-O does not find is not ready")
	request := imagestore.Request{Image: imagestore.Image{Reference: subject.Push(t, ocitest.NewImage(subject.Platform, ocitest.NewLayer("a", 10)))}}
	crio.blind.Store(true)
	err := store.(imagestore.Puller).Pull(t.Context(), request, "")
	if found, lookupErr := store.Lookup(t.Context(), request.Image); found.Defect == nil || errors.Join(err, lookupErr) != nil || crio.pulls.Load() > 0 {
		t.Errorf("it finds %+v: %v, %v", found, err, lookupErr)
	}

	t.Log("under a namespace's policy, only CRI-O pulls")
	err = os.WriteFile(filepath.Join(policies, "shop.json"), []byte(`{"default": [{"type": "sigstoreSigned"}]}`), 0o600)
	route, routeErr := store.Route(t.Context(), request.Image)
	_, refused := importer.Accept(request.Image, oci.Image{})
	if err := errors.Join(err, routeErr, store.(imagestore.Puller).Pull(t.Context(), request, "")); err != nil ||
		!strings.Contains(route.WhyNot, "shop.json") || refused == nil || crio.pulls.Load() != 1 {
		t.Errorf("the route is %+v, and CRI-O has pulled %d times: %v", route, crio.pulls.Load(), err)
	}

	t.Log("a Podman that listens and does not answer is waited for")
	broken := filepath.Join(e.Dir, "broken.sock")
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", broken)
	node, dialErr := noderuntime.Dial(noderuntime.Options{Endpoint: socket, PodmanHost: broken, AwaitPodman: true}, slog.New(slog.DiscardHandler))
	if err := errors.Join(err, dialErr); err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.NotFoundHandler(), ReadHeaderTimeout: time.Minute}}
	server.Start()
	defer server.Close()
	if _, err := node.Detect(t.Context()); !fault.Is(err, reason.RuntimeUnavailable) || node.Close() != nil {
		t.Errorf("it says %v", err)
	}

	t.Log("with no Podman on the same store, pulls are plain")
	crio.elsewhere.Store(true)
	for podman, want := range map[string]string{e.Socket: "CRI-O in /images", broken: "podman.socket", filepath.Join(e.Dir, "absent.sock"): "podman.socket"} {
		store := storeAt(socket, podman)
		if _, imports := store.(imagestore.Importer); imports || !strings.Contains(store.Info().NoFetching, want) {
			t.Errorf("it is taken for %+v", store.Info())
		}
	}
}
