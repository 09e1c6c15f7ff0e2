// Package pull puts one image on the node. It runs one way, through these files:
//
//	pull.go        chooses between an import and the runtime's plain pull, and resolves the name
//	signatures.go  holds the digest against the node's rules, before anything else is fetched
//	deliver.go     plans what each layer takes (plan.go), and runs that until it is done or the offers change
//	offers.go      waits for deltas, and puts them into the plan
//	disk.go        admits a plan to the disk
//	run.go         for each layer: fetch ─▶ (rebuild, from a delta) ─▶ apply. pace.go orders the fetches
//	deliver.go     commits the image
//
// Meanwhile it shows one Progress, which its caller reads from a Gauge.
package pull

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/deltas"
	"drayage.dev/drayage/edge/internal/fetch"
	"drayage.dev/drayage/edge/internal/imagegc"
	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/trust"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/oci"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/pkg/messages"
)

// sharedPoll is how often a node that a policy holds back looks whether the nodes that share its link have more.
const sharedPoll = 15 * time.Minute

// Link is the node's policy on its link.
type Link interface {
	fetch.Link
	deltas.Policy
	LimitsLink() bool
}

// Config is what a Puller needs.
type Config struct {
	Open      imagestore.Open
	Platform  ocispec.Platform
	Providers []source.Provider
	// Depot is asked only for an image that has a source on the link.
	Depot     deltas.Depot
	Link      Link
	Disk      Disk
	Transfers *imagegc.Transfers
	Keyring   trust.Keyring
	// ScratchDir is on a disk, and takes the temporary files of rebuilds.
	ScratchDir string
	Log        *slog.Logger
}

// Puller runs all of a node's pulls. Its errors are faults.
type Puller struct {
	Config
	fetcher *fetch.Fetcher
	deltas  *deltas.Client
	room    *room
	// reached holds the names of the registries that have served edgecore.
	reached sync.Map
}

// New prepares a Puller.
func New(c Config) *Puller {
	client := deltas.New(c.Depot, c.Link, c.Transfers.Records, c.Platform, c.Log)
	client.ScratchDir = c.ScratchDir
	return &Puller{
		Config:  c,
		fetcher: fetch.New(c.Link, c.Log),
		deltas:  client,
		room:    &room{disk: c.Disk, transfers: c.Transfers},
	}
}

// Place is one of the few that a node has for its pulls. A pull leaves it to others while it waits for a delta.
type Place interface {
	// Leave and Take do nothing when they are repeated.
	Leave()
	Take(context.Context) error
}

// Request asks for one image.
type Request struct {
	imagestore.Request
	// Task is the ID by which the hub knows the task that names the image. With none, the depot is not asked.
	Task string
	// InDepot means that the hub's depot has read the image's manifest.
	InDepot bool
	// Digest, if set, is the content that the image's name must end up naming.
	Digest digest.Digest
	// Reported, without Digest, is what only other nodes have had for the name. The registry must give the same.
	Reported digest.Digest
	// Always asks the registry even if the node could repair what it has under that name.
	Always bool
	// Finished names the task's images that the node has. Layers that they share with this one do not count in its size.
	Finished []string
	// Place is needed with a Task.
	Place Place
	// BeforeCommit, if set, may still keep an import from giving the image its name.
	BeforeCommit func(context.Context) error
}

// attempt is one try at one image.
type attempt struct {
	Request
	puller *Puller
	name   imageref.Ref
	store  imagestore.Store
	// importer is the store, or nil if that takes no imports.
	importer imagestore.Importer
	route    imagestore.Route
	gauge    *Gauge
	// only, if set, is the one source, and nothing may call a registry.
	only source.Local
	// refused means that the store will not take the image, whatever the link does.
	refused bool
	// estimates means that no layer is to come.
	estimates bool
	began     time.Time
}

func (p *Puller) begin(ctx context.Context, request Request, gauge *Gauge) (_ *attempt, err error) {
	a := &attempt{Request: request, puller: p, gauge: gauge, began: time.Now()}
	a.name, err = imageref.Parse(request.Reference)
	if err != nil {
		return nil, fault.Pull(reason.InvalidImage, err.Error())
	}
	a.Reference = a.name.String()
	if a.store, err = p.Open(ctx); err == nil {
		a.route, err = a.store.Route(ctx, a.Image)
	}
	a.importer, _ = a.store.(imagestore.Importer)
	return a, err
}

// Pull returns once the store has the image. It refuses one for which the disk has no room.
func (p *Puller) Pull(ctx context.Context, request Request, gauge *Gauge) error {
	a, err := p.begin(ctx, request, gauge)
	if err != nil {
		return err
	}
	if a.route.WhyNot != "" {
		return a.pullPlain(ctx, a.route.WhyNot)
	}
	sources, err := a.sources(ctx, nil)
	if err != nil {
		return err
	}
	_, pulls := a.store.(imagestore.Puller)
	switch err = a.resolve(ctx, sources); {
	case err == nil:
	case ctx.Err() != nil || fault.Is(err, reason.RuntimeUnavailable) || reason.OfSignature(fault.Of(err).Reason) || a.refused:
		return err
	case fault.IsHold(err) || p.Link.Hold() != nil:
		// The hold stands for any failure, so that the task waits and uses no retry.
		p.deltas.Announce(ctx, a.forDeltas(a.Digest, nil))
		hold := *fault.Of(cmp.Or(p.Link.Hold(), err))
		if _, shared := source.Find[source.Shared](sources); shared {
			hold.RetryAfter = sharedPoll
		}
		err = &hold
	case pulls && errors.Is(err, oci.ErrSchema1):
		return a.pullPlain(ctx, oci.ErrSchema1.Error())
	case pulls:
		err = a.tryPlain(ctx, source.OfKind(sources, source.Registry), err)
	}
	return a.withLocalProblem(sources, err)
}

// withLocalProblem tells whoever has brought a copy of the image to the device why that was of no use.
func (a *attempt) withLocalProblem(sources []source.Source, err error) error {
	local, found := source.Find[source.Local](sources)
	if !found {
		return err
	}
	switch why := local.Problem(a.Digest); {
	case why != "" && err != nil:
		return fault.Of(err).Besides(why)
	case why != "" && !a.AnyPlatform:
		a.gauge.Note(why)
	}
	return err
}

// From is Pull of the request's digest from one source, and never over the link.
func (p *Puller) From(ctx context.Context, from source.Local, request Request, gauge *Gauge) error {
	a, err := p.begin(ctx, request, gauge)
	if err != nil {
		return err
	}
	why := a.store.Info().NoUnpacking
	if a.importer == nil {
		why = a.store.Info().NoFetching
	}
	if why != "" {
		return fault.New(reason.PullFailed, "edgecore cannot unpack images here, because %s", why).
			Then("use the runtime's own tool, such as ctr images import")
	}
	a.only = from
	return fault.Catch(p.Log, func() error { return a.resolve(ctx, []source.Source{from}) })
}

// sources are those of the image, or with delta those that may have that.
func (a *attempt) sources(ctx context.Context, delta *source.Delta) ([]source.Source, error) {
	request := a.sourceRequest()
	request.Delta = delta
	// A runtime that unpacks must reach the registry itself, and a manifest from the depot would only hide that it cannot.
	if a.store.Info().NoUnpacking != "" && !a.hubOnly() && delta == nil {
		request.Task = ""
	}
	return a.sourcesFor(ctx, request)
}

func (a *attempt) sourceRequest() source.Request {
	return source.Request{Name: a.name, Login: a.Login, HostsDirs: a.route.HostsDirs, Hosts: a.route.Hosts, Task: a.Task, InDepot: a.InDepot}
}

func (a *attempt) sourcesFor(ctx context.Context, request source.Request) (all []source.Source, _ error) {
	if a.only != nil {
		return []source.Source{a.only}, nil
	}
	for _, provider := range a.puller.Providers {
		sources, err := provider.Sources(ctx, request)
		if err != nil {
			return nil, err
		}
		for _, s := range sources {
			switch {
			case s.Info().Kind != source.Registry:
				all = append(all, s)
			case request.Delta == nil && !a.route.Blocked:
				all = append(all, watchedHost{s, func() { a.puller.reached.Store(a.name.Registry, true) }})
			}
		}
	}
	return all, nil
}

// asked gives the sources of an estimate's documents.
func (a *attempt) asked(sources []source.Source) []source.Source {
	if a.hubOnly() {
		return source.OfKind(sources, source.Depot)
	}
	return source.OfKind(sources, source.Registry)
}

func (a *attempt) hubOnly() bool { return a.puller.Link.Source() == messages.Source_SOURCE_HUB }

func (a *attempt) forDeltas(root digest.Digest, blobs imagestore.Blobs) deltas.Image {
	return deltas.Image{Task: a.Task, Name: a.name, Root: root, InDepot: a.InDepot, Bases: a.importer.Bases(a.Image), Blobs: blobs}
}

// resolve finds the image's root, and delivers that.
func (a *attempt) resolve(ctx context.Context, sources []source.Source) error {
	name := fetch.Name{Ref: a.name, Fixed: a.Digest, Reported: a.Reported, Sources: sources, Blobs: a.importer.Blobs()}
	name.Known, _ = a.importer.Load(ctx, a.Reference)
	// IfNotPresent accepts the listed digest, so a damaged image is first repaired with nothing crossing the link.
	if name.Known != "" && name.Fixed == "" && (name.Reported == "" || name.Reported == name.Known) && !a.Always {
		root, err := imagestore.ReadRoot(ctx, name.Blobs, name.Known)
		if err == nil {
			_, err = a.deliver(ctx, root, source.OnLink(sources, false), false)
		}
		if err == nil || errors.Is(err, imagestore.ErrInUse) {
			return err
		}
		a.puller.Log.Debug("the node's own blobs do not repair the image", "image", a.name, "error", err)
	}
	var delivery error
	err := a.puller.fetcher.Resolve(ctx, name, func(root ocispec.Descriptor) error {
		loaded, err := a.deliver(ctx, root, sources, true)
		// Once the digest has been shown, no other host's manifest may take its place.
		if loaded {
			delivery, err = err, nil
		}
		return err
	})
	return cmp.Or(a.orGone(err), delivery)
}

// orGone tells content that has left the registry from a name that was never there.
func (a *attempt) orGone(err error) error {
	if fault.Is(err, reason.ImageNotFound) && a.Digest != "" && a.name.Digest == "" {
		return fault.Pull(reason.DigestUnavailable, fmt.Sprintf("the job delivers %s, which the registry no longer has", a.Digest)).Via(fault.Of(err).Route)
	}
	return err
}
