package depot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/cloud/internal/depot/blobcache"
	"drayage.dev/drayage/cloud/internal/depot/deltas"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/delta"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/oci"
	"drayage.dev/drayage/internal/registry"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

const (
	// promptAnswer bounds one that may not be held back.
	promptAnswer = 250 * time.Millisecond
	// maxReadBases bounds the manifests that one query can cost at a registry.
	maxReadBases = 3
)

// Deltas answers a node's query, and begins to make what it lacks.
func (d *Depot) Deltas(ctx context.Context, node jobs.Assignee, query *messages.DeltaQuery) *messages.DeltaAnswer {
	if d.config.Cache == nil {
		return &messages.DeltaAnswer{Why: isOff().Message}
	}
	t, err := d.taskImage(node, query.GetTaskId(), query.GetImage(), query.GetPlatform())
	if err != nil {
		return d.explain(&messages.DeltaAnswer{}, t, err)
	}
	if len(query.GetLayers()) > oci.MaxLayers || !d.queries.begin(node.Name) {
		return &messages.DeltaAnswer{State: messages.DeltaAnswer_STATE_BUSY, Why: "the node has asked the hub's depot too much"}
	}
	timeout := promptAnswer
	if query.GetWait() && d.expectsRegistry(t) {
		timeout = messages.DeltaWait
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// The work goes on after the answer, for a node that will not ask again until its window opens.
	work, stop := context.WithTimeout(d.life, grantTimeout)
	read := make(chan images, 1)
	go func() {
		defer stop()
		var found images
		if err := fault.Catch(d.log, func() error { return d.readImages(work, t, query, &found) }); err != nil {
			found.err = err
		}
		d.queries.end(node.Name, found.badBases)
		if len(found.order.Bases) > 0 {
			d.deltas.Begin(found.order)
		}
		read <- found
	}()
	select {
	case found := <-read:
		return d.answer(ctx, t, found)
	case <-ctx.Done():
		if d.expectsRegistry(t) {
			return &messages.DeltaAnswer{State: messages.DeltaAnswer_STATE_PENDING}
		}
		return d.explain(&messages.DeltaAnswer{}, t, errNoAnswer)
	}
}

// images are those of a query, as far as the depot can read them.
type images struct {
	// root and layers are the target's, if the query asks for them.
	root   string
	layers []*messages.Layer
	order  deltas.Order
	// numbers are those that the order's bases have in the query.
	numbers  []uint32
	badBases []string
	// err says why the order has fewer bases than it might.
	err error
}

func (d *Depot) readImages(ctx context.Context, t taskImage, query *messages.DeltaQuery, found *images) error {
	if err := d.grant(ctx, &t); err != nil {
		return err
	}
	if root := query.GetRoot(); root != "" && root != t.root.Digest.String() {
		const cause = "the hub's depot has another digest for the image"
		if t.inDepot() {
			return comeBack(cause) // The node or this replica has yet to hear of a change.
		}
		return refuse(reason.DepotUnavailable, cause, "check that the node's mirror and the registry agree")
	}
	target, err := d.load(ctx, t.access, t.root, t.platform)
	if err != nil {
		return err
	}
	if query.GetDescribe() {
		found.root = target.Root().Digest.String()
		for _, l := range target.Layers {
			found.layers = append(found.layers, &messages.Layer{MediaType: l.MediaType, Digest: l.Digest.String(), Size: l.Size, Chain: l.Chain.String()})
		}
	}
	switch {
	case len(query.GetBases()) == 0:
		return nil
	case d.config.DeltaWorkers == 0:
		return makesNone()
	case query.GetFormat() < delta.Version:
		return refuse(reason.DepotUnavailable, "the hub's depot makes a newer format than this edgecore reads", "upgrade the node")
	case query.GetFormat() > delta.Version:
		return refuse(reason.DepotUnavailable, "the hub's depot makes an older format than this edgecore reads", "upgrade cloudcore")
	}
	found.order = d.orderFor(t, target, query.GetFlat(), query.GetLayers())
	found.order.Overdue = query.GetOverdue()
	d.readBases(ctx, t, query.GetBases(), found)
	return nil
}

func makesNone() error {
	return refuse(reason.DepotUnavailable, "the hub's depot makes none", "raise cloudcore's --depot-delta-workers")
}

func (d *Depot) orderFor(t taskImage, target oci.Image, flat bool, layers []uint32) deltas.Order {
	return deltas.Order{
		Target: d.layersOf(t.access, target), Flat: flat, Layers: layers,
		Waiter: t.node.Name + " " + t.task, Waits: func() bool { return d.tasks.OpenTask(t.node, t.task) != nil },
	}
}

// readBases keeps to the node's order. It stops at a passing fault, so that such a fault does not decide the base.
func (d *Depot) readBases(ctx context.Context, t taskImage, names []string, found *images) {
	for i, name := range names[:min(len(names), messages.MaxBases)] {
		base, err := d.readBase(ctx, t, name)
		switch {
		case err == nil:
			found.order.Bases, found.numbers = append(found.order.Bases, base), append(found.numbers, uint32(i+1))
		case d.passing(t, err), i == 0:
			found.err = err
		}
		if err != nil {
			found.badBases = append(found.badBases, name)
		}
		if len(found.numbers) == maxReadBases || d.passing(t, err) {
			return
		}
	}
}

func (d *Depot) answer(ctx context.Context, t taskImage, found images) *messages.DeltaAnswer {
	answer := &messages.DeltaAnswer{Root: found.root, Layers: found.layers}
	if len(found.order.Bases) == 0 {
		return d.explain(answer, t, found.err)
	}
	result := d.deltas.Await(ctx, found.order)
	err := result.Err
	// A base that could not be read might have done better.
	if found.err != nil && !result.Good() && !deltas.Passing(err) && (err != nil || d.passing(t, found.err)) {
		err = found.err
	}
	answer.Base = found.numbers[result.Base]
	if d.explain(answer, t, err); answer.GetState() == messages.DeltaAnswer_STATE_FINAL || found.order.Overdue {
		for _, i := range slices.Sorted(maps.Keys(result.Deltas)) {
			made := result.Deltas[i]
			answer.Deltas = append(answer.Deltas, &messages.Delta{
				Layer: uint32(i), Digest: made.Digest.String(), Size: made.Size, TarSize: made.TarSize,
				Compressor: uint32(made.Gzip.Compressor), GzipHeader: made.Gzip.Header, Uncompressed: made.Uncompressed,
			})
		}
	}
	return answer
}

// explain puts an error, if any, into an answer's state and why.
func (d *Depot) explain(answer *messages.DeltaAnswer, t taskImage, err error) *messages.DeltaAnswer {
	switch {
	case err == nil:
	case errors.Is(err, deltas.ErrPending):
		answer.State = messages.DeltaAnswer_STATE_PENDING
	case d.passing(t, err):
		answer.State = messages.DeltaAnswer_STATE_BUSY
		fallthrough
	default:
		answer.Why = refusalFor(err, t.registry).Message
	}
	return answer
}

// passing reports whether a node should wait for its delta after this error.
func (d *Depot) passing(t taskImage, err error) bool {
	if refused, ok := errors.AsType[*messages.Refusal](err); ok {
		return refused.Reason == reason.HubBusy
	}
	if registry.Passing(err) {
		return d.expectsRegistry(t)
	}
	return deltas.Passing(err)
}

func (d *Depot) expectsRegistry(t taskImage) bool { return t.inDepot() || d.reach.expected(t.registry) }

func (d *Depot) load(ctx context.Context, a access, root ocispec.Descriptor, platform oci.Platform) (oci.Image, error) {
	return oci.Load(root, platform, func(document ocispec.Descriptor) ([]byte, error) { return d.document(ctx, a, document) })
}

// readBase puts the base to the registry with the task's logins. It is always in the image's own registry, so a node cannot send the depot to another host.
func (d *Depot) readBase(ctx context.Context, t taskImage, name string) (deltas.Image, error) {
	a, err := d.taskAccess(ctx, t, t.registry+"/"+name)
	if err == nil && (a.name.Digest == "" || a.name.Registry != t.registry) {
		err = refuse(reason.InvalidImage, "a base has no digest", "name it by its digest")
	}
	if err != nil {
		return deltas.Image{}, err
	}
	// Only the node has named another repository, which must not open to it what only cloudcore's logins can read.
	a.ownLoginsOnly = a.ownLoginsOnly || a.name.Path != t.access.name.Path
	g, err := d.granted(ctx, a)
	var image oci.Image
	if err == nil {
		image, err = d.load(ctx, a, g.root, oci.Platform{Node: t.platform.Node, Any: true})
	}
	switch {
	case fault.IsAny(err, reason.ImageNotFound, reason.Unauthorized):
		return deltas.Image{}, &messages.Refusal{
			Status: http.StatusForbidden, Reason: reason.DepotUnavailable,
			Message: fmt.Sprintf("the node's earlier image %s has left the registry, or the job's logins may not read it", a.name),
		}
	case err != nil:
		return deltas.Image{}, err
	}
	return d.layersOf(a, image), nil
}

// findDelta has the node come back after a passing fault, where a layer's own request would fail.
func (d *Depot) findDelta(ctx context.Context, t taskImage, query url.Values) (blob ocispec.Descriptor, open func(offset int64) *blobcache.Reader, _ error) {
	made, err := d.makeAgain(ctx, t, query)
	switch {
	case registry.Passing(err):
		refused := refusalFor(err, t.registry)
		refused.Reason, refused.RetryAfter = reason.HubBusy, max(refused.RetryAfter, shortWait)
		return blob, nil, refused
	case err != nil:
		return blob, nil, err
	case made.Digest.String() != query.Get(messages.DigestParam):
		return blob, nil, comeBack("this hub's depot makes another delta, as during an upgrade")
	}
	return ocispec.Descriptor{Digest: made.Digest, Size: made.Size}, func(offset int64) *blobcache.Reader { return d.deltas.Open(made, offset) }, nil
}

// makeAgain gives the delta that a request names, and makes it if this replica lacks it.
func (d *Depot) makeAgain(ctx context.Context, t taskImage, query url.Values) (deltas.Delta, error) {
	if d.config.DeltaWorkers == 0 {
		return deltas.Delta{}, makesNone()
	}
	if err := d.grant(ctx, &t); err != nil {
		return deltas.Delta{}, err
	}
	target, err := d.load(ctx, t.access, t.root, t.platform)
	if err != nil {
		return deltas.Delta{}, err
	}
	layer := slices.IndexFunc(target.Layers, func(l oci.Layer) bool { return l.Digest.String() == query.Get(messages.LayerParam) })
	if layer < 0 {
		return deltas.Delta{}, notYours()
	}
	base, err := d.readBase(ctx, t, query.Get(messages.BaseParam))
	if err != nil {
		return deltas.Delta{}, err
	}
	order := d.orderFor(t, target, query.Get(messages.FlatParam) == "true", []uint32{uint32(layer)})
	order.Bases = []deltas.Image{base}
	ctx, cancel := context.WithTimeout(ctx, firstByteTimeout/2)
	defer cancel()
	result := d.deltas.Await(ctx, order)
	if made, found := result.Deltas[layer]; found {
		return made, nil
	}
	return deltas.Delta{}, cmp.Or(result.Err, deltas.ErrSavesLittle)
}
