package registry

import (
	"context"
	"crypto/tls"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/containerd/containerd/v2/core/remotes/docker"
	"github.com/containerd/containerd/v2/core/remotes/docker/config"
	"github.com/containerd/errdefs"
	"github.com/pelletier/go-toml/v2"

	"drayage.dev/drayage/internal/source"
)

// host is a registry or one of its mirrors.
type host struct {
	config    docker.RegistryHost
	transport http.RoundTripper
	// client has what outlasts the route.
	client *Client
	// rewrites are k3s's, which rename repositories on a mirror.
	rewrites []rewrite
	auth     authCache
	// stalled is when a request last got no answer in time; nil after an answer.
	stalled atomic.Pointer[time.Time]
	// proven means that it has answered like a registry, and intercepted that a certificate has failed.
	proven, intercepted atomic.Bool
}

type rewrite struct {
	pattern     *regexp.Regexp
	replacement string
}

// hostDir gives the first of the directories that has settings for the registry, if any does.
func hostDir(registry string, hostsDirs []string) (string, error) {
	for _, root := range hostsDirs {
		if dir, err := config.HostDirFromRoot(root)(registry); !errdefs.IsNotFound(err) {
			return dir, err
		}
	}
	return "", nil
}

// HasOwnSettings reports whether one of the directories has settings that are for this registry alone.
func HasOwnSettings(registry string, hostsDirs []string) bool {
	return slices.ContainsFunc(hostsDirs, func(root string) bool {
		dir, err := config.HostDirFromRoot(root)(registry)
		return err == nil && filepath.Base(dir) != "_default"
	})
}

func fingerprint(dir string) string {
	if dir == "" {
		return ""
	}
	hosts, _ := os.ReadFile(filepath.Join(dir, "hosts.toml")) // It may have only certificates.
	parts := []string{dir, string(hosts)}
	entries, _ := os.ReadDir(dir) // Loading it reports the error.
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			parts = append(parts, fmt.Sprint(info.Name(), info.Size(), info.ModTime()))
		}
	}
	return strings.Join(parts, "\n")
}

func (c *Client) loadHosts(ctx context.Context, given source.Host, dir string) ([]*host, error) {
	transports := map[*http.Client]*http.Transport{}
	options := config.HostOptions{
		HostDir: func(string) (string, error) { return dir, nil },
		UpdateClient: func(client *http.Client) error {
			transports[client] = client.Transport.(*http.Transport)
			return nil
		},
	}
	switch {
	case given.Plain:
		options.DefaultScheme = "http"
	case given.Insecure:
		options.DefaultScheme, options.DefaultTLS = "https", &tls.Config{InsecureSkipVerify: true} //nolint:gosec // The runtime's settings say so.
	}
	configured, err := config.ConfigureHosts(ctx, options)(given.Address)
	if err != nil {
		return nil, err
	}
	var file hostsFile
	if dir != "" {
		// containerd too passes over a file that is missing or malformed.
		data, _ := os.ReadFile(filepath.Join(dir, "hosts.toml"))
		_ = toml.Unmarshal(data, &file)
	}
	hosts := make([]*host, len(configured))
	for i, settings := range configured {
		rules := file.Rewrite
		if i < len(configured)-1 {
			rules = file.rulesOfMirror(settings)
		}
		if given.Prefix != "" {
			settings.Path = path.Join("/", given.Prefix, settings.Path)
		}
		if c.options.Public {
			settings.Header = nil
		}
		library := transports[settings.Client]
		transport := watch(library, c.options)
		h := &host{config: settings, transport: transport, client: c}
		// The library has wrapped its transport where it would fall back. Docker also does so for localhost with no port.
		if settings.Client.Transport != library || given.Insecure || (dir == "" && docker.IsLocalhost(settings.Host)) {
			h.transport = &plainFallback{Transport: transport, host: settings.Host}
		}
		h.proven.Store(c.options.NoPortals)
		for _, pattern := range slices.Sorted(maps.Keys(rules)) {
			// k3s too passes over a rule that is malformed.
			if compiled, err := regexp.Compile(pattern); err == nil {
				h.rewrites = append(h.rewrites, rewrite{compiled, rules[pattern]})
			}
		}
		hosts[i] = h
	}
	return hosts, nil
}

// hostsFile is what k3s adds to a hosts.toml.
type hostsFile struct {
	Rewrite map[string]string
	Host    map[string]struct{ Rewrite map[string]string }
}

func (f hostsFile) rulesOfMirror(c docker.RegistryHost) map[string]string {
	for address, mirror := range f.Host {
		if !strings.Contains(address, "://") {
			address = "https://" + address
		}
		u, err := url.Parse(address)
		// containerd appends /v2 to the path, unless it is there or is overridden.
		if err == nil && u.Host == c.Host && slices.Contains([]string{path.Join("/", u.Path), path.Join("/", u.Path, "v2")}, path.Join("/", c.Path)) {
			return mirror.Rewrite
		}
	}
	return nil
}

// pathOf gives a repository's name on this host.
func (h *host) pathOf(repository string) string {
	for _, r := range h.rewrites {
		if renamed := r.pattern.ReplaceAllString(repository, r.replacement); renamed != repository {
			return renamed
		}
	}
	return repository
}
