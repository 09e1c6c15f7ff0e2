package registry

import (
	"net/http"
	"testing"
	"time"
)

func TestRetryAfter(t *testing.T) {
	// The node's clock is decades out.
	now := time.Unix(0, 0)
	for value, want := range map[string]time.Duration{
		"90": 90 * time.Second, "": 0, "soon": 0, "-1": 0, "999999999": maxRetryAfter,
		"Tue, 01 Jan 2030 00:02:00 GMT": 2 * time.Minute,
		"Mon, 31 Dec 2029 00:00:00 GMT": 0,
	} {
		if have := retryAfter(http.Header{"Retry-After": {value}, "Date": {"Tue, 01 Jan 2030 00:00:00 GMT"}}, now); have != want {
			t.Errorf("%q gives %s", value, have)
		}
	}
}

func TestSecretsFollowARedirectOnlyWithinItsOrigin(t *testing.T) {
	request := func(method, url string) *http.Request {
		r, err := http.NewRequestWithContext(t.Context(), method, url, nil)
		if err != nil {
			t.Fatal(err)
		}
		r.Header = http.Header{"Authorization": {"secret"}, "X-Api-Key": {"secret"}, "Range": {"bytes=1-"}}
		return r
	}
	for to, headers := range map[string]int{"https://a.example/b": 3, "https://cdn.a.example/": 1, "https://a.example:444/": 1, "http://a.example/": 1} {
		next := request(http.MethodGet, to)
		if err := checkRedirect(next, []*http.Request{request(http.MethodGet, "https://a.example/a")}); err != nil || len(next.Header) != headers || next.Header.Get("Range") == "" {
			t.Errorf("%s gets %v, %v", to, next.Header, err)
		}
	}
	if checkRedirect(request(http.MethodPost, "https://b.example/token"), []*http.Request{request(http.MethodPost, "https://a.example/token")}) == nil {
		t.Error("a login form may follow to another host")
	}
}
