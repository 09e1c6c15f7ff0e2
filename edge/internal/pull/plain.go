package pull

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/fetch"
	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/oci"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/pkg/messages"
)

const probeTimeout, cleanUpTimeout = 15 * time.Second, 30 * time.Second

// pullPlain leaves the whole pull to the runtime, which must be an imagestore.Puller.
// The size is unknown, so only the ceiling guards the disk.
func (a *attempt) pullPlain(ctx context.Context, why string) error {
	if err := a.puller.Disk.Check(ctx); err != nil {
		return err
	}
	signed, err := a.signedRoot(ctx)
	if err != nil {
		return err
	}
	a.gauge.Set(func(now *Progress) { now.Writing = true })
	err = a.puller.Link.Permit(ctx, true, func(ctx context.Context) error {
		a.gauge.showPath(messages.PullPath_PULL_PATH_CRI, "pulled by the runtime alone, which cannot resume, because "+why)
		if signed != "" {
			return a.pullSigned(ctx, signed)
		}
		return a.store.(imagestore.Puller).Pull(ctx, a.Request.Request, a.Digest)
	})
	switch {
	case fault.Is(err, reason.PolicyUnenforceable):
		return fault.Of(err).Then("take the node out of the policy, or mend this: %s", why)
	case err != nil || a.Digest != "" || a.Reported != "":
		return a.orGone(err)
	}
	found, err := a.store.Lookup(ctx, a.Image)
	if len(found.Digests) == 1 {
		a.gauge.Set(func(now *Progress) { now.Digest = digest.Digest(found.Digests[0]) })
	}
	return err
}

// pullSigned has the runtime pull a digest, and leaves no unsigned content under the image's name.
func (a *attempt) pullSigned(ctx context.Context, root digest.Digest) error {
	runtime := a.store.(imagestore.Puller)
	before, err := a.store.Find(ctx, a.Reference)
	// CRI has no call that names an image, so such a runtime gets the tag from a second pull, which brings no layer.
	if err == nil && a.importer == nil && a.name.Digest == "" {
		byDigest := a.Request.Request
		byDigest.Reference = a.name.At(root).String()
		err = runtime.Pull(ctx, byDigest, "")
	}
	if err != nil {
		return err
	}
	pullErr := runtime.Pull(ctx, a.Request.Request, root)

	// A pull that has failed or was stopped may have registered its image first.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanUpTimeout)
	defer cancel()
	pulled, err := a.store.Find(ctx, a.Reference)
	digests, untouched := pulled.Digests(a.Reference), pullErr != nil && pulled.ID == before.ID
	if err != nil || pulled.ID == "" || untouched || slices.Contains(digests, root.String()) {
		return cmp.Or(pullErr, err)
	}
	if a.puller.Keyring.Unchecked(digests, a.Names()...) != nil {
		err = a.store.Remove(ctx, pulled.ID)
	}
	return cmp.Or(err, pullErr, error(fault.Pull(reason.DigestUnavailable, fmt.Sprintf("the runtime gets other content under this tag than %s, whose signature was checked", root))))
}

// runtimeResolvesTag reports whether a plain pull takes the registry's word for the tag, whatever digest it is given.
// That is so for CRI, and for a store that accepts nothing from edgecore under the name, as Podman under a rule of its own.
func (a *attempt) runtimeResolvesTag() bool {
	if a.name.Digest != "" || a.importer == nil {
		return a.name.Digest == ""
	}
	_, refused := a.importer.Accept(a.Image, oci.Image{})
	return refused != nil
}

// tryPlain makes a plain pull if the runtime has a proxy, a CA or a login of its own that gets it through where edgecore has failed.
func (a *attempt) tryPlain(ctx context.Context, hosts []source.Source, failure error) error {
	_, reached := a.puller.reached.Load(a.name.Registry)
	// The runtime's requests are outside any policy, so under one it is not even asked.
	switch limited := a.puller.Link.LimitsLink() || a.hubOnly(); {
	case !runtimeMayDoBetter(fault.Of(failure), a.Login != nil, reached):
		return failure
	// The search must not go on to another registry's image where Podman would have found this one's.
	case limited && a.route.OwnLogin && a.ShortName != "" && fault.Is(failure, reason.Unauthorized):
		return fault.New(reason.PolicyUnenforceable, "Podman's own login may read it, and a NodePolicy allows no pull by Podman; without that: %s", fault.Of(failure).Cause()).
			Then("write the name with its registry, or if that is %s, give the job a pull secret for it", a.name.Registry)
	case limited:
		return failure
	}
	// No registry has this digest, so "not found" proves the route and costs no layer bytes.
	absent, request := a.name.At(digest.FromString("no such manifest")), a.Request.Request
	request.Reference = absent.String()
	probeCtx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if !fault.Is(a.store.(imagestore.Puller).Pull(probeCtx, request, ""), reason.ImageNotFound) {
		return failure
	}
	// A link that has just come back must not turn a resumable transfer into a plain one.
	own := a.probe(ctx, absent, hosts)
	if own == nil || fault.Is(own, reason.RateLimited) || !runtimeMayDoBetter(fault.Of(own), a.Login != nil, false) {
		return failure
	}
	err := a.pullPlain(ctx, "edgecore cannot reach the registry as it does: "+fault.Of(own).Message)
	// A mirror's "not found" hides from the runtime that the registry is out of reach.
	mirrored := slices.ContainsFunc(hosts, func(s source.Source) bool { return s.Info().Mirror })
	if mirrored && fault.IsAny(err, reason.ImageNotFound, reason.DigestUnavailable) {
		return failure
	}
	return err
}

// probe asks some hosts for a manifest, and does nothing with it.
func (a *attempt) probe(ctx context.Context, name imageref.Ref, hosts []source.Source) error {
	return a.puller.fetcher.Resolve(ctx, fetch.Name{Ref: name, Sources: hosts}, func(ocispec.Descriptor) error { return nil })
}

// runtimeMayDoBetter rules out a registry that edgecore has reached before, or that has itself refused the job's login.
func runtimeMayDoBetter(failure *fault.Error, hasLogin, reachedBefore bool) bool {
	if failure.Reason == reason.Unauthorized && !hasLogin {
		return true
	}
	return failure.Route.Unanswered() && !reachedBefore && failure.Reason != reason.ClockSkew
}

// watchedHost calls served each time that a registry answers with what was asked for.
type watchedHost struct {
	source.Source
	served func()
}

func (h watchedHost) Resolve(ctx context.Context, name imageref.Ref, known ocispec.Descriptor) (ocispec.Descriptor, error) {
	root, err := h.Source.Resolve(ctx, name, known)
	if err == nil {
		h.served()
	}
	return root, err
}

func (h watchedHost) Open(ctx context.Context, blob ocispec.Descriptor, offset int64) (io.ReadCloser, error) {
	body, err := h.Source.Open(ctx, blob, offset)
	if err == nil {
		h.served()
	}
	return body, err
}
