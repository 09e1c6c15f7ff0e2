package main

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"

	"drayage.dev/drayage/cloud/internal/credprovider"
	"drayage.dev/drayage/cloud/internal/depot"
	"drayage.dev/drayage/cloud/internal/depot/blobcache"
	"drayage.dev/drayage/cloud/internal/pullsecret"
)

// minDepotBytes catches a size or a rate whose unit was left out, or was written m for M.
const minDepotBytes = 1 << 20

// maxDefaultWorkers fit into the chart's memory limit beside a full hub.
const maxDefaultWorkers = 2

type depotOptions struct {
	on                             bool
	dir, hostsDirs                 string
	maxBytes, bytesPerSecond       resource.QuantityValue
	maxNodes, deltaWorkers         int
	registries                     []string
	providerConfig, providerBinDir string
	providerNamespaces             []string
}

func (o *depotOptions) addFlags(flags *pflag.FlagSet) {
	o.maxBytes.Quantity, o.bytesPerSecond.Quantity = resource.MustParse("20Gi"), resource.MustParse("256Mi")
	flags.BoolVar(&o.on, "depot", true, "resolve tags and serve images to nodes; with =false, cloudcore contacts no registry")
	flags.StringVar(&o.dir, "depot-dir", "", "directory of the depot's cache (default: a temporary one, removed at exit)")
	flags.Var(&o.maxBytes, "depot-max-bytes", "the most that the cache holds; 0 passes every blob straight through")
	flags.IntVar(&o.maxNodes, "depot-max-nodes", 500, "nodes that may read large blobs at once; the rest are told when to come back")
	flags.Var(&o.bytesPerSecond, "depot-max-bytes-per-second", "the most that those nodes are sent between them")
	flags.IntVar(&o.deltaWorkers, "depot-delta-workers", min(runtime.GOMAXPROCS(0), maxDefaultWorkers), "deltas that are made at once, each on one core and in up to 512 MiB; 0 makes none")
	flags.StringSliceVar(&o.registries, "depot-registries", nil, "the only registries that the depot may read, as HOST[:PORT][/PATH] with * for a label (default: any)")
	flags.StringVar(&o.hostsDirs, "registry-hosts-dir", "", "directory of containerd's hosts.toml files, for the depot's mirrors, private CAs and plain HTTP")
	flags.StringVar(&o.providerConfig, "image-credential-provider-config", "", "the kubelet's CredentialProviderConfig: a file or a directory")
	flags.StringVar(&o.providerBinDir, "image-credential-provider-bin-dir", "", "directory of the plugins that it names")
	flags.StringSliceVar(&o.providerNamespaces, "image-credential-provider-namespaces", nil, "the namespaces whose deliveries may use the plugins' logins")
}

// open gives the depot's settings with its cache, which done gives up.
func (o *depotOptions) open(log *slog.Logger) (config depot.Config, done func(), err error) {
	if !o.on {
		return config, func() {}, nil
	}
	config, err = o.settings(log)
	if err != nil {
		return config, nil, err
	}
	var dir *blobcache.Dir
	if o.dir != "" {
		dir, err = blobcache.LockDir(o.dir)
	} else {
		dir, err = blobcache.Temporary()
	}
	switch {
	case err != nil && o.dir != "":
		return config, nil, fmt.Errorf("--depot-dir: %w; give a directory that cloudcore may write to", err)
	case err != nil:
		// The container may have a read-only root and no volume.
		log.Warn("the depot has no cache, and fetches a blob for each node that asks; give it --depot-dir", "error", err)
		config.Cache, err = blobcache.Open("", 0, log)
		return config, config.Cache.Close, err
	}
	config.Cache, err = blobcache.Open(dir.Path, o.maxBytes.Value(), log)
	return config, func() {
		config.Cache.Close()
		_ = dir.Close() // The next start removes what is left.
	}, err
}

func (o *depotOptions) settings(log *slog.Logger) (config depot.Config, err error) {
	config = depot.Config{HostsDirs: filepath.SplitList(o.hostsDirs), MaxNodes: o.maxNodes, DeltaWorkers: o.deltaWorkers, BytesPerSecond: o.bytesPerSecond.Value(), Forbidden: depot.Forbidden, NotPublic: depot.NotPublic}
	switch {
	case !o.maxBytes.IsZero() && o.maxBytes.CmpInt64(minDepotBytes) < 0:
		return config, errors.New("--depot-max-bytes must be 0 or at least 1Mi, such as 20Gi")
	case o.maxNodes < 1 || config.BytesPerSecond < minDepotBytes:
		return config, errors.New("--depot-max-nodes must be at least 1, and --depot-max-bytes-per-second at least 1Mi")
	case o.deltaWorkers < 0:
		return config, errors.New("--depot-delta-workers cannot be negative; 0 makes no deltas")
	case o.registries != nil && len(o.registries) == 0:
		return config, errors.New("--depot-registries is empty; list some, or pass --depot=false")
	}
	for _, dir := range config.HostsDirs {
		if _, err := os.ReadDir(dir); err != nil {
			return config, fmt.Errorf("--registry-hosts-dir: %w; give a directory that has REGISTRY/hosts.toml in it", err)
		}
	}
	for _, given := range o.registries {
		pattern := pullsecret.Pattern(strings.TrimSpace(given))
		if !pattern.Valid() {
			return config, fmt.Errorf("--depot-registries: %q names no host; write it as registry.example.com:5000 or *.example.com/shop/", given)
		}
		config.Registries = append(config.Registries, pattern)
	}
	config.Providers, err = o.providers(log)
	return config, err
}

func (o *depotOptions) providers(log *slog.Logger) (*credprovider.Providers, error) {
	if o.providerConfig+o.providerBinDir == "" && len(o.providerNamespaces) == 0 {
		return nil, nil
	}
	if o.providerConfig == "" || o.providerBinDir == "" || len(o.providerNamespaces) == 0 {
		return nil, errors.New("--image-credential-provider-config, -bin-dir and -namespaces go together; the last lists the namespaces whose deliveries may use the plugins' logins")
	}
	var namespaces []string
	for _, given := range o.providerNamespaces {
		namespace := strings.TrimSpace(given)
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return nil, fmt.Errorf("--image-credential-provider-namespaces: %q cannot name a namespace; list each by its name", given)
		}
		namespaces = append(namespaces, namespace)
	}
	providers, err := credprovider.Load(o.providerConfig, o.providerBinDir, namespaces, log)
	if err != nil {
		return nil, fmt.Errorf("--image-credential-provider-config: %w", err)
	}
	return providers, nil
}
