// Package cri is a client of the Container Runtime Interface, and the image store of a runtime that offers nothing more.
package cri

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/pkg/messages"
)

// DefaultEndpoint is containerd's socket.
const DefaultEndpoint = "unix:///run/containerd/containerd.sock"

const queryTimeout = 30 * time.Second

// Client talks to a runtime, which need not be up yet. Errors that can fail a task are faults.
type Client struct {
	endpoint string
	conn     *grpc.ClientConn
	images   runtimeapi.ImageServiceClient
	runtime  runtimeapi.RuntimeServiceClient
	dials    atomic.Int64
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
func Dial(endpoint string) (*Client, error) {
	redial := backoff.DefaultConfig
	redial.BaseDelay, redial.MaxDelay = 100*time.Millisecond, time.Second
	c := &Client{endpoint: endpoint}
	conn, err := grpc.NewClient(endpoint,
		grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
			c.dials.Add(1)
			return new(net.Dialer).DialContext(ctx, "unix", strings.TrimPrefix(endpoint, "unix://"))
		}),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		// Layers go this way too. The buffer is held only while it is in use.
		grpc.WithWriteBufferSize(64<<10),
		grpc.WithConnectParams(grpc.ConnectParams{Backoff: redial, MinConnectTimeout: queryTimeout}))
	if err != nil {
		return nil, fmt.Errorf("runtime endpoint %s: %w", endpoint, err)
	}
	c.conn, c.images, c.runtime = conn, runtimeapi.NewImageServiceClient(conn), runtimeapi.NewRuntimeServiceClient(conn)
	return c, nil
}

// Connection numbers the open connection, or is 0. While it stays the same, the runtime has not been restarted.
func (c *Client) Connection() int64 {
	if c.conn.GetState() != connectivity.Ready {
		return 0
	}
	return c.dials.Load()
}

// Close drops the connection.
func (c *Client) Close() error { return c.conn.Close() }

// Ping asks for the version with empty messages. CRI's own take 300 KB once they are used, which a node with Docker can spare.
func (c *Client) Ping(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	if err := c.conn.Invoke(ctx, runtimeapi.RuntimeService_Version_FullMethodName, &emptypb.Empty{}, &emptypb.Empty{}); err != nil {
		return c.unavailable(err)
	}
	return nil
}

// Version names the runtime.
func (c *Client) Version(ctx context.Context) (name, version string, err error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	v, err := c.runtime.Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return "", "", c.unavailable(err)
	}
	return v.GetRuntimeName(), v.GetRuntimeVersion(), nil
}

// imageDir is a directory on the filesystem that holds the runtime's images.
func (c *Client) imageDir(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	info, err := c.images.ImageFsInfo(ctx, &runtimeapi.ImageFsInfoRequest{})
	if err == nil && len(info.GetImageFilesystems()) == 0 {
		err = errors.New("it names no image filesystem")
	}
	if err != nil {
		return "", c.unavailable(err)
	}
	return info.GetImageFilesystems()[0].GetFsId().GetMountpoint(), nil
}

// Find implements imagestore.Store.
func (c *Client) Find(ctx context.Context, name string) (imagestore.Listed, error) {
	query, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	found, err := c.images.ImageStatus(query, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: name}})
	if status.Code(err) == codes.DeadlineExceeded {
		return imagestore.Listed{}, c.unavailable(err)
	}
	return listedOf(found.GetImage()), c.explain(ctx, err)
}

// List implements imagestore.Store.
func (c *Client) List(ctx context.Context) (all []imagestore.Listed, _ error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	list, err := c.images.ListImages(ctx, &runtimeapi.ListImagesRequest{})
	for _, image := range list.GetImages() {
		all = append(all, listedOf(image))
	}
	return all, err
}

func listedOf(image *runtimeapi.Image) imagestore.Listed {
	return imagestore.Listed{
		ID: image.GetId(), Tags: image.GetRepoTags(), RepoDigests: image.GetRepoDigests(),
		Size: int64(image.GetSize()), Pinned: image.GetPinned(),
	}
}

// platformOf is what an image's config says it is built for, or zero if the runtime does not tell.
func (c *Client) platformOf(ctx context.Context, reference string) ocispec.Platform {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	found, _ := c.images.ImageStatus(ctx, &runtimeapi.ImageStatusRequest{Image: &runtimeapi.ImageSpec{Image: reference}, Verbose: true})
	var info struct{ ImageSpec ocispec.Platform }
	_ = json.Unmarshal([]byte(found.GetInfo()["info"]), &info) // CRI leaves the form open. This is that of containerd and CRI-O.
	return info.ImageSpec
}

// InUse implements imagestore.Store. It has the images that containers mount too.
func (c *Client) InUse(ctx context.Context) (names []string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	list, err := c.runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{})
	for _, container := range list.GetContainers() {
		names = append(names, container.GetImageRef(), container.GetImageId(), container.GetImage().GetImage())
		detail, err := c.runtime.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: container.GetId()})
		if err != nil {
			return nil, err
		}
		for _, mount := range detail.GetStatus().GetMounts() {
			names = append(names, mount.GetImage().GetImage())
		}
	}
	return names, err
}

// HasPods reports whether a Pod has a sandbox, running or not.
func (c *Client) HasPods(ctx context.Context) bool {
	list, _ := c.runtime.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{}) // A runtime that lists none runs none.
	return len(list.GetItems()) > 0
}

// Remove implements imagestore.Store.
func (c *Client) Remove(ctx context.Context, id string) error {
	_, err := c.images.RemoveImage(ctx, &runtimeapi.RemoveImageRequest{Image: &runtimeapi.ImageSpec{Image: id}})
	return err
}

// Config returns the runtime's own account of its configuration, if it gives one.
func (c *Client) Config(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	status, err := c.runtime.Status(ctx, &runtimeapi.StatusRequest{Verbose: true})
	if err != nil {
		return "", c.unavailable(err)
	}
	return status.GetInfo()["config"], nil
}

// Conn is the connection, on which containerd serves its own API too.
func (c *Client) Conn() grpc.ClientConnInterface { return c.conn }

// PullImage has the runtime pull an image for a runtime handler, or for its default one. It does not sync.
func (c *Client) PullImage(ctx context.Context, image imagestore.Request, handler string) error {
	login, sandbox := image.Login, image.Sandbox
	request := &runtimeapi.PullImageRequest{Image: &runtimeapi.ImageSpec{Image: image.Reference, RuntimeHandler: handler}}
	// containerd reads the handler only from a request that has a sandbox, and its earlier releases only from the annotation.
	if sandbox != nil || handler != "" {
		annotations := map[string]string{}
		maps.Copy(annotations, sandbox.GetAnnotations())
		delete(annotations, messages.HandlerAnnotation)
		if handler != "" {
			annotations[messages.HandlerAnnotation] = handler
		}
		request.SandboxConfig = &runtimeapi.PodSandboxConfig{Metadata: &runtimeapi.PodSandboxMetadata{}, Labels: sandbox.GetLabels(), Annotations: annotations}
	}
	if login != nil {
		request.Auth = &runtimeapi.AuthConfig{IdentityToken: login.GetIdentityToken(), RegistryToken: login.GetRegistryToken()}
		// Docker stores a placeholder name beside a token, and containerd would prefer the name.
		if login.GetIdentityToken() == "" {
			request.Auth.Username, request.Auth.Password = login.GetUsername(), login.GetPassword()
		}
	}
	_, err := c.images.PullImage(ctx, request)
	return imagestore.OfOwnPull(ctx, c.explain(ctx, err))
}

// explain tells a runtime that went away from a request that it refused.
func (c *Client) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case status.Code(err) == codes.Unavailable:
		return c.unavailable(err)
	}
	if _, _, err := c.Version(ctx); err != nil {
		return err
	}
	return fault.OfPull(status.Convert(err).Message())
}

func (c *Client) unavailable(err error) error {
	if status.Code(err) == codes.Unimplemented {
		return fault.New(reason.RuntimeUnavailable,
			"the runtime at %s does not serve CRI v1", c.endpoint).
			Then("in containerd's config.toml, take cri out of disabled_plugins, or join with Docker's socket, or with --containerd-namespace for nerdctl")
	}
	return fault.Unavailable(c.endpoint, status.Convert(err).Message())
}
