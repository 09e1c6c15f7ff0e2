package engine

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"net/http"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/pkg/messages"
)

// summary is an image as the engine lists it.
type summary struct {
	ID                    string
	RepoTags, RepoDigests []string
	Size                  int64
	// Labels are those of its config. Only a listing has them.
	Labels map[string]string
}

// listed has the names in full. Docker leaves docker.io out of them, and writes <none> for none.
func (s summary) listed() imagestore.Listed {
	listed := imagestore.Listed{ID: s.ID, Size: s.Size}
	for _, name := range slices.Concat(s.RepoTags, s.RepoDigests) {
		switch ref, err := imageref.Parse(name); {
		case err != nil || slices.Contains(listed.Names(), ref.String()):
		case ref.Digest != "":
			listed.RepoDigests = append(listed.RepoDigests, ref.String())
		default:
			listed.Tags = append(listed.Tags, ref.String())
		}
	}
	return listed
}

// details are an image as the engine inspects it.
type details struct {
	summary
	OS, Architecture, Variant string
	RootFS                    struct{ Layers []digest.Digest }
	GraphDriver               struct {
		Data struct{ LowerDir, UpperDir string }
	}
	// torn means that a power cut has emptied the files by which the engine stacks its layers. Only its summary is known then.
	torn bool
}

func (d details) chains() []digest.Digest { return identity.ChainIDs(slices.Clone(d.RootFS.Layers)) }

// overlayDirs go from the lowest layer up. There are none unless the engine stacks them as an overlay.
func (d details) overlayDirs() []string {
	data := d.GraphDriver.Data
	dirs := slices.Insert(filepath.SplitList(data.LowerDir), 0, data.UpperDir)
	if data.UpperDir == "" || len(dirs) != len(d.RootFS.Layers) {
		return nil
	}
	slices.Reverse(dirs)
	return dirs
}

// inspect gives zero unless an image has that very name or ID. The engines would also go by a part of one.
func (c *Client) inspect(ctx context.Context, name string) (details, error) {
	found, err := get[details](ctx, c, "/images/"+name+"/json", nil)
	if says(err, "readlink ") {
		return c.findTorn(ctx, name)
	}
	if hasStatus(err, http.StatusNotFound) || (err == nil && found.ID != name && !slices.Contains(found.listed().Names(), name)) {
		return details{}, nil
	}
	return found, err
}

func (c *Client) findTorn(ctx context.Context, name string) (details, error) {
	all, err := c.images(ctx)
	for _, image := range all {
		if image.ID == name || slices.Contains(image.listed().Names(), name) {
			return details{summary: image, torn: true}, nil
		}
	}
	return details{}, err
}

func (c *Client) images(ctx context.Context) ([]summary, error) {
	return get[[]summary](ctx, c, "/images/json", nil)
}

// containers gives the IDs of the images that they are made from or mount. api is as for idOf.
func (c *Client) containers(ctx context.Context, api string) (ids []string, _ error) {
	type mount struct{ Type, Name, Source string }
	own, err := get[[]struct {
		ImageID string
		Mounts  []mount
	}](ctx, c, "/containers/json", url.Values{"all": {"true"}})
	for _, container := range own {
		ids = append(ids, fullID(container.ImageID))
		for _, m := range container.Mounts {
			if m.Type == "image" && err == nil {
				var id string
				id, err = c.idOf(ctx, api, cmp.Or(m.Name, m.Source))
				ids = append(ids, id)
			}
		}
	}
	return ids, err
}

func fullID(id string) string { return "sha256:" + strings.TrimPrefix(id, "sha256:") }

// idOf gives the image that the engine's own users get for a name, however that is written, or "".
// api is libpod on Podman, whose copy of Docker's API reads a name in Docker's way.
func (c *Client) idOf(ctx context.Context, api, name string) (string, error) {
	found, err := get[struct{ ID string }](ctx, c, api+"/images/"+name+"/json", nil)
	if hasStatus(err, http.StatusNotFound) {
		return "", nil
	}
	return fullID(found.ID), err
}

// remove is never forced, so the engine itself refuses an image that a container has come to use.
func (c *Client) remove(ctx context.Context, name string) error {
	err := c.do(ctx, request{method: http.MethodDelete, path: "/images/" + name, query: url.Values{"noprune": {"true"}}})
	if hasStatus(err, http.StatusNotFound) {
		return nil
	}
	return err
}

func (c *Client) tag(ctx context.Context, id string, name imageref.Ref) error {
	return c.do(ctx, request{method: http.MethodPost, path: "/images/" + id + "/tag", query: url.Values{"repo": {name.Repository()}, "tag": {name.Tag}}})
}

func (c *Client) pull(ctx context.Context, name imageref.Ref, login *messages.Credential) error {
	r := request{method: http.MethodPost, path: "/images/create", query: url.Values{"fromImage": {name.Repository()}, "tag": {cmp.Or(name.Digest.String(), name.Tag)}}}
	if login != nil {
		auth, err := json.Marshal(map[string]string{
			"username": login.GetUsername(), "password": login.GetPassword(), "serveraddress": name.Registry,
			"identitytoken": login.GetIdentityToken(), "registrytoken": login.GetRegistryToken(),
		})
		if err != nil {
			return err
		}
		r.header = http.Header{"X-Registry-Auth": {base64.URLEncoding.EncodeToString(auth)}}
	}
	return imagestore.OfOwnPull(ctx, c.do(ctx, r))
}
