package token

import (
	"strings"
	"testing"
)

func TestTokenSurvivesCopyingAndNoErrorQuotesIt(t *testing.T) {
	want := New(strings.Repeat("ab", 32))
	s := want.Encode()
	for _, typed := range []string{s, " " + s + "\r\n", s[:70] + "\n" + s[70:]} {
		if have, err := Parse(typed); err != nil || have != want {
			t.Errorf("%q gives %v, %v", typed, have, err)
		}
	}
	for _, typed := range []string{"", s[1:], s + "0", s + ".x"} {
		if _, err := Parse(typed); err == nil || strings.Contains(err.Error(), want.Secret) {
			t.Errorf("%q gives %v", typed, err)
		}
	}
}
