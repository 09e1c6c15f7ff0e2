// Package pullsecret reads registry credentials from Secrets and matches them
// to images as the kubelet does.
package pullsecret

import (
	"cmp"
	"net/url"
	"path"
	"slices"
	"strings"

	"drayage.dev/drayage/pkg/messages"
)

// The key under which Docker keeps its login for Docker Hub, and the host that
// a short image name expands to.
const (
	dockerHubKey    = "index.docker.io"
	dockerHubDomain = "docker.io"
)

// Credential is one login.
type Credential struct {
	Username, Password, IdentityToken, RegistryToken string
}

// Message is the login as a node or the registry client takes it.
func (c Credential) Message() *messages.Credential {
	return &messages.Credential{Username: c.Username, Password: c.Password, IdentityToken: c.IdentityToken, RegistryToken: c.RegistryToken}
}

// Keyring holds logins and where each applies.
type Keyring []entry

type entry struct {
	// scope is host[:port][/path], with wildcards in the host. An empty one
	// matches every image.
	scope      string
	credential Credential
}

// With adds a login under a key as a docker config has it, unless that is no host.
func (k Keyring) With(key string, credential Credential) Keyring {
	if scope, ok := scopeOf(key); ok {
		return append(k, entry{scope, credential})
	}
	return k
}

// Pattern is host[:port][/path], where a label of the host may have wildcards.
type Pattern string

// Valid reports whether the pattern names a host.
func (p Pattern) Valid() bool {
	_, ok := scopeOf(string(p))
	return ok
}

// HasWildcard reports whether the pattern may match a host that its author has never heard of.
func (p Pattern) HasWildcard() bool {
	u, ok := urlOf(string(p))
	return !ok || strings.ContainsAny(u.Hostname(), `*?[\`)
}

// Matches takes a fully qualified repository.
func (p Pattern) Matches(repository string) bool {
	scope, ok := scopeOf(string(p))
	return ok && matches(scope, repository)
}

// Covers is Matches for an allow list. The kubelet takes a path as a prefix, so
// that shop matches shop-secret. Here each of its parts must match whole.
func (p Pattern) Covers(repository string) bool {
	u, ok := urlOf(string(p))
	if !ok || !matches(u.Host, repository) {
		return false
	}
	_, have, _ := strings.Cut(repository, "/")
	return "/"+have == u.Path || strings.HasPrefix("/"+have, strings.TrimSuffix(u.Path, "/")+"/")
}

// Lookup returns the logins for a fully qualified repository, the most
// specific first.
func (k Keyring) Lookup(repository string) []Credential {
	found := k.where(func(scope string) bool { return scope == "" || matches(scope, repository) })
	if len(found) == 0 && strings.HasPrefix(repository, dockerHubDomain+"/") {
		return k.where(func(scope string) bool { return scope == dockerHubKey })
	}
	return found
}

// ByHost leaves the logins that name their host with no wildcard.
func (k Keyring) ByHost() Keyring {
	return slices.DeleteFunc(slices.Clone(k), func(e entry) bool { return e.scope == "" || Pattern(e.scope).HasWildcard() })
}

func (k Keyring) where(applies func(scope string) bool) []Credential {
	hits := slices.DeleteFunc(slices.Clone(k), func(e entry) bool { return !applies(e.scope) })
	slices.SortStableFunc(hits, func(a, b entry) int { return cmp.Compare(b.scope, a.scope) })
	var found []Credential
	for _, e := range hits {
		if !slices.Contains(found, e.credential) {
			found = append(found, e.credential)
		}
	}
	return found
}

func urlOf(key string) (*url.URL, bool) {
	key = strings.TrimSpace(key)
	if !strings.Contains(key, "://") {
		key = "https://" + key
	}
	u, err := url.Parse(key)
	return u, err == nil && u.Host != ""
}

// scopeOf drops from a docker config's key the scheme and the API version.
func scopeOf(key string) (string, bool) {
	u, ok := urlOf(key)
	if !ok {
		return "", false
	}
	if strings.HasPrefix(u.Path, "/v1/") || strings.HasPrefix(u.Path, "/v2/") {
		u.Path = u.Path[len("/v1"):]
	}
	if u.Path == "/" {
		return u.Host, true
	}
	return u.Host + u.Path, true
}

// matches wants the same port, a prefix of the path, and a host that agrees
// label by label: a wildcard never spans a dot.
func matches(scope, repository string) bool {
	scopeHost, scopePath, _ := strings.Cut(scope, "/")
	host, repositoryPath, _ := strings.Cut(repository, "/")
	want, have := url.URL{Host: scopeHost}, url.URL{Host: host}
	return want.Port() == have.Port() && strings.HasPrefix(repositoryPath, scopePath) &&
		slices.EqualFunc(strings.Split(want.Hostname(), "."), strings.Split(have.Hostname(), "."), func(pattern, label string) bool {
			ok, err := path.Match(pattern, label)
			return ok && err == nil
		})
}
