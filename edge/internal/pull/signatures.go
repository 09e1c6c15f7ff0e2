package pull

import (
	"cmp"
	"context"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/fetch"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/pkg/messages"
)

// Verify fetches the signatures of an image that the node has, and fails unless they meet its rules.
// digests are those under which the runtime lists it.
func (p *Puller) Verify(ctx context.Context, request Request, digests []string) error {
	a, err := p.begin(ctx, request, &Gauge{})
	if err != nil {
		return err
	}
	var first error
	for _, root := range digests {
		if err = a.verify(ctx, digest.Digest(root)); err == nil {
			return nil
		}
		first = cmp.Or(first, err)
	}
	noDigest := fault.New(reason.SignatureMissing, "the runtime has no digest for %s, as after a load from an archive, so no signature can be its own", a.name)
	return cmp.Or(first, error(noDigest.Then("run dray pull")))
}

// verify fails unless a digest meets the node's rules for the image's name. It fetches signatures only if the stored ones fall short.
func (a *attempt) verify(ctx context.Context, root digest.Digest) error {
	keyring := a.puller.Keyring
	rules := keyring.RulesFor(a.Names()...)
	if len(rules) == 0 {
		return nil
	}
	stored := keyring.Signatures(root)
	enough := func(found []*messages.Signature) bool { return rules.Unmet(root, slices.Concat(stored, found)) == nil }
	if enough(nil) {
		return nil
	}
	found, err := a.fetchSignatures(ctx, root, enough)
	switch unmet := rules.Unmet(root, slices.Concat(stored, found.GetSignatures())); {
	case unmet == nil:
		keyring.Keep(root, rules, found.GetSignatures())
		return nil
	case ctx.Err() == nil && (found.GetComplete() || (a.only != nil && err == nil) || len(unmet.Keys) == 0):
		return unmet.Refusal(a.Reference, root, found)
	case err == nil:
		err = fault.Pull(reason.RegistryUnreachable, "no mirror has a signature that meets "+unmet.Name+", and the registry itself has not said that there is none")
	}
	return err
}

func (a *attempt) fetchSignatures(ctx context.Context, root digest.Digest, enough func([]*messages.Signature) bool) (*messages.Signatures, error) {
	if a.only != nil {
		return a.only.Signatures(ctx, root)
	}
	sources, err := a.sourcesFor(ctx, a.sourceRequest())
	if err != nil {
		return nil, err
	}
	var hold error
	link := a.puller.Link
	found, err := source.GatherSignatures(ctx, sources, source.Policy{Source: link.Source(), Manifest: true}, enough, func(s source.Source) (found *messages.Signatures, _ error) {
		// The hub's answer is a few hundred bytes. Like a query for deltas, it needs no window.
		if s.Info().Kind != source.Registry {
			return s.Signatures(ctx, root)
		}
		err := link.Permit(ctx, false, func(ctx context.Context) (err error) {
			if a.hubOnly() {
				return source.ErrNotOffered
			}
			found, err = s.Signatures(ctx, root)
			return err
		})
		if fault.IsHold(err) {
			hold = err
		}
		return found, err
	})
	return found, cmp.Or(hold, err)
}

// signedRoot gives the digest that a plain pull must bring, once that has met the node's rules. It gives none if no rule applies.
func (a *attempt) signedRoot(ctx context.Context) (root digest.Digest, err error) {
	if len(a.puller.Keyring.RulesFor(a.Names()...)) == 0 {
		return "", nil
	}
	if a.route.Blocked {
		return "", fault.New(reason.PullFailed, "%s", a.route.WhyNot).Then("use another registry, or change that setting on the node")
	}
	// Removing other content afterwards leaves a gap, and a pinned key must hold against a hub that picks the registry.
	if len(a.puller.Keyring.Pinned) > 0 && a.runtimeResolvesTag() {
		return "", fault.New(reason.InvalidImage, "the device has a pinned key, and its runtime would resolve the tag of %s itself, which may give unsigned content", a.name).
			Then("name the image by its digest, as %s@sha256:DIGEST", a.name.Repository())
	}
	if root = cmp.Or(a.name.Digest, a.Digest); root == "" {
		if root, err = a.rootNow(ctx); err != nil {
			return "", err
		}
	}
	return root, a.verify(ctx, root)
}

// rootNow asks what the image's name stands for, and stores nothing.
func (a *attempt) rootNow(ctx context.Context) (root digest.Digest, _ error) {
	sources, err := a.sourcesFor(ctx, a.sourceRequest())
	if err != nil {
		return "", err
	}
	if a.estimates {
		sources = a.asked(sources)
	}
	err = a.puller.fetcher.Resolve(ctx, fetch.Name{Ref: a.name, Reported: a.Reported, Sources: sources}, func(found ocispec.Descriptor) error {
		root = found.Digest
		return nil
	})
	return root, err
}
