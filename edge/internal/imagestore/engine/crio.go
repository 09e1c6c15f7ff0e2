package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/pelletier/go-toml/v2"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/oci"
)

// CRI is a runtime as its CRI shows it.
type CRI interface {
	imagestore.Store
	imagestore.Puller
}

// crioStore gives CRI-O its images through the Podman that shares its directory. CRI-O has the last word on whether one is there.
type crioStore struct {
	*store
	cri      CRI
	policies crioPolicies
}

// ForCRIO takes a store from Detect, and the CRI-O at an endpoint. Its error says why that one cannot serve this one.
func ForCRIO(ctx context.Context, detected imagestore.Store, cri CRI, endpoint string) (imagestore.Store, error) {
	own, crio := *detected.(*store), cri.Info()
	// CRI-O names the directory of its images' records.
	if _, isPodman := own.dialect.(podman); !isPodman || filepath.Join(own.info.Dir, own.driver+"-images") != filepath.Clean(crio.Dir) {
		return nil, fmt.Errorf("%s keeps its images in %s, and CRI-O in %s", own.info.Name, own.info.Dir, filepath.Dir(crio.Dir))
	}
	policies, err := readCRIOPolicies(ctx, NewClient(endpoint))
	if err != nil {
		return nil, fmt.Errorf("CRI-O does not say where its signature policies are (%w)", err)
	}
	own.dialect = underCRIO{own.dialect, policies}
	own.info.Name, own.info.Version, own.info.PauseImage, own.info.RunsPods = crio.Name, crio.Version, crio.PauseImage, crio.RunsPods
	return crioStore{&own, cri, policies}, nil
}

func (c crioStore) Lookup(ctx context.Context, image imagestore.Image) (imagestore.Presence, error) {
	found, err := c.store.Lookup(ctx, image)
	if !found.Satisfies("") || err != nil {
		return found, err
	}
	seen, err := c.cri.Find(ctx, cmp.Or(image.ShortName, image.Reference))
	if fullID(seen.ID) != found.ID && err == nil {
		found.Defect = fault.New(reason.RuntimeUnusable, "CRI-O does not find the image that Podman has under this name").
			Then("write the name with its registry, or disable podman.socket for plain pulls")
	}
	return found, err
}

// List adds CRI-O's pinned_images.
func (c crioStore) List(ctx context.Context) ([]imagestore.Listed, error) {
	all, err := c.store.List(ctx)
	seen, criErr := c.cri.List(ctx)
	for i := range all {
		all[i].Pinned = slices.ContainsFunc(seen, func(other imagestore.Listed) bool { return other.Pinned && fullID(other.ID) == all[i].ID })
	}
	return all, cmp.Or(err, criErr)
}

// InUse adds the images that Pods mount.
func (c crioStore) InUse(ctx context.Context) ([]string, error) {
	own, err := c.store.InUse(ctx)
	names, criErr := c.cri.InUse(ctx)
	for _, name := range names {
		if imageref.IsDigest(fullID(name)) {
			name = fullID(name)
		}
		own = append(own, name)
	}
	return own, cmp.Or(err, criErr)
}

// Pull is CRI-O's where one of its policies has a say.
func (c crioStore) Pull(ctx context.Context, request imagestore.Request, content digest.Digest) error {
	if name, _ := imageref.Parse(request.Reference); c.policies.whyOnlyCRIO(name) != "" {
		return c.cri.Pull(ctx, request, content)
	}
	return c.store.Pull(ctx, request, content)
}

// underCRIO is Podman's dialect under CRI-O's policies too.
type underCRIO struct {
	dialect
	policies crioPolicies
}

func (u underCRIO) route(ctx context.Context, name imageref.Ref) (imagestore.Route, error) {
	route, err := u.dialect.route(ctx, name)
	route.WhyNot = cmp.Or(route.WhyNot, u.policies.whyOnlyCRIO(name))
	return route, err
}

func (u underCRIO) accept(name imageref.Ref, image oci.Image) (string, error) {
	if why := u.policies.whyOnlyCRIO(name); why != "" {
		return "", onlyOwnPull("CRI-O", why)
	}
	return u.dialect.accept(name, image)
}

// crioPolicies are those that CRI-O has besides Podman's: its own file, and a directory with one for each of some namespaces.
type crioPolicies struct {
	File string `toml:"signature_policy"`
	Dir  string `toml:"signature_policy_dir"`
}

// readCRIOPolicies asks for the running configuration, which CRI-O serves over HTTP on the socket of its CRI.
func readCRIOPolicies(ctx context.Context, client *Client) (crioPolicies, error) {
	var config struct{ CRIO struct{ Image *crioPolicies } }
	response, err := client.send(ctx, client.calls, request{method: http.MethodGet, path: "/config"})
	if err != nil {
		return crioPolicies{}, err
	}
	defer func() { _ = response.Body.Close() }() // It was only read.
	if err := toml.NewDecoder(io.LimitReader(response.Body, maxAnswerBytes)).Decode(&config); err != nil || config.CRIO.Image == nil {
		return crioPolicies{}, errors.New("its answer, " + response.Status + ", has no table crio.image")
	}
	return *config.CRIO.Image, nil
}

// whyOnlyCRIO is empty if each policy takes the image unchecked. A job does not say in which namespace its Pods will run.
func (p crioPolicies) whyOnlyCRIO(name imageref.Ref) string {
	var files []string
	if p.Dir != "" {
		files, _ = filepath.Glob(filepath.Join(p.Dir, "*.json")) // CRI-O's default has no bracket.
	}
	if p.File != "" {
		files = append(files, p.File)
	}
	for _, file := range files {
		if _, why := checkPolicy(file, name); why != "" {
			return why
		}
	}
	return ""
}
