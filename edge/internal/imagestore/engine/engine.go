// Package engine is the image store of Docker's classic store and of Podman, through their HTTP APIs, and of a CRI-O beside that Podman.
//
// Neither can resume, or take a layer by itself, so the blobs arrive in a spool. Both load an archive that leaves out
// the layers which they have. An import therefore loads one layer at a time, as the top of a nameless stage image
// (stage.go), and at last the real image with no layer at all. docker.go and podman.go have what differs.
package engine

import (
	"context"
	"log/slog"
	"os"
	"strings"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"k8s.io/utils/lru"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/imagestore/spool"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/oci"
	"drayage.dev/drayage/internal/wake"
)

// vfs is the driver that gives each layer a directory with a copy of all those below it. A rootless Podman 4 has it by default.
const vfs = "vfs"

// maxCached bounds each cache, above the images and layers that a node has in practice.
const maxCached = 4096

// dialect is what Docker and Podman do differently.
type dialect interface {
	InUse(context.Context) ([]string, error)
	// route follows the engine's settings as they are now.
	route(ctx context.Context, name imageref.Ref) (imagestore.Route, error)
	// checkShortName fails if the engine would start another image for a name with no registry than the one with an ID.
	checkShortName(ctx context.Context, name, id string) error
	accept(name imageref.Ref, image oci.Image) (whyPull string, _ error)
	// archives gives the forms in which the engine may load an image, the best first. The name may be zero.
	archives(image oci.Image, name imageref.Ref, layer *oci.Layer) ([]archive, error)
	blobUse() imagestore.BlobUse
	// listing gives the file that lists the tar of the layer in an overlay's directory.
	listing(dir string, chain digest.Digest) string
	// vfsLayers finds an image's layers below the engine's directory, since that driver names none in its answers.
	vfsLayers(root string, image details) []unpacked
	// configFile has an image's config, below the engine's directory.
	configFile(id digest.Digest) string
}

// Options say how to use an engine.
type Options struct {
	// Spool is a directory of edgecore's own.
	Spool string
	// HostsDirs, if set, have hosts.toml files that replace the engine's own mirrors and certificates.
	HostsDirs []string
	// RunsPods means that the device has a kubelet.
	RunsPods bool
	Platform ocispec.Platform
}

// Daemon is one engine, with what edgecore knows of it whatever its settings.
type Daemon struct {
	*Client
	options Options
	spool   *spool.Spool
	log     *slog.Logger
	// boot changes with each start of the device.
	boot string

	// What cannot change is cached: each root's oci.Image, the chain IDs of each image's layers, and each layer's usage.
	loaded, chains, measured *lru.Cache
	// checked has the layers that are intact and synced, with the time at which each was made.
	checked *lru.Cache
	// noTar has the chain IDs of the layers of which no spare could be made.
	noTar *lru.Cache
	// recording is held from reading a record to writing it.
	recording sync.Mutex
	// One import at a time works on each root's stages.
	staging wake.KeyLock[string]
}

// New connects as calls need it.
func New(endpoint string, o Options, log *slog.Logger) *Daemon {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Every Linux has it.
	return &Daemon{
		Client: NewClient(endpoint), options: o, spool: spool.New(o.Spool), log: log, boot: strings.TrimSpace(string(boot)),
		loaded: lru.New(maxCached), chains: lru.New(maxCached), measured: lru.New(maxCached), checked: lru.New(maxCached), noTar: lru.New(maxCached),
	}
}

// Containerd is where a Docker that has no store of its own keeps its images.
type Containerd struct {
	// Address is empty before Docker 27.1.
	Address, Namespace, Snapshotter string
}

// Detect asks the engine for its settings. With a Containerd, only the store's Info and Route are of use.
func (d *Daemon) Detect(ctx context.Context, id Identity) (_ imagestore.Store, containerd *Containerd, err error) {
	s := &store{Daemon: d, info: imagestore.Info{RunsPods: d.options.RunsPods, Prunable: true, Spool: d.options.Spool}}
	if id.Podman {
		err = s.detectPodman(ctx)
	} else {
		containerd, err = s.detectDocker(ctx, id)
	}
	s.info.Flat = s.driver == vfs
	return s, containerd, err
}
