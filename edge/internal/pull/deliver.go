package pull

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/deltas"
	"drayage.dev/drayage/edge/internal/fetch"
	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/oci"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/pkg/messages"
)

// maxLosses bounds how often a pull unpacks its layers again because something, such as a prune, has removed them.
const maxLosses = 3

var errOffersChanged = errors.New("the offers have changed")

// delivery takes an image whose documents the node has to its store.
type delivery struct {
	*attempt
	image    oci.Image
	imported imagestore.Import
	blobs    fetch.Image
	offers   *deltas.Session
	// whyPull says why the runtime's own pull must end the import, if it must.
	whyPull string
	// noRoom means that the disk has refused a plan with deltas, whose tars take more room than blobs.
	noRoom bool
	// notNearby are the layers that a peer or a local source had, and has then failed to give.
	notNearby sync.Map
}

// deliver reports whether the root's documents are those of an image that the node can run.
// resolved means that a source has given the root for the name.
func (a *attempt) deliver(ctx context.Context, root ocispec.Descriptor, sources []source.Source, resolved bool) (loaded bool, err error) {
	if a.name.Digest != "" && a.name.Digest != root.Digest {
		return false, fault.Pull(reason.CorruptContent, fmt.Sprintf("%s is not what the name's digest says", root.Digest))
	}
	if err := a.verify(ctx, root.Digest); err != nil {
		return false, err
	}
	p, d := a.puller, &delivery{attempt: a}
	d.imported, err = p.Transfers.Begin(ctx, a.importer, a.Request.Request, root.Digest)
	if err != nil {
		return false, err
	}
	committed := false
	defer func() { p.Transfers.End(ctx, a.importer, root.Digest, committed) }()

	d.blobs = fetch.Image{Root: root.Digest, Blobs: d.imported.Blobs(), Sources: sources, Began: a.began, Tally: &a.gauge.Tally}
	d.image, err = oci.Load(root, oci.Platform{Node: p.Platform, Any: a.AnyPlatform}, func(document ocispec.Descriptor) ([]byte, error) {
		return p.fetcher.Document(ctx, d.blobs, document)
	})
	if err != nil {
		return false, err
	}
	if resolved {
		a.gauge.Set(func(now *Progress) { now.Digest = root.Digest })
	}
	if err := d.accept(); err != nil {
		return true, err
	}
	for range maxLosses {
		if err = d.bringLayers(ctx); err == nil {
			err = d.commit(ctx)
		}
		if !errors.Is(err, imagestore.ErrLayersGone) {
			break
		}
	}
	committed = err == nil
	return true, err
}

func (d *delivery) accept() (err error) {
	d.whyPull, err = d.importer.Accept(d.Image, d.image)
	switch {
	case err != nil:
		d.refused = true
		return err
	case d.whyPull == "":
		d.gauge.showPath(messages.PullPath_PULL_PATH_EDGECORE, "")
	case d.only != nil:
		return fault.New(reason.PullFailed, "it cannot be imported with no registry, because %s", d.whyPull).Then("deliver it with a job")
	case d.hubOnly():
		return unenforceable(d.whyPull)
	default:
		d.gauge.showPath(messages.PullPath_PULL_PATH_CRI, "fetched by edgecore and finished by the runtime's own pull, because "+d.whyPull)
	}
	return nil
}

// bringLayers is the pull's loop: it plans and runs until a run ends for another cause than a change of the offers.
func (d *delivery) bringLayers(ctx context.Context) error {
	image := d.forDeltas(d.blobs.Root, d.blobs.Blobs)
	if d.image.Encrypted() || len(source.OnLink(d.blobs.Sources, true)) == 0 {
		image.Bases = nil
	}
	image.Online = d.registryAnswers
	d.offers = d.puller.deltas.Begin(ctx, image, d.image)
	for {
		err := d.planAndRun(ctx)
		failure, ofDelta := errors.AsType[*deltaError](err)
		switch {
		case err == nil:
			d.offers.ReleaseBase(ctx)
			return nil
		case ctx.Err() != nil:
			return err
		case ofDelta && failure.passing():
			d.offers.Interrupted(failure.problem, failure.gained)
		case ofDelta:
			d.offers.Failed(failure.layer, failure.Error())
		case !errors.Is(err, errOffersChanged):
			return err
		}
	}
}

func (d *delivery) planAndRun(ctx context.Context) (err error) {
	// Neither a delta nor the wait for one looks for a layer that turns up on the device.
	if d.offers.Possible() {
		var stop func()
		ctx, stop = fetch.UntilLocal(ctx, d.blobs.Sources, d.notLocal()...)
		defer stop()
	}
	ctx, stop := context.WithCancelCause(ctx)
	var watching sync.WaitGroup
	defer func() {
		cause := context.Cause(ctx)
		stop(nil)
		watching.Wait()
		if err != nil && (errors.Is(cause, errOffersChanged) || errors.Is(cause, fetch.ErrLocalNow)) {
			err = errOffersChanged
		}
	}()

	steps, err := d.plan(ctx)
	if err != nil {
		return err
	}
	r := d.newRun(steps)
	defer r.close()
	release, err := d.puller.room.reserve(ctx, d.importer, r.tracker, d.gauge)
	if steps.hasDeltas() && fault.Is(err, reason.InsufficientDisk) {
		d.noRoom, err = !d.offers.SkipBlobs(), errOffersChanged
	}
	if err != nil {
		return err
	}
	defer release()
	d.gauge.Follow(steps.size(), r.done)
	d.gauge.Set(func(now *Progress) { now.Writing = now.Writing || steps.writes() })
	if !d.offers.Settled() {
		watching.Go(func() {
			if err := fault.Catch(d.puller.Log, func() error { return d.watchOffers(ctx, r.tracker) }); err != nil {
				stop(err)
			}
		})
	}
	return r.carryOut(ctx)
}

// wholePlan finds what the store has. The import keeps that,
// since it may belong to an image or a job that is about to go.
func (d *delivery) wholePlan(ctx context.Context) (plan, error) {
	unpacked, err := d.imported.Have(ctx, d.image)
	if err != nil {
		return nil, err
	}
	have, err := d.survey(ctx, d.blobs.Blobs, d.image, unpacked)
	if err != nil {
		return nil, err
	}
	return planFor(d.image, have).countOnce(d.finishedLayers(ctx)), nil
}

// survey finds how much the node has of the blobs of the layers that are not unpacked.
func (a *attempt) survey(ctx context.Context, blobs imagestore.Blobs, image oci.Image, unpacked int) (have holdings, err error) {
	have = holdings{unpacked: unpacked, stored: map[digest.Digest]int64{}, copies: a.store.Info().LoadCopies, flat: a.store.Info().Flat}
	if sparer, has := a.store.(imagestore.Sparer); has {
		have.spares = sparer.Spares(ctx, image)
	}
	for _, s := range planFor(image, have) {
		if s.action != present && err == nil {
			have.stored[s.layer.Digest], err = imagestore.KeepStored(ctx, blobs, s.layer.Digest)
		}
	}
	return have, err
}

// finishedLayers gives those of the image's layers that the task's finished images have too.
func (d *delivery) finishedLayers(ctx context.Context) map[digest.Digest]bool {
	shared := map[digest.Digest]bool{}
	for _, name := range d.Finished {
		_, other := d.importer.Load(ctx, name)
		for _, layer := range other.Layers {
			if d.image.Has(layer.Digest) {
				shared[layer.Digest] = true
			}
		}
	}
	return shared
}

// notLocal gives the layers that no local source has now.
func (d *delivery) notLocal() (blobs []ocispec.Descriptor) {
	local, found := source.Find[source.Local](d.blobs.Sources)
	for _, layer := range d.image.Layers {
		if found && !local.Has(layer.Descriptor) {
			blobs = append(blobs, layer.Descriptor)
		}
	}
	return blobs
}

// commit gives the image its name. Where the runtime's own pull does that, its request for the manifest falls under the policy.
func (d *delivery) commit(ctx context.Context) error {
	// A rule may have come while the layers did.
	if err := d.verify(ctx, d.blobs.Root); err != nil {
		return err
	}
	if d.BeforeCommit != nil {
		if err := d.BeforeCommit(ctx); err != nil {
			return err
		}
	}
	if d.whyPull == "" {
		return d.imported.Commit(ctx, d.image)
	}
	err := d.puller.Link.Permit(ctx, false, func(ctx context.Context) error {
		if d.hubOnly() {
			return unenforceable(d.whyPull)
		}
		return d.imported.Commit(ctx, d.image)
	})
	if !fault.Is(err, reason.ImageNotFound) {
		return err
	}
	// The runtime says "not found" when its request was cut, too.
	err = d.probe(ctx, d.name.At(d.image.Manifest().Digest), source.OfKind(d.blobs.Sources, source.Registry))
	return cmp.Or(d.orGone(err), error(fault.Pull(reason.RegistryUnreachable, "the runtime could not get the manifest that edgecore has")))
}

func unenforceable(whyPull string) error {
	return fault.New(reason.PolicyUnenforceable, "a NodePolicy keeps the node to the hub, and the runtime would ask the registry").
		Then("take the node out of the policy, or mend this: %s", whyPull)
}
