package noderuntime

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/imagestore/engine"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
)

const (
	dockerSocket = "unix:///var/run/docker.sock"
	podmanSocket = "unix:///run/podman/podman.sock"
	// dockersOwnContainerd is the one that Docker starts where the device has none.
	dockersOwnContainerd = "unix:///run/docker/containerd/containerd.sock"
	// describeEvery spares an engine the question for its settings, which costs Podman a good part of a second.
	describeEvery = 10 * time.Minute
)

// LocalDockerHost is DOCKER_HOST, if that names a socket of this device.
func LocalDockerHost() string {
	if host := os.Getenv("DOCKER_HOST"); strings.HasPrefix(host, "unix://") {
		return host
	}
	return ""
}

// description is what an engine has said of itself.
type description struct {
	of         engine.Identity
	at         time.Time
	store      imagestore.Store
	containerd *engine.Containerd
}

func (r *Runtime) detectEngine(ctx context.Context, daemon *engine.Daemon) (found detected, _ error) {
	id, err := daemon.Ping(ctx)
	if err != nil && daemon == r.docker {
		err = fault.New(reason.RuntimeUnavailable, "the namespace %s is Docker's, and Docker does not answer at %s", engine.DockerNamespace, daemon.Socket()).
			Then("start it, or join with its socket")
	}
	if err != nil {
		return found, err
	}
	d := r.described.Load()
	if d == nil || d.of != id || time.Since(d.at) > describeEvery {
		d = &description{of: id, at: time.Now()}
		if d.store, d.containerd, err = daemon.Detect(ctx, id); err != nil {
			return found, err
		}
		r.described.Store(d)
	}
	if d.containerd == nil {
		return detected{store: d.store, engine: id}, nil
	}
	under, err := r.dialUnderDocker(*d.containerd, daemon)
	if err == nil {
		found, err = under.detect(ctx)
	}
	images, imports := found.store.(imagestore.Importer)
	if err == nil && !imports {
		err = fault.New(reason.RuntimeUnusable, "Docker keeps its images in a containerd whose own API does not answer").Then("check that containerd")
	}
	found.store, found.engine = dockerOnContainerd{images, d.store, d.containerd.Address == ""}, id
	return found, err
}

func (r *Runtime) dialUnderDocker(where engine.Containerd, daemon *engine.Daemon) (_ *grpcRuntime, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if known := r.underDocker[where]; known != nil {
		return known, nil
	}
	endpoint := "unix://" + strings.TrimPrefix(where.Address, "unix://")
	switch {
	case where.Address != "":
	case daemon == r.docker:
		endpoint = r.options.Endpoint
	case exists(dockersOwnContainerd):
		endpoint = dockersOwnContainerd
	default:
		endpoint = DefaultEndpoint
	}
	options := r.forContainerd(endpoint, where.Namespace)
	options.DockerSnapshotter = where.Snapshotter
	under, err := dialGRPC(options, r.log)
	if err == nil {
		r.underDocker[where] = under
	}
	return under, err
}

// dockerOnContainerd puts images into containerd, by Docker's own registry settings.
type dockerOnContainerd struct {
	imagestore.Importer
	docker imagestore.Store
	// guessed means that Docker has not said which containerd it uses.
	guessed bool
}

func (d dockerOnContainerd) Lookup(ctx context.Context, image imagestore.Image) (imagestore.Presence, error) {
	found, err := d.Importer.Lookup(ctx, image)
	if !d.guessed || found.ID == "" || err != nil {
		return found, err
	}
	seen, err := d.docker.Find(ctx, image.Reference)
	if seen.ID == "" && err == nil {
		found.Defect = fault.New(reason.RuntimeUnusable, "Docker does not see the image, so it uses another containerd").
			Then("upgrade Docker to 27.1 or later, or join with that containerd's socket and --containerd-namespace %s", engine.DockerNamespace)
	}
	return found, err
}

func (d dockerOnContainerd) Info() imagestore.Info {
	info, docker := d.Importer.Info(), d.docker.Info()
	info.Name, info.Version, info.Prunable = docker.Name, docker.Version, docker.Prunable
	return info
}

// Route adds containerd's hosts.toml files, which such a Docker reads too.
func (d dockerOnContainerd) Route(ctx context.Context, image imagestore.Image) (imagestore.Route, error) {
	route, err := d.docker.Route(ctx, image)
	own, _ := d.Importer.Route(ctx, image) // It asks nobody.
	route.HostsDirs = own.HostsDirs
	return route, err
}

// DockerNotice says that the device's Docker would not see the node's images. It is empty if it would, or if none answers.
func (r *Runtime) DockerNotice(ctx context.Context) string {
	id, err := r.docker.Ping(ctx)
	if err != nil || id.Podman || sameFile(r.docker.Socket(), r.options.Endpoint) || r.findEngine(ctx) == r.docker {
		return ""
	}
	_, where, err := r.docker.Detect(ctx, id)
	if err != nil || (where != nil && where.Namespace == r.options.Namespace && (where.Address == "" || sameFile(where.Address, r.options.Endpoint))) {
		return ""
	}
	return fmt.Sprintf("Docker runs on this device and will not see the images that are delivered to it; for Docker, join with -p %s", r.docker.Socket())
}

func statSocket(endpoint string) (os.FileInfo, error) {
	return os.Stat(strings.TrimPrefix(endpoint, "unix://"))
}

func exists(endpoint string) bool {
	_, err := statSocket(endpoint)
	return err == nil
}

// sameFile sees through /var/run, which is a link to /run.
func sameFile(a, b string) bool {
	first, firstErr := statSocket(a)
	second, secondErr := statSocket(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
