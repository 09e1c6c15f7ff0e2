package runner

import (
	"context"
	"slices"

	"google.golang.org/protobuf/proto"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/pull"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/pkg/messages"
)

// lookup takes it for a defect if the stored signatures of an image do not meet the node's rules.
func (w *worker) lookup(ctx context.Context, record Record, image int) (imagestore.Presence, error) {
	if record.Task.GetUpgrade() {
		return w.runner.config.Upgrader.Lookup(record.Task.GetId())
	}
	found, err := w.runner.config.Images.Lookup(ctx, record.image(image))
	if found.Satisfies("") {
		found.Defect = w.runner.config.Keyring.Unchecked(found.Digests, record.image(image).Names()...)
	}
	return found, err
}

func unchecked(found imagestore.Presence) bool {
	return found.Defect != nil && found.Defect.Reason == reason.SignatureUnchecked
}

// checkSignatures fetches those of an image that is there, and gives the defect that is left.
func (w *worker) checkSignatures(ctx context.Context, image int, found imagestore.Presence) *fault.Error {
	w.awaitRepairStage(ctx)
	t := &transfer{worker: w, image: image}
	err := t.withLogins(func(request pull.Request) error { return w.runner.config.Puller.Verify(ctx, request, found.Digests) })
	switch {
	case err == nil:
		return nil
	case reason.OfSignature(fault.Of(err).Reason):
		return fault.Of(err)
	}
	return fault.New(reason.SignatureUnchecked, "%s, and cannot fetch any (%s)", found.Defect.Message, reason.Line(fault.Of(err).Reason, fault.Of(err).Cause())).
		Then("%s", reason.NextStep(reason.SignatureUnchecked))
}

// stillUnchecked keeps that reason for the next try at an image, since the hub sends the credentials while it stands.
func (r Record) stillUnchecked(image int) *fault.Error {
	if report := r.Report.GetImages()[image]; report.GetReason() == reason.SignatureUnchecked {
		return &fault.Error{Reason: report.GetReason(), Message: report.GetMessage(), Next: report.GetNextStep()}
	}
	return &fault.Error{}
}

// reviewRules has every task look at its images again if the rules have changed. mu is held.
func (r *Runner) reviewRules() {
	rules := r.config.Keyring.PolicyRules()
	if slices.EqualFunc(rules, r.rules, func(a, b *messages.SignatureRule) bool { return proto.Equal(a, b) }) {
		return
	}
	r.rules = rules
	for _, e := range r.entries {
		e.nudge.Notify()
	}
}
