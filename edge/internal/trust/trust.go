// Package trust is what a node demands of an image's signatures, and what it has seen of them.
// It keeps the signatures and not its verdicts, so a rule that changes is checked again with no network.
package trust

import (
	"slices"

	"github.com/opencontainers/go-digest"
	"google.golang.org/protobuf/proto"

	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/signature"
	"drayage.dev/drayage/pkg/messages"
)

// maxSpare bounds an image's stored signatures that no rule asks for. One of them may be by the next key.
const maxSpare = 8

// Keyring is safe for any goroutine. Its zero value demands nothing.
type Keyring struct {
	// Pinned are the device's own keys, on which no hub has a say.
	Pinned []signature.Key
	Policy func() []*messages.SignatureRule
	// Further rules hold for every image.
	Further signature.Rules
	Stored  *store.Table[[]byte]
}

// PolicyRules are those that the hub has sent.
func (k Keyring) PolicyRules() []*messages.SignatureRule {
	if k.Policy == nil {
		return nil
	}
	return k.Policy()
}

// RulesFor gives those that an image with some names must meet now.
func (k Keyring) RulesFor(names ...string) signature.Rules {
	return slices.Concat(k.Further, signature.RulesFor(k.Pinned, k.PolicyRules(), names...))
}

// Signatures gives the stored ones.
func (k Keyring) Signatures(root digest.Digest) []*messages.Signature {
	stored := &messages.Signatures{}
	_ = proto.Unmarshal(k.Stored.Get(root.String()), stored) // They are then fetched again.
	return stored.GetSignatures()
}

// Keep stores an image's signatures, once they have met its rules.
func (k Keyring) Keep(root digest.Digest, rules signature.Rules, signatures []*messages.Signature) {
	kept, spare := &messages.Signatures{}, 0
	for _, s := range signature.Of(root, slices.Concat(k.Signatures(root), signatures)) {
		if slices.ContainsFunc(kept.GetSignatures(), func(other *messages.Signature) bool { return proto.Equal(s, other) }) {
			continue
		}
		if !slices.ContainsFunc(rules, func(r signature.Rule) bool { return r.Signed(s) }) {
			if spare++; spare > maxSpare {
				continue
			}
		}
		kept.Signatures = append(kept.Signatures, s)
	}
	data, _ := proto.Marshal(kept) // Bytes always encode.
	k.Stored.Edit(root.String(), func(row *[]byte) { *row = data })
}

// Unchecked says why the stored signatures do not vouch for an image, or gives nil. digests are those
// under which the runtime lists it. They all lead to the same files, so one that is signed will do.
func (k Keyring) Unchecked(digests []string, names ...string) *fault.Error {
	rules := k.RulesFor(names...)
	if len(rules) == 0 {
		return nil
	}
	unmet := &rules[0]
	for _, root := range digests {
		if unmet = rules.Unmet(digest.Digest(root), k.Signatures(digest.Digest(root))); unmet == nil {
			return nil
		}
	}
	return fault.New(reason.SignatureUnchecked, "the node has %s, and no signature of it that meets %s", names[0], unmet.Name)
}
