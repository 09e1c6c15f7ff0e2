package doctor

import "testing"

func TestProxyThatGoWouldDialPastIsNoticed(t *testing.T) {
	for proxy, want := range map[string]bool{"": false, "proxy:3128": false, "http://u:p%25@proxy:3128": false, "http://u:p%zz@pro xy:3128": true} {
		if got := ignored(proxy); got != want {
			t.Errorf("%q gives %t", proxy, got)
		}
	}
}
