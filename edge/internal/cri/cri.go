// Package cri talks to the node's container runtime.
package cri

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/pkg/messages"
)

// DefaultEndpoint is containerd's socket.
const DefaultEndpoint = "unix:///run/containerd/containerd.sock"

const queryTimeout = 30 * time.Second

// Runtime is a CRI runtime, which need not be up yet. Its errors are faults.
type Runtime struct {
	endpoint string
	conn     *grpc.ClientConn
	images   runtimeapi.ImageServiceClient
	runtime  runtimeapi.RuntimeServiceClient
}

// Endpoint writes a socket's path or unix:// address in its one full form.
func Endpoint(s string) (string, error) {
	path := strings.TrimPrefix(strings.TrimSpace(s), "unix://")
	if path == "" || strings.Contains(path, "://") {
		return "", fmt.Errorf("%q is not a Unix socket; write it as %s", s, DefaultEndpoint)
	}
	path, err := filepath.Abs(path)
	return "unix://" + path, err
}

// Dial prepares a connection, which is made and mended as calls need it.
func Dial(endpoint string) (*Runtime, error) {
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = 100*time.Millisecond, time.Second
	conn, err := grpc.NewClient(endpoint,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: queryTimeout}))
	if err != nil {
		return nil, fmt.Errorf("runtime endpoint %s: %w", endpoint, err)
	}
	return &Runtime{endpoint, conn, runtimeapi.NewImageServiceClient(conn), runtimeapi.NewRuntimeServiceClient(conn)}, nil
}

// Close drops the connection.
func (r *Runtime) Close() error { return r.conn.Close() }

// Version names the runtime.
func (r *Runtime) Version(ctx context.Context) (name, version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	v, err := r.runtime.Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return "", "", r.unavailable(err)
	}
	return v.GetRuntimeName(), v.GetRuntimeVersion(), nil
}

// ImageDir is a directory on the filesystem that holds the runtime's images.
func (r *Runtime) ImageDir(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	info, err := r.images.ImageFsInfo(ctx, &runtimeapi.ImageFsInfoRequest{})
	if err == nil && len(info.GetImageFilesystems()) == 0 {
		err = errors.New("it names no image filesystem")
	}
	if err != nil {
		return "", r.unavailable(err)
	}
	return info.GetImageFilesystems()[0].GetFsId().GetMountpoint(), nil
}

// Lookup asks whether the runtime has an image, and under which manifest digest.
func (r *Runtime) Lookup(ctx context.Context, reference string) (digest string, present bool, err error) {
	query, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	found, err := r.images.ImageStatus(query, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: reference}})
	if err != nil {
		return "", false, r.blame(ctx, err)
	}
	return digestOf(reference, found.GetImage().GetRepoDigests()), found.GetImage() != nil, nil
}

// digestOf gives none when the runtime knows the image under several, as it
// does when two manifests share a config.
func digestOf(reference string, repoDigests []string) string {
	if _, digest, ok := strings.Cut(reference, "@"); ok {
		return digest
	}
	repository := reference[:max(strings.LastIndex(reference, ":"), 0)]
	var only string
	for _, known := range repoDigests {
		if digest, ok := strings.CutPrefix(known, repository+"@"); ok {
			if only != "" {
				return ""
			}
			only = digest
		}
	}
	return only
}

// Pull has the runtime pull an image, with no login if login is nil. It
// returns once the image would survive a power cut, which the runtime does not
// see to.
func (r *Runtime) Pull(ctx context.Context, reference string, login *messages.Credential) error {
	request := &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: reference}}
	if login != nil {
		request.Auth = &runtimeapi.AuthConfig{
			Username: login.GetUsername(), Password: login.GetPassword(),
			IdentityToken: login.GetIdentityToken(), RegistryToken: login.GetRegistryToken(),
		}
		if login.GetIdentityToken() != "" {
			// Docker stores a placeholder name beside a token, and containerd would prefer the name.
			request.Auth.Username, request.Auth.Password = "", ""
		}
	}
	if _, err := r.images.PullImage(ctx, request); err != nil {
		return r.blame(ctx, err)
	}
	return r.sync(ctx)
}

func (r *Runtime) sync(ctx context.Context) error {
	path, err := r.ImageDir(ctx)
	if err != nil {
		return err
	}
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(dir.Fd())), dir.Close())
}

// blame tells a runtime that went away from a request that it refused.
func (r *Runtime) blame(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if status.Code(err) == codes.Unavailable {
		return r.unavailable(err)
	}
	if _, _, err := r.Version(ctx); err != nil {
		return err
	}
	return fault.OfPull(status.Convert(err).Message())
}

func (r *Runtime) unavailable(err error) error {
	if status.Code(err) == codes.Unimplemented {
		return fault.New(reason.RuntimeUnavailable,
			"the runtime at %s does not serve CRI v1; in containerd's config.toml, take cri out of disabled_plugins", r.endpoint)
	}
	return fault.New(reason.RuntimeUnavailable,
		"the container runtime at %s does not answer (%s); check that it is running there", r.endpoint, status.Convert(err).Message())
}
