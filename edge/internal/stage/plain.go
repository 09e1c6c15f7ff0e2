package stage

import (
	"context"
	"slices"
	"time"

	"github.com/opencontainers/go-digest"

	"drayage.dev/drayage/edge/internal/cri"
	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/edge/internal/registry"
	"drayage.dev/drayage/edge/internal/runner"
	"drayage.dev/drayage/internal/reason"
)

const probeTimeout = 15 * time.Second

// pullPlain leaves the whole pull to the runtime. The size is unknown, so only
// the ceiling guards the disk.
func (s *Stager) pullPlain(ctx context.Context, pull runner.Pull, setup setup, why string) error {
	if err := s.disk.Check(ctx); err != nil {
		return err
	}
	pull.Writing()
	err := s.budget.Permit(ctx, true, func(ctx context.Context) error {
		if why != setup.noStaging { // The EdgeNode says that already.
			pull.Note(why)
		}
		if setup.isContainerd && pull.Digest != "" {
			return s.pullByDigest(ctx, pull)
		}
		return s.Runtime.Pull(ctx, pull.Reference, pull.Login, pull.Sandbox)
	})
	if fault.Is(err, reason.PolicyUnenforceable) {
		return fault.New(reason.PolicyUnenforceable, "%s; take the node out of the policy, or mend this: %s", fault.Of(err).Message, why)
	}
	return err
}

// onlyTheRuntimeReaches reports whether the runtime has a proxy, a CA or a
// login of its own that gets it through where edgecore has failed. It asks the
// runtime for a digest that no registry has: "not found" proves the route and
// costs no layer bytes. Then it tries once more itself, so that a link that has
// just come back does not turn a resumable transfer into a plain one.
func (s *Stager) onlyTheRuntimeReaches(ctx context.Context, repository *registry.Repository, pull runner.Pull, failure error) bool {
	why := fault.Of(failure).Reason
	if !slices.Contains([]string{reason.RegistryUnreachable, reason.Unauthorized, reason.PullFailed}, why) ||
		(why == reason.Unauthorized && pull.Login != nil) || ctx.Err() != nil {
		return false
	}
	name, _ := cri.Split(pull.Reference)
	absent := name + "@" + digest.FromString("no such manifest").String()
	probeCtx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if !fault.Is(s.Runtime.Pull(probeCtx, absent, pull.Login, pull.Sandbox), reason.ImageNotFound) {
		return false
	}
	repository.Renew()
	_, err := repository.Resolve(ctx, absent)
	return fault.Is(err, why)
}
