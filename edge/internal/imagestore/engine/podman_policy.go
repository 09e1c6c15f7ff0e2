package engine

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
)

// policy is a policy.json. Podman judges what it loads as an archive, so the rules for the registry must be looked up here.
type policy struct {
	Default    []requirement
	Transports map[string]map[string][]requirement
}

type requirement struct{ Type string }

// whyOnlyPodman is empty if Podman's policy takes the image unchecked, both from its registry and from an archive.
func whyOnlyPodman(configDirs []string, name imageref.Ref) string {
	if len(configDirs) == 0 {
		return "its user is not in /etc/passwd, so edgecore cannot find their policy.json"
	}
	for _, dir := range configDirs {
		file := filepath.Join(dir, "policy.json")
		if _, err := os.Stat(file); errors.Is(err, fs.ErrNotExist) {
			continue
		}
		p, why := checkPolicy(file, name)
		if why == "" && !p.acceptsAnything("oci-archive") {
			return file + " lets Podman load no OCI archive"
		}
		return why
	}
	return "edgecore finds no policy.json in " + strings.Join(configDirs, " or ")
}

// checkPolicy says why a file does not take an image unchecked from its registry, if it does not.
func checkPolicy(file string, name imageref.Ref) (p policy, whyNot string) {
	data, err := os.ReadFile(file)
	if err == nil {
		err = json.Unmarshal(data, &p)
	}
	switch {
	case err != nil:
		return p, fmt.Sprintf("edgecore cannot read %s (%v)", file, err)
	case !p.acceptsAnything("docker", scopesOf(name)...):
		return p, file + " rejects the image or demands a signature"
	}
	return p, ""
}

func onlyOwnPull(runtime, why string) error {
	return fault.New(reason.PullFailed, "only %s's own pull may bring it, because %s", runtime, why).Then("deliver it with a job, from its registry")
}

// acceptsAnything goes by the first of the scopes that has rules, or else by the defaults.
func (p policy) acceptsAnything(transport string, scopes ...string) bool {
	rules := p.Default
	for _, scope := range append(scopes, "") {
		if own, found := p.Transports[transport][scope]; found {
			rules = own
			break
		}
	}
	return len(rules) > 0 && !slices.ContainsFunc(rules, func(r requirement) bool { return r.Type != "insecureAcceptAnything" })
}

// scopesOf goes from the name itself through its repository and namespaces to its host, and then to the wildcards of that.
func scopesOf(name imageref.Ref) []string {
	scopes := []string{name.String()}
	for scope := name.Repository(); scope != "."; scope = path.Dir(scope) {
		scopes = append(scopes, scope)
	}
	host, _, _ := strings.Cut(name.Registry, ":")
	for _, domain, found := strings.Cut(host, "."); found; _, domain, found = strings.Cut(domain, ".") {
		scopes = append(scopes, "*."+domain)
	}
	return scopes
}
