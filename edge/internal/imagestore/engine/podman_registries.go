package engine

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/source"
)

// registryTable is a [[registry]] of registries.conf.
type registryTable struct {
	location
	Prefix                      string
	Mirrors                     []location
	Blocked, MirrorByDigestOnly bool
}

type location struct {
	Location, PullFromMirror string
	Insecure                 bool
}

// matched counts the bytes of a name that the table's prefix stands for, and is 0 if it has no bearing.
func (t registryTable) matched(name imageref.Ref) int {
	if domain, wildcard := strings.CutPrefix(t.Prefix, "*"); wildcard {
		if host, _, _ := strings.Cut(name.Registry, ":"); strings.HasSuffix(host, domain) {
			return len(host)
		}
		return 0
	}
	if rest, found := strings.CutPrefix(name.String(), t.Prefix); found && (rest == "" || strings.ContainsAny(rest[:1], "/:@")) {
		return len(t.Prefix)
	}
	return 0
}

// tableFor gives the one with the longest prefix, or zero.
func tableFor(tables []registryTable, name imageref.Ref) (best registryTable) {
	for _, t := range tables {
		if t.matched(name) > 0 && len(t.Prefix) > len(best.Prefix) {
			best = t
		}
	}
	return best
}

// podmanRoute has the hosts that Podman would ask, or says why only Podman may.
func podmanRoute(tables []registryTable, name imageref.Ref) imagestore.Route {
	var hosts []source.Host
	table := tableFor(tables, name)
	var locations []location
	for _, mirror := range table.Mirrors {
		digestsOnly := table.MirrorByDigestOnly || mirror.PullFromMirror == "digest-only"
		if (name.Digest == "" && !digestsOnly) || (name.Digest != "" && mirror.PullFromMirror != "tag-only") {
			locations = append(locations, mirror)
		}
	}
	for _, l := range append(locations, table.location) {
		there, err := name, error(nil)
		if l.Location != "" {
			there, err = imageref.Parse(l.Location + name.String()[table.matched(name):])
		}
		switch {
		case err != nil || there.Tag != name.Tag || there.Digest != name.Digest:
			return imagestore.Route{WhyNot: fmt.Sprintf("Podman's registries.conf has the location %s for it, which edgecore cannot follow", l.Location)}
		case !tableFor(tables, there).Blocked:
			hosts = append(hosts, source.Host{Address: there.Registry, Repository: there.Path, Insecure: l.Insecure, Anonymous: there.Registry != name.Registry})
		}
	}
	if len(hosts) == 0 {
		return imagestore.Route{WhyNot: "Podman's registries.conf blocks its registry", Blocked: true}
	}
	return imagestore.Route{Hosts: hosts}
}

// hasLogin looks for a registry among the keys of logins and of credential helpers, in any spelling that Podman takes.
func hasLogin(authFiles []string, registry string) bool {
	key := regexp.MustCompile(`"(https?://)?(index\.|registry-1\.)?` + regexp.QuoteMeta(registry) + `["/]`)
	return slices.ContainsFunc(authFiles, func(file string) bool {
		data, _ := os.ReadFile(file) // Most are missing.
		return key.Match(data)
	})
}
