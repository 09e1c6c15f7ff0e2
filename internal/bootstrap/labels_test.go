package bootstrap

import (
	"strings"
	"testing"
)

func TestOnlyANameThatFitsALabelBecomesTheHostname(t *testing.T) {
	for name, fits := range map[string]bool{"a": true, strings.Repeat("a", 63): true, strings.Repeat("a", 64): false, "a-": false} {
		if _, has := DefaultLabels(name, "linux", "arm64")["kubernetes.io/hostname"]; has != fits {
			t.Errorf("%s becomes the hostname: %t", name, has)
		}
	}
}
