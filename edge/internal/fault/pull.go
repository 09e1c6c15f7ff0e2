package fault

import (
	"regexp"

	"drayage.dev/drayage/internal/reason"
)

// CRI hands over a registry's errors as text, so text is what there is to go by.
var pullFaults = []struct {
	pattern          *regexp.Regexp
	reason, nextStep string
}{
	{
		regexp.MustCompile(`(?i)no space left on device|disk quota exceeded`),
		reason.InsufficientDisk, "free some space on the node",
	},
	{
		regexp.MustCompile(`(?i)\b401 unauthorized|\b403 forbidden|unauthorized: |authorization failed|access denied|authentication required|no basic auth credentials|invalid username/password`),
		reason.Unauthorized, "check the image's name, and that the job's pull secret has a valid login for this registry",
	},
	{
		regexp.MustCompile(`(?i)dial tcp|no such host|connection refused|connection reset|broken pipe|i/o timeout|network is unreachable|no route to host|handshake timeout|timeout awaiting|timed out|deadline exceeded|context canceled|(?-i:\bEOF\b)|http2: |stream error`),
		reason.RegistryUnreachable, "check the node's link, DNS and proxy, and that the registry is up",
	},
	{
		regexp.MustCompile(`(?i): not found|\b404 not found|manifest unknown|name unknown|no match for platform`),
		reason.ImageNotFound, "check the image's name and tag, and that it has been pushed",
	},
	{
		regexp.MustCompile(`(?i)x509: |tls: |HTTP response to HTTPS client`),
		reason.PullFailed, "give the node's runtime this registry's CA or scheme, in its hosts.toml",
	},
}

// A redirect to a CDN is signed in its query, which is as good as a password.
var urlSecrets = regexp.MustCompile(`(https?://)(?:[^\s"/@]*@)?([^\s"?]*)(?:\?[^\s"]*)?`)

// OfPull sorts the text of a failed pull under a reason.
func OfPull(cause string) *Error {
	cause = urlSecrets.ReplaceAllString(cause, "$1$2")
	for _, f := range pullFaults {
		if f.pattern.MatchString(cause) {
			return New(f.reason, "%s; %s", cause, f.nextStep)
		}
	}
	return New(reason.PullFailed, "%s; see the runtime's log on the node", cause)
}
