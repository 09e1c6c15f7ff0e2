package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"net"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/opencontainers/go-digest"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/oci"
	"drayage.dev/drayage/internal/source"
)

const (
	// DockerNamespace is the one of containerd's that Docker uses unless it is told otherwise.
	DockerNamespace = "moby"
	dockerCertsDir  = "/etc/docker/certs.d"
	dockerHub       = "docker.io"
	dockerListing   = "tar-split.json.gz"
	// dockerMaxLayers leaves room below the classic store's limit of 125 for the two that it gives a container.
	dockerMaxLayers = 123
	// zstdAPI is the minor version of the API of Docker 23.
	zstdAPI = 42
)

// dockerInfo is part of the answer to GET /info.
type dockerInfo struct {
	ServerVersion, DockerRootDir, Driver string
	DriverStatus                         [][2]string
	Containerd                           struct {
		Address    string
		Namespaces struct{ Containers string }
	}
	RegistryConfig dockerRegistries
}

// dockerRegistries are those of daemon.json and the command line together.
type dockerRegistries struct {
	Mirrors               []string
	InsecureRegistryCIDRs []netip.Prefix
	IndexConfigs          map[string]struct{ Secure bool }
}

type docker struct {
	client    *Client
	driver    string
	readsZstd bool
}

func (s *store) detectDocker(ctx context.Context, id Identity) (*Containerd, error) {
	info, err := get[dockerInfo](ctx, s.Client, "/info", nil)
	minor, _ := strconv.Atoi(strings.TrimPrefix(id.api, "1."))
	s.dialect, s.driver = docker{s.Client, info.Driver, minor >= zstdAPI}, info.Driver
	s.info.Name, s.info.Version, s.info.Dir, s.info.LoadCopies = "docker", info.ServerVersion, info.DockerRootDir, 1
	if !slices.Contains(info.DriverStatus, [2]string{"driver-type", "io.containerd.snapshotter.v1"}) {
		return nil, err
	}
	return &Containerd{info.Containerd.Address, cmp.Or(info.Containerd.Namespaces.Containers, DockerNamespace), info.Driver}, err
}

func (d docker) InUse(ctx context.Context) ([]string, error) { return d.client.containers(ctx, "") }

func (d docker) route(ctx context.Context, name imageref.Ref) (imagestore.Route, error) {
	info, err := get[dockerInfo](ctx, d.client, "/info", nil)
	lookUp := func(host string) []netip.Addr {
		addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", host) // Behind a proxy it may have none, and is then secure.
		return addresses
	}
	return imagestore.Route{HostsDirs: []string{dockerCertsDir}, Hosts: info.RegistryConfig.hosts(name, lookUp)}, err
}

// hosts has mirrors only for Docker Hub, as Docker does.
func (r dockerRegistries) hosts(name imageref.Ref, lookUp func(host string) []netip.Addr) (hosts []source.Host) {
	for _, mirror := range r.Mirrors {
		if u, err := url.Parse(mirror); err == nil && name.Registry == dockerHub {
			plain := u.Scheme == "http"
			hosts = append(hosts, source.Host{Address: u.Host, Prefix: strings.Trim(u.Path, "/"), Plain: plain, Insecure: !plain && r.insecure(u.Host, lookUp)})
		}
	}
	return append(hosts, source.Host{Address: name.Registry, Insecure: r.insecure(name.Registry, lookUp)})
}

func (r dockerRegistries) insecure(address string, lookUp func(host string) []netip.Addr) bool {
	// Loopback is always among them, and is not worth a question to the DNS.
	beyondLoopback := slices.ContainsFunc(r.InsecureRegistryCIDRs, func(network netip.Prefix) bool { return !network.Addr().IsLoopback() })
	if index, named := r.IndexConfigs[address]; named || !beyondLoopback {
		return named && !index.Secure
	}
	return slices.ContainsFunc(lookUp((&url.URL{Host: address}).Hostname()), func(ip netip.Addr) bool {
		return slices.ContainsFunc(r.InsecureRegistryCIDRs, func(network netip.Prefix) bool { return network.Contains(ip.Unmap()) })
	})
}

func (docker) checkShortName(context.Context, string, string) error { return nil }

func (d docker) accept(name imageref.Ref, image oci.Image) (whyPull string, _ error) {
	switch {
	case len(image.Layers) > dockerMaxLayers:
		return "", fault.New(reason.InvalidImage, "it has %d layers, and Docker's classic store starts no container from more than %d", len(image.Layers), dockerMaxLayers).
			Then("build it with fewer")
	case !d.readsZstd && slices.ContainsFunc(image.Layers, func(l oci.Layer) bool { return strings.HasSuffix(l.MediaType, "zstd") }):
		return "", fault.New(reason.InvalidImage, "it has a zstd layer, which Docker reads from version 23 on").Then("push it with gzip, or upgrade Docker")
	case name.Digest != "":
		return "Docker's classic store answers to a name with a digest only after it has asked the registry itself, which a tag would not need", nil
	}
	return "", nil
}

// archives names a file for every layer. Docker opens only those whose chain ID it lacks.
func (docker) archives(image oci.Image, name imageref.Ref, layer *oci.Layer) ([]archive, error) {
	type entry struct {
		Config           string
		RepoTags, Layers []string
	}
	manifest := entry{Config: "config.json"}
	if name.Tag != "" {
		manifest.RepoTags = []string{name.String()}
	}
	for _, l := range image.Layers {
		manifest.Layers = append(manifest.Layers, l.Chain.Encoded())
	}
	data, err := json.Marshal([]entry{manifest})
	a := archive{inline("manifest.json", data), {manifest.Config, image.Config}}
	if layer != nil {
		a = append(a, member{layer.Chain.Encoded(), layer.Descriptor})
	}
	return []archive{a}, err
}

// Docker takes a tar as well as a blob. With the blob, peers can have the layer, and it comes back after a prune.
func (docker) blobUse() imagestore.BlobUse { return imagestore.BlobsKept }

func (d docker) layerFile(root string, chain digest.Digest, name string) string {
	return filepath.Join(root, "image", d.driver, "layerdb", chain.Algorithm().String(), chain.Encoded(), name)
}

// listing takes ROOT/DRIVER/ID/diff to ROOT/image/DRIVER.
func (d docker) listing(dir string, chain digest.Digest) string {
	return d.layerFile(filepath.Join(dir, "..", "..", ".."), chain, dockerListing)
}

func (d docker) vfsLayers(root string, image details) (layers []unpacked) {
	for _, chain := range image.chains() {
		id, _ := os.ReadFile(d.layerFile(root, chain, "cache-id"))
		if len(id) == 0 {
			return nil
		}
		layers = append(layers, unpacked{filepath.Join(root, vfs, "dir", string(id)), d.layerFile(root, chain, dockerListing)})
	}
	return layers
}

func (d docker) configFile(id digest.Digest) string {
	return filepath.Join("image", d.driver, "imagedb", "content", id.Algorithm().String(), id.Encoded())
}
