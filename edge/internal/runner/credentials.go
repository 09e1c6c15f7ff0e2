package runner

import (
	"encoding/base64"
	"strings"

	"drayage.dev/drayage/pkg/messages"
)

// loginsFor gives the image's logins in order, or one nil for an anonymous pull.
func loginsFor(task *messages.Task, image *messages.TaskImage) []*messages.Credential {
	var logins []*messages.Credential
	for _, i := range image.GetCredentials() {
		if int(i) < len(task.GetCredentials()) {
			logins = append(logins, task.GetCredentials()[i])
		}
	}
	if logins == nil {
		return []*messages.Credential{nil}
	}
	return logins
}

// redact takes the task's secrets out of a message. Registries and proxies have
// been known to quote a request in their answer.
func redact(message string, task *messages.Task) string {
	var pairs []string
	for _, c := range task.GetCredentials() {
		secrets := []string{c.GetIdentityToken(), c.GetRegistryToken()}
		if c.GetPassword() != "" {
			secrets = append(secrets, base64.StdEncoding.EncodeToString([]byte(c.GetUsername()+":"+c.GetPassword())), c.GetPassword())
		}
		for _, secret := range secrets {
			if secret != "" {
				pairs = append(pairs, secret, "[redacted]")
			}
		}
	}
	return strings.NewReplacer(pairs...).Replace(message)
}

// Redact takes the secrets of all tasks out of a text.
func (r *Runner) Redact(message string) string {
	for _, record := range r.Records() {
		if len(record.Task.GetCredentials()) > 0 {
			message = redact(message, record.Task)
		}
	}
	return strings.ToValidUTF8(message, "")
}
