package engine

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/source"
)

const someDigest = "@sha256:0000000000000000000000000000000000000000000000000000000000000000"

func parsed(t *testing.T, name string) imageref.Ref {
	ref, err := imageref.Parse(name)
	if err != nil {
		t.Fatal(err)
	}
	return ref
}

func decoded[T any](t *testing.T, text string) (value T) {
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatal(err)
	}
	return value
}

func written(hosts []source.Host) string {
	var all []string
	for _, h := range hosts {
		text := strings.TrimSuffix(fmt.Sprint(h.Address, "/", h.Prefix, h.Repository), "/")
		for flag, set := range []bool{h.Plain, h.Insecure, h.Anonymous} {
			if set {
				text += " " + []string{"plain", "insecure", "anonymous"}[flag]
			}
		}
		all = append(all, text)
	}
	return strings.Join(all, ", ")
}

func TestDockersHosts(t *testing.T) {
	settings := decoded[dockerRegistries](t, `{"Mirrors": ["http://a.example:5000/", "https://b.example/hub/"], "InsecureRegistryCIDRs": ["127.0.0.0/8", "10.0.0.0/8"],
		"IndexConfigs": {"docker.io": {"Secure": true}, "b.example": {"Secure": false}}}`)
	lookUp := func(host string) []netip.Addr {
		return []netip.Addr{netip.MustParseAddr(map[bool]string{true: "::ffff:10.1.2.3", false: "192.0.2.1"}[host == "lan.example"])}
	}
	for name, want := range map[string]string{
		"till": "a.example:5000 plain, b.example/hub insecure, docker.io", "b.example/till": "b.example insecure",
		"b.example:443/till": "b.example:443", "lan.example:5000/till": "lan.example:5000 insecure",
	} {
		if have := written(settings.hosts(parsed(t, name), lookUp)); have != want {
			t.Errorf("%s: have %s, want %s", name, have, want)
		}
	}
}

func TestPodmansHosts(t *testing.T) {
	tables := decoded[[]registryTable](t, `[
		{"Prefix": "a.example", "Location": "a.example", "Insecure": true},
		{"Prefix": "a.example/shop", "Location": "b.example/moved", "Mirrors": [
			{"Location": "a.example/digests", "PullFromMirror": "digest-only"}, {"Location": "tags.example", "PullFromMirror": "tag-only", "Insecure": true}]},
		{"Prefix": "*.closed.example", "Blocked": true},
		{"Prefix": "docker.io", "Location": "docker.io", "Blocked": true, "Mirrors": [{"Location": "hub.example/cache"}]},
		{"Prefix": "c.example/till:1", "Location": "c.example/till:2"}]`)
	for name, want := range map[string]string{
		"a.example/shopping":               "a.example/shopping insecure",
		"a.example/shop/till":              "tags.example/till insecure anonymous, b.example/moved/till anonymous",
		"a.example/shop/till" + someDigest: "a.example/digests/till, b.example/moved/till anonymous",
		"till":                             "hub.example/cache/library/till anonymous",
		"other.example/till":               "other.example/till",
		"closed.example/till":              "closed.example/till",
		"x.closed.example:5000/till":       "Podman's registries.conf blocks its registry",
		"c.example/till:1":                 "Podman's registries.conf has the location c.example/till:2 for it, which edgecore cannot follow",
	} {
		if route := podmanRoute(tables, parsed(t, name)); written(route.Hosts)+route.WhyNot != want {
			t.Errorf("%s: have %s%s, want %s", name, written(route.Hosts), route.WhyNot, want)
		}
	}
	for name, want := range map[string]bool{
		"a.example/shopping": false, "other.example/till": false, "x.closed.example:5000/till": false,
		"a.example/shop/till": true, "till": true, "c.example/till:1": true,
	} {
		if ref := parsed(t, name); podmanRoute(tables, ref).HasOwnAccess(ref) != want {
			t.Errorf("Podman has access of its own to %s: %t", name, !want)
		}
	}
}

func TestOnlyAnImageThatPodmansPolicyTakesUncheckedIsLoaded(t *testing.T) {
	const anything, signed = `[{"type": "insecureAcceptAnything"}]`, `[{"type": "insecureAcceptAnything"}, {"type": "sigstoreSigned"}]`
	withScope := func(scope string) string {
		return fmt.Sprintf(`{"default": %s, "transports": {"docker": {%q: %s}}}`, anything, scope, signed)
	}
	for text, want := range map[string]string{
		withScope("a.b.example:5000/shop/till:1"): "signature", withScope("a.b.example:5000/shop/till"): "signature", withScope("a.b.example:5000/shop"): "signature",
		withScope("a.b.example:5000"): "signature", withScope("*.b.example"): "signature", withScope("*.example"): "signature", withScope(""): "signature",
		withScope("a.b.example:5000/shop/till:2"): "", withScope("a.b.example:5000/sh"): "", withScope("a.b.example"): "",
		`{"default": [{"type": "reject"}], "transports": {"docker": {"*.example": ` + anything + `}}}`:                                             "no OCI archive",
		`{"default": ` + anything + `, "transports": {"docker": {"a.b.example:5000": ` + signed + `, "a.b.example:5000/shop": ` + anything + `}}}`: "",
		`{}`: "rejects", `{"default":`: "cannot read",
	} {
		own, system := t.TempDir(), t.TempDir()
		if os.WriteFile(filepath.Join(own, "policy.json"), []byte(text), 0o600) != nil || os.WriteFile(filepath.Join(system, "policy.json"), []byte(`{"default": `+anything+`}`), 0o600) != nil {
			t.Fatal("cannot write the policies")
		}
		if have := whyOnlyPodman([]string{t.TempDir(), own, system}, parsed(t, "a.b.example:5000/shop/till:1")); !strings.Contains(have, want) || (have == "") != (want == "") {
			t.Errorf("%s: have %q, want %q", text, have, want)
		}
	}
	if whyOnlyPodman([]string{t.TempDir()}, parsed(t, "till")) == "" {
		t.Error("with no policy in sight, it may be bypassed")
	}
}
