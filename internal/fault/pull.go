package fault

import (
	"regexp"
	"strings"

	"drayage.dev/drayage/internal/base/reason"
)

// CRI hands over a registry's errors as text, so text is what there is to go by.
// The patterns are compiled as they are used, since few pulls fail and a node would keep them all its life.
var pullFaults = []struct {
	pattern, reason string
}{
	{`(?i)no space left on device|disk quota exceeded`, reason.InsufficientDisk},
	{`x509: certificate has expired or is not yet valid`, reason.ClockSkew},
	{`(?i)\b429 too many requests|toomanyrequests: `, reason.RateLimited},
	{`(?i)no match for platform|no image found in .* for architecture`, reason.PlatformMismatch},
	{
		`(?i)\b401 unauthorized|\b403 forbidden|unauthorized: |authorization failed|access denied|authentication required|no basic auth credentials|invalid username/password`,
		reason.Unauthorized,
	},
	{
		`(?i)dial tcp|no such host|connection refused|connection reset|broken pipe|i/o timeout|network is unreachable|no route to host|handshake timeout|timeout awaiting|timed out|deadline exceeded|context canceled|(?-i:\bEOF\b)|http2: |stream error|server closed idle connection|\b50[234] (bad gateway|service unavailable|gateway timeout)`,
		reason.RegistryUnreachable,
	},
	{`(?i): not found|\b404 not found|manifest unknown|name unknown`, reason.ImageNotFound},
}

var (
	tlsFault = regexp.MustCompile(`x509: |tls: |HTTP response to HTTPS client`)
	// A redirect to a CDN is signed in its query, which is as good as a password.
	urlSecrets = regexp.MustCompile(`(https?://)(?:[^\s"/@]*@)?([^\s"?]*)(?:\?[^\s"]*)?`)
)

// OfPull sorts the text of a failed pull under a reason.
func OfPull(cause string) *Error {
	for _, f := range pullFaults {
		if regexp.MustCompile(f.pattern).MatchString(urlSecrets.ReplaceAllString(cause, "")) {
			return Pull(f.reason, cause)
		}
	}
	return Pull(reason.PullFailed, cause)
}

// Pull makes the Error of a failed pull whose reason is known.
func Pull(why, cause string) *Error {
	cause = WithoutURLSecrets(cause)
	return New(why, "%s", cause).Then("%s", nextStep(why, cause))
}

// WithoutURLSecrets takes the login and the query out of each URL in a text.
func WithoutURLSecrets(text string) string { return urlSecrets.ReplaceAllString(text, "$1$2") }

// Cause is the message without the next step that Pull has added, for a reader who has no job to mend.
func (e *Error) Cause() string {
	return strings.TrimSuffix(e.Message, "; "+nextStep(e.Reason, e.Message))
}

// nextStep is the general one, unless the node knows better.
func nextStep(why, cause string) string {
	switch {
	case why == reason.RateLimited:
		return "the node will ask again by itself; a login or a mirror may raise the limit"
	case why == reason.RegistryUnreachable:
		return "check the node's link, DNS and proxy, and that the registry is up"
	case why == reason.PullFailed && tlsFault.MatchString(cause):
		return "give the node's runtime this registry's CA or scheme in hosts.toml"
	}
	return reason.NextStep(why)
}
