package harness

import (
	"net/http"
	"path/filepath"
	"slices"
	"strings"
)

// Cloudcore is one replica.
type Cloudcore struct {
	*Process
	Cluster *Cluster
	// Address is the hub's, and Probes that of the health endpoints.
	Address, Probes string
	// DepotDir has the depot's cache below it.
	DepotDir string

	hostsDir string
}

// NewCloudcore starts a replica under the shipped RBAC. A request that those
// rules forbid fails t. Its depot reaches no registry until SetRegistry.
func (c *Cluster) NewCloudcore(t T, flags ...string) *Cloudcore {
	t.Helper()
	dir := TempDir(t)
	cc := &Cloudcore{Cluster: c, Address: FreeAddress(t), Probes: FreeAddress(t), DepotDir: filepath.Join(dir, "depot"), hostsDir: filepath.Join(dir, "hosts")}
	writeHosts(t, cc.hostsDir, "_default", "server = %q", "http://"+FreeAddress(t))
	cc.Process = NewProcess(t, filepath.Join(dir, "cloudcore.log"), Binary("cloudcore"), slices.Concat(
		[]string{"--kubeconfig", c.serviceKubeconfig, "--listen", cc.Address, "--metrics-listen", cc.Probes, "--registry-hosts-dir", cc.hostsDir},
		flags, []string{"--depot-dir", cc.DepotDir})...)
	t.Cleanup(func() {
		for line := range strings.Lines(cc.Log()) {
			if (strings.Contains(line, "is forbidden") && c.starts == 1) || strings.Contains(line, "panic") {
				t.Fatalf("cloudcore logged: %s", line)
			}
		}
	})
	cc.Start()
	return cc
}

// Start starts the replica and waits until it is ready.
func (cc *Cloudcore) Start() {
	cc.t.Helper()
	cc.Process.Start()
	cc.AwaitUp(func() error { return Get(cc.t, http.DefaultClient, "http://"+cc.Probes+"/readyz") })
}

// SetRegistry sends the depot's requests for RegistryName to an address.
func (cc *Cloudcore) SetRegistry(address string) {
	cc.SetHosts("server = %q", "http://"+address)
}

// SetHosts writes the depot's hosts.toml for RegistryName.
func (cc *Cloudcore) SetHosts(format string, args ...any) {
	cc.SetHostsOf(RegistryName, format, args...)
}

// SetHostsOf is SetHosts for any registry.
func (cc *Cloudcore) SetHostsOf(registry, format string, args ...any) {
	writeHosts(cc.t, cc.hostsDir, registry, format, args...)
}

// ShrinkDepot starts the replica again with its cache on a filesystem of this size.
func (cc *Cloudcore) ShrinkDepot(bytes int64) {
	cc.Stop()
	MountDisk(cc.t, cc.DepotDir, bytes)
	cc.Start()
}

// DamageDepot flips a byte in the middle of each cached blob, and gives their number.
func (cc *Cloudcore) DamageDepot() (damaged int) {
	files, err := filepath.Glob(filepath.Join(cc.DepotDir, "*", "*-sha256-*"))
	Must(cc.t, err)
	for _, path := range files {
		if flipByte(path) == nil { // It may have been evicted, or be empty.
			damaged++
		}
	}
	return damaged
}
