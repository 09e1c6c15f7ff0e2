// Package imagestore is the boundary between edgecore and a container runtime. Each runtime has
// a package below it, and nothing outside those knows which runtime the node has.
//
// Every Store answers for the images that it has. It takes new ones as an Importer, from blobs
// that edgecore has fetched, or as a Puller, by the runtime's own pull, or in both ways.
package imagestore

import (
	"context"
	"slices"

	"github.com/opencontainers/go-digest"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/pkg/messages"
)

// Open gives the store of the runtime as it runs now. A restart may have changed its settings.
type Open func(context.Context) (Store, error)

// Dir is a directory on the filesystem that holds the images.
func (open Open) Dir(ctx context.Context) (string, error) {
	store, err := open(ctx)
	if err != nil {
		return "", err
	}
	return store.Info().Dir, nil
}

// Importer gives nil for a store that takes no imports.
func (open Open) Importer(ctx context.Context) (Importer, error) {
	store, err := open(ctx)
	importer, _ := store.(Importer)
	return importer, err
}

// Store is a runtime's images. Its errors are faults.
type Store interface {
	Info() Info
	// Route says how the runtime would reach an image now.
	Route(context.Context, Image) (Route, error)
	// Lookup says whether a container can start from an image with no network.
	Lookup(context.Context, Image) (Presence, error)
	// Find gives the image that has a name or an ID, or the zero Listed.
	Find(ctx context.Context, name string) (Listed, error)
	List(context.Context) ([]Listed, error)
	// InUse gives the names and IDs of the images of all containers, running or not.
	InUse(context.Context) ([]string, error)
	// Label sets some of an image's labels, and removes those with an empty value. A store may keep none.
	Label(ctx context.Context, id string, labels map[string]string) error
	// Pin shields an image from the kubelet's collection or ends that, and reports whether it is shielded now.
	Pin(ctx context.Context, id string, on bool) (bool, error)
	// Remove deletes an image under all its names.
	Remove(ctx context.Context, id string) error
	// CheckWritable fails unless the runtime can give a container its writable layer, under the default handler and these.
	CheckWritable(ctx context.Context, handlers ...string) error
}

// Puller is a Store whose runtime can pull by itself.
type Puller interface {
	// Pull returns once the image would survive a power cut. If content is set and the
	// runtime can give an image another name, it pulls that digest under the request's name.
	Pull(ctx context.Context, request Request, content digest.Digest) error
}

// Info describes a runtime.
type Info struct {
	Name, Version string
	// Namespace is where images go, if the runtime has several places.
	Namespace string
	// Dir is on the filesystem that holds the images.
	Dir string
	// PauseImage is the one from which each Pod's sandbox starts, if that is known.
	PauseImage string
	// RunsPods means that the device has a kubelet.
	RunsPods bool
	// NoFetching says why only the runtime can reach some registries, or all. It is empty if edgecore can.
	NoFetching string
	// NoUnpacking says why the runtime's own pull must end each import. It is empty if it need not.
	NoUnpacking string
	// DiscardsBlobs means that a layer's blob goes once the layer is unpacked.
	DiscardsBlobs bool
	// Prunable means that the runtime's own prune heeds no pin.
	Prunable bool
	// Spool is the directory of the imports' blobs, if the runtime does not keep them itself.
	Spool string
	// FullNames gives the images that the runtime may take a name with no registry for, at least one, in the order
	// of its own pull. It is nil if that is always Docker Hub's.
	FullNames func(ctx context.Context, shortName string) ([]string, error)
	// Registries is set with FullNames, and gives where those may be: hosts, and the repositories of aliases that have another name.
	Registries func() []string
	// Flat means that each unpacked layer has a copy of all those below it.
	Flat bool
	// LoadCopies counts the copies of a layer that the runtime makes while it unpacks that.
	LoadCopies int64
	// CopyDir is where it makes them, if that may be on another filesystem than Dir.
	CopyDir string
}

// Route is the way to an image under a runtime's settings.
type Route struct {
	// HostsDirs and Hosts are as in a source.Request.
	HostsDirs []string
	Hosts     []source.Host
	// WhyNot says why only the runtime may pull the image. It is empty if edgecore may.
	WhyNot string
	// Blocked means that the runtime's settings forbid any request to the registry.
	Blocked bool
	// OwnLogin means that Podman has a login for the registry, which only its own pull uses.
	OwnLogin bool
}

// HasOwnAccess reports whether Podman has a login for the registry, or gets the image from another place, known or not.
func (r Route) HasOwnAccess(name imageref.Ref) bool {
	elsewhere := func(h source.Host) bool { return h.Address != name.Registry || h.Repository != name.Path }
	return !r.Blocked && (r.OwnLogin || len(r.Hosts) == 0 || slices.ContainsFunc(r.Hosts, elsewhere))
}

// Image is one that containers are to start from.
type Image struct {
	Reference string
	// ShortName is the name as the job has it, if that names no registry.
	ShortName string
	// AnyPlatform accepts one that is built for another platform than the node's.
	AnyPlatform bool
	// Handlers are the runtime handlers that need it, besides the default one.
	Handlers []string
}

// Names are those that rules on signatures go by: the one on the node, and what the job's own means elsewhere.
func (i Image) Names() []string {
	if i.ShortName == "" {
		return []string{i.Reference}
	}
	return []string{i.Reference, imageref.Full(i.ShortName)}
}

// Request asks a store to take an image.
type Request struct {
	Image
	// Login and Sandbox are for the runtime's own pull. Each may be nil.
	Login   *messages.Credential
	Sandbox *messages.Sandbox
	// Labels go on the image if it is new to the node.
	Labels map[string]string
}

// Presence is what a store has under an image's name.
type Presence struct {
	// ID is empty unless the image is listed.
	ID string
	// Digests are those of the manifests that it is listed under.
	Digests []string
	// Size is 0 if the runtime does not say.
	Size int64
	// Defect says why no container can start from an image that is listed.
	Defect *fault.Error
}

// Satisfies reports whether a container can start from the image, and with this content if any is given.
func (p Presence) Satisfies(content string) bool {
	return p.ID != "" && p.Defect == nil && (content == "" || slices.Contains(p.Digests, content))
}

// Listed is an image as its runtime lists it.
type Listed struct {
	ID string
	// Tags are its names with a tag, and RepoDigests those with a digest.
	Tags, RepoDigests []string
	Size              int64
	// Pinned means that the kubelet does not collect it, and OwnPin that Pin is the cause.
	Pinned, OwnPin bool
	// OthersPin means that someone else has pinned one of its names, whether or not the runtime heeds that. Only List sets it.
	OthersPin bool
	Labels    map[string]string
}

// Names gives both kinds.
func (l Listed) Names() []string { return slices.Concat(l.Tags, l.RepoDigests) }

// Digests gives the manifest digests under which the image is listed in a name's repository.
// There are several if manifests share a config, and none for an image that another tool has imported.
func (l Listed) Digests(name string) (digests []string) {
	ref, _ := imageref.Parse(name) // A name that does not parse has no repository.
	for _, listed := range l.RepoDigests {
		other, err := imageref.Parse(listed)
		if err == nil && other.Repository() == ref.Repository() && (ref.Digest == "" || other.Digest == ref.Digest) {
			digests = append(digests, other.Digest.String())
		}
	}
	return digests
}
