package stage

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"

	introspectionapi "github.com/containerd/containerd/api/services/introspection/v1"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	snapshotterType = "io.containerd.snapshotter.v1"
	contentType     = "io.containerd.content.v1"
	imageServiceID  = "io.containerd.cri.v1.images"
	// defaultHostsDirs are containerd 2's, for releases that do not say.
	defaultHostsDirs = "/etc/containerd/certs.d:/etc/docker/certs.d"
	everyRegistry    = "*"
)

// setup is how the runtime is configured. It is read for each pull, since the
// runtime may be restarted with another.
type setup struct {
	isContainerd bool
	// noStaging says why the node can stage nothing.
	noStaging   string
	snapshotter string
	contentDir  string
	hostsDirs   []string
	// oldMirrors names registries with mirrors in config.toml, which only the runtime can follow.
	oldMirrors map[string]struct{}
}

const oldMirrorsCause = "containerd has registry mirrors in its config.toml, which edgecore cannot follow; " +
	"move them to hosts.toml files, or give edgecore --registry-hosts-dir"

// WhyNoStaging is empty when the runtime takes staged pulls.
func (s *Access) WhyNoStaging(ctx context.Context) (string, error) {
	setup, err := s.setup(ctx)
	return setup.noStaging, err
}

func (s setup) whyNot(repository string) string {
	registry, _, _ := strings.Cut(repository, "/")
	if _, mirrored := s.oldMirrors[registry]; mirrored {
		return oldMirrorsCause
	}
	return s.noStaging
}

func (s *Access) setup(ctx context.Context) (setup, error) {
	name, _, err := s.Version(ctx)
	if err != nil {
		return setup{}, err
	}
	other := setup{noStaging: fmt.Sprintf("the runtime is %s and staging needs containerd's own API, so pulls are plain and do not resume", name)}
	if name != "containerd" {
		return other, nil
	}
	plugins, err := s.store.introspection.Plugins(ctx, &introspectionapi.PluginsRequest{
		Filters: []string{"type==" + snapshotterType, "type==" + contentType, "type==io.containerd.cri.v1"},
	})
	if status.Code(err) == codes.Unimplemented {
		other.noStaging = "the runtime's socket serves CRI alone and staging needs containerd's own API; join with containerd's socket"
		return other, nil
	}
	if err != nil {
		return setup{}, s.Blame(ctx, err)
	}
	imageDir, err := s.ImageDir(ctx)
	if err != nil {
		return setup{}, err
	}

	result := setup{isContainerd: true, snapshotter: strings.TrimPrefix(filepath.Base(imageDir), snapshotterType+".")}
	var hosts *registryConfig
	for _, plugin := range plugins.GetPlugins() {
		switch {
		case plugin.GetType() == snapshotterType && plugin.GetExports()["root"] == imageDir:
			result.snapshotter = plugin.GetID()
		case plugin.GetType() == contentType && plugin.GetExports()["root"] != "":
			result.contentDir = plugin.GetExports()["root"]
		case plugin.GetType()+"."+plugin.GetID() == imageServiceID:
			hosts = exportedRegistryConfig(plugin.GetExports())
		}
	}
	if hosts == nil {
		if hosts, err = s.statusRegistryConfig(ctx); err != nil {
			return setup{}, err
		}
	}
	result.hostsDirs = filepath.SplitList(cmp.Or(s.hostsDir, hosts.ConfigPath))
	if len(result.hostsDirs) == 0 {
		result.oldMirrors = hosts.Mirrors
	}
	if _, all := result.oldMirrors[everyRegistry]; all {
		result.noStaging = oldMirrorsCause
	}
	return result, nil
}

type registryConfig struct {
	ConfigPath string
	Mirrors    map[string]struct{}
}

// exportedRegistryConfig reads containerd 2, which leaves its path empty only
// when it has mirrors, and does not say of which registries.
func exportedRegistryConfig(exports map[string]string) *registryConfig {
	path, told := exports["RegistryConfigPath"]
	if !told {
		path = defaultHostsDirs
	}
	return &registryConfig{ConfigPath: path, Mirrors: map[string]struct{}{everyRegistry: {}}}
}

// statusRegistryConfig reads containerd 1.
func (s *Access) statusRegistryConfig(ctx context.Context) (*registryConfig, error) {
	document, err := s.Config(ctx)
	if err != nil {
		return nil, err
	}
	var config struct{ Registry registryConfig }
	if err := json.Unmarshal([]byte(cmp.Or(document, "{}")), &config); err != nil {
		return nil, fmt.Errorf("reading containerd's configuration: %w", err)
	}
	return &config.Registry, nil
}
