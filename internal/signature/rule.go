package signature

import (
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/base/text"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/pkg/messages"
)

// Rule demands a signature by one of its keys.
type Rule struct {
	// Name says where the rule is from, for messages.
	Name string
	Keys []Key
}

// Rules must each be met.
type Rules []Rule

// RulesFor gives those for any of an image's names, of a device with some keys pinned and a policy.
func RulesFor(pinned []Key, policy []*messages.SignatureRule, names ...string) (rules Rules) {
	if len(pinned) > 0 {
		rules = Rules{{"the device's --trust-key", pinned}}
	}
	for _, given := range policy {
		if !slices.ContainsFunc(names, imageref.Patterns(given.GetImages()).Cover) {
			continue
		}
		rule := Rule{Name: fmt.Sprintf("the rule for %s in NodePolicy %s", text.Some(given.GetImages(), 2), given.GetPolicy())}
		for _, key := range given.GetKeys() {
			rule.Keys = append(rule.Keys, key)
		}
		rules = append(rules, rule)
	}
	return rules
}

// Signed reports whether a signature is by one of the rule's keys.
func (r Rule) Signed(s *messages.Signature) bool {
	return slices.ContainsFunc(r.Keys, func(k Key) bool { return k.Signed(s) })
}

// Unmet gives the first rule that no signature of an image's digest meets, or nil.
func (rules Rules) Unmet(root digest.Digest, signatures []*messages.Signature) *Rule {
	own := Of(root, signatures)
	if i := slices.IndexFunc(rules, func(r Rule) bool { return !slices.ContainsFunc(own, r.Signed) }); i >= 0 {
		return &rules[i]
	}
	return nil
}

// Refusal says why what was found of an image does not meet the rule.
func (r Rule) Refusal(image string, root digest.Digest, found *messages.Signatures) *fault.Error {
	if len(r.Keys) == 0 {
		return fault.New(reason.InvalidKey, "%s must meet %s, which has no key that can be read", image, r.Name).Then("%s", reason.NextStep(reason.InvalidKey))
	}
	own := Of(root, found.GetSignatures())
	byKeys := slices.DeleteFunc(slices.Clone(own), (*messages.Signature).GetCertificate)
	misplaced := slices.IndexFunc(found.GetSignatures(), func(s *messages.Signature) bool { return len(subjects(s.GetMessage())) > 0 && !slices.Contains(own, s) })
	why, has := reason.SignatureInvalid, ""
	switch {
	case len(byKeys) > 0:
		has = fmt.Sprintf("has %s by another key, or damaged", text.Count(len(byKeys), "signature"))
	case misplaced >= 0:
		has = fmt.Sprintf("has the signature of another image, %.19s", subjects(found.GetSignatures()[misplaced].GetMessage())[0])
	case found.GetDamaged():
		has = "has a signature that is damaged"
	case len(own) > 0 || found.GetNotation():
		why, has = reason.SignatureMissing, "is signed only without a key or by Notation, and only cosign's keys are supported"
	default:
		why, has = reason.SignatureMissing, "has no signature"
	}
	if found.GetTruncated() {
		has += fmt.Sprintf(", and others past the limits of %d signatures and %s each", MaxSignatures, text.Bytes(maxSignatureBytes))
	}
	return fault.New(why, "%s (%.19s) %s; %s demands one by the key %s", image, root, has, r.Name, r.keyNames()).Then("%s", reason.NextStep(why))
}

func (r Rule) keyNames() string {
	names := r.Keys[0].String()
	for _, key := range r.Keys[1:min(len(r.Keys), 4)] {
		names += " or " + key.String()
	}
	return names
}
