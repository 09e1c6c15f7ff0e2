package engine

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"net/url"
	"os"
	"os/user"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/specs-go"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/oci"
)

const podmanListing = ".tar-split.gz"

// podmanInfo is part of the answer to its own GET /info.
type podmanInfo struct {
	Store   struct{ GraphRoot, GraphDriverName, ImageCopyTmpDir string }
	Version struct{ Version string }
	Host    struct{ Security struct{ Rootless bool } }
	// Registries has the tables of registries.conf by their prefixes, and the list "search".
	Registries map[string]json.RawMessage
}

func (i podmanInfo) search() (registries []string) {
	_ = json.Unmarshal(i.Registries["search"], &registries) // It may have none.
	return registries
}

type podman struct {
	client *Client
	// configDirs are those that Podman looks in, in its order. There are none if the home of its user is unknown.
	configDirs []string
	// cacheDir has the aliases that its user has chosen at a prompt.
	cacheDir string
	// authFiles may have its user's logins.
	authFiles []string
}

func (s *store) detectPodman(ctx context.Context) error {
	info, err := get[podmanInfo](ctx, s.Client, libpod+"/info", nil)
	p := podman{client: s.Client}
	uid, home := userOf(s.socket)
	p.authFiles = []string{"/run/user/" + uid + "/containers/auth.json", "/run/containers/" + uid + "/auth.json", "/etc/containers/auth.json"}
	if home != "" {
		for _, file := range []string{".config/containers/auth.json", ".docker/config.json", ".dockercfg"} {
			p.authFiles = append(p.authFiles, filepath.Join(home, file))
		}
		p.configDirs, p.cacheDir = []string{filepath.Join(home, ".config", "containers"), "/etc/containers"}, "/var/cache/containers"
		if info.Host.Security.Rootless {
			p.cacheDir = filepath.Join(home, ".cache", "containers")
		}
	}
	s.dialect, s.driver = p, info.Store.GraphDriverName
	// It saves the archive, unpacks that, and copies the blob once more.
	s.info.Name, s.info.Version, s.info.Dir, s.info.LoadCopies = "podman", info.Version.Version, info.Store.GraphRoot, 3
	s.info.CopyDir, s.info.FullNames = info.Store.ImageCopyTmpDir, p.fullNames
	search := info.search()
	s.info.Registries = func() []string {
		settings, _ := readShortNames(p.configDirs, p.cacheDir) // A task with a short name reports what is wrong.
		return settings.registries(search)
	}
	return err
}

// userOf goes by the socket, which for a rootless Podman is its user's. The home is empty if it is unknown.
func userOf(socket string) (uid, home string) {
	id := os.Getuid()
	if info, err := os.Stat(socket); err == nil {
		id = int(info.Sys().(*syscall.Stat_t).Uid)
	}
	uid = strconv.Itoa(id)
	if home, err := os.UserHomeDir(); err == nil && id == os.Getuid() {
		return uid, home
	}
	if owner, err := user.LookupId(uid); err == nil {
		home = owner.HomeDir
	}
	return uid, home
}

// InUse counts the containers that Buildah and CRI-O have in Podman's store too.
func (p podman) InUse(ctx context.Context) ([]string, error) {
	ids, err := p.client.containers(ctx, libpod)
	if err != nil {
		return nil, err
	}
	others, err := get[[]struct{ ImageID string }](ctx, p.client, libpod+"/containers/json", url.Values{"all": {"true"}, "external": {"true"}})
	for _, container := range others {
		ids = append(ids, fullID(container.ImageID))
	}
	return ids, err
}

func (p podman) route(ctx context.Context, name imageref.Ref) (imagestore.Route, error) {
	info, err := get[podmanInfo](ctx, p.client, libpod+"/info", nil)
	var tables []registryTable
	for _, data := range info.Registries {
		if table := (registryTable{}); json.Unmarshal(data, &table) == nil {
			tables = append(tables, table)
		}
	}
	route := podmanRoute(tables, name)
	for _, dir := range p.configDirs {
		route.HostsDirs = append(route.HostsDirs, filepath.Join(dir, "certs.d"))
	}
	route.HostsDirs = append(route.HostsDirs, dockerCertsDir)
	route.WhyNot, route.OwnLogin = cmp.Or(route.WhyNot, whyOnlyPodman(p.configDirs, name)), hasLogin(p.authFiles, name.Registry)
	return route, err
}

func (p podman) accept(name imageref.Ref, _ oci.Image) (string, error) {
	if why := whyOnlyPodman(p.configDirs, name); why != "" {
		return "", onlyOwnPull("Podman", why)
	}
	return "", nil
}

// archives are OCI layouts, which keep the digests. Podman opens only the blobs that it has not had.
// It makes its own choice from an index, so if that is not edgecore's, the manifest goes alone.
func (podman) archives(image oci.Image, name imageref.Ref, layer *oci.Layer) (forms []archive, _ error) {
	blobs := append(slices.Clone(image.Documents), image.Config)
	if layer != nil {
		blobs = append(blobs, image.Layers[len(image.Layers)-1].Descriptor) // It needs the blob, and not a rebuilt tar.
	}
	var members archive
	for _, blob := range blobs {
		members = append(members, member{path.Join(ocispec.ImageBlobsDir, blob.Digest.Algorithm().String(), blob.Digest.Encoded()), blob})
	}
	roots := []ocispec.Descriptor{image.Root()}
	if len(image.Documents) > 1 && name.Digest == "" {
		roots = append(roots, image.Manifest())
	}
	for _, root := range roots {
		entry := ocispec.Descriptor{MediaType: root.MediaType, Digest: root.Digest, Size: root.Size}
		if name != (imageref.Ref{}) {
			entry.Annotations = map[string]string{ocispec.AnnotationRefName: name.String()}
		}
		index, err := json.Marshal(ocispec.Index{Versioned: specs.Versioned{SchemaVersion: 2}, Manifests: []ocispec.Descriptor{entry}})
		if err != nil {
			return nil, err
		}
		layout := inline(ocispec.ImageLayoutFile, []byte(`{"imageLayoutVersion":"`+ocispec.ImageLayoutVersion+`"}`))
		forms = append(forms, slices.Concat(archive{layout, inline(ocispec.ImageIndexFile, index)}, members))
	}
	return forms, nil
}

func (podman) blobUse() imagestore.BlobUse { return imagestore.BlobsNeeded }

// listing takes ROOT/overlay/ID/diff to ROOT/overlay-layers. The root may be that of an additional store.
func (podman) listing(dir string, _ digest.Digest) string {
	layer := filepath.Dir(dir)
	return filepath.Join(filepath.Dir(layer)+"-layers", filepath.Base(layer)+podmanListing)
}

// vfsLayers works out the IDs that Podman gives to layers which it pulls or loads. Those that it builds have random ones.
func (podman) vfsLayers(root string, image details) (layers []unpacked) {
	var id string
	for n, diffID := range image.RootFS.Layers {
		if n == 0 {
			id = diffID.Encoded()
		} else {
			id = digest.FromString(id + "+" + diffID.Encoded()).Encoded()
		}
		layer := unpacked{filepath.Join(root, vfs, "dir", id), filepath.Join(root, vfs+"-layers", id+podmanListing)}
		if created(layer.listing).IsZero() {
			return nil
		}
		layers = append(layers, layer)
	}
	return layers
}

func (podman) configFile(id digest.Digest) string {
	return filepath.Join("overlay-images", id.Encoded(), "="+base64.StdEncoding.EncodeToString([]byte(id)))
}
