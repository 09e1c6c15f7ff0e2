package harness

import (
	"cmp"
	"path/filepath"
	"strings"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/internal/enginetest"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// Node is a device: an edgecore, its runtime, and its links to the hub and
// to the registry.
type Node struct {
	*Process
	Name, Root string
	// It has one of these two.
	Runtime               *Runtime
	Engine                *Engine
	HubLink, RegistryLink *Link

	cluster *Cluster
}

// NodeOptions vary a node.
type NodeOptions struct {
	Name string
	// Labels are as join takes them.
	Labels string
	// Token, if set, is used in place of a new one.
	Token string
	// Site, if set, gives the node that label and has it listen for peers.
	Site string
	// Registry is the address to which the node sends requests for RegistryName.
	Registry string
	Runtime  RuntimeOptions
	// Engine, if set, takes the place of containerd.
	Engine enginetest.Kind
	// BeforeJoin, if set, may configure the runtime.
	BeforeJoin func(*Node)
	// RootBytes, if set, puts edgecore's root on a filesystem of its own of that size.
	RootBytes int64
	// Endpoint, if set, gives the socket to join with in place of the runtime's own.
	Endpoint func(*Runtime) string
	// Edgecore, if set, is the program to run in place of the one under test.
	Edgecore string
	// JoinFlags are further ones for edgecore join.
	JoinFlags []string
}

// NewNode joins a device and waits until it is connected.
func (cc *Cloudcore) NewNode(t T, o NodeOptions) *Node {
	t.Helper()
	dir := TempDir(t)
	n := &Node{
		Name: o.Name, Root: filepath.Join(dir, "root"), HubLink: NewLink(t, cc.Address), RegistryLink: NewLink(t, o.Registry), cluster: cc.Cluster,
	}
	var endpoint, hostsDir string
	if o.Engine != "" {
		n.Engine = NewEngine(t, o.Engine, n.RegistryLink.Address)
		endpoint, hostsDir = n.Engine.Endpoint, filepath.Join(dir, "hosts")
	} else {
		n.Runtime = NewRuntime(t, o.Runtime)
		endpoint, hostsDir = n.Runtime.Endpoint, n.Runtime.HostsDir()
	}
	for _, registry := range []string{RegistryName, PauseRegistry} {
		writeHosts(t, hostsDir, registry, "server = %q", "http://"+n.RegistryLink.Address)
	}
	if o.BeforeJoin != nil {
		o.BeforeJoin(n)
	}
	if o.Runtime.DiskBytes > 0 {
		n.Root = filepath.Join(n.Runtime.Dir, "root", "drayage") // A device has one disk.
	}
	if o.RootBytes > 0 {
		MountDisk(t, n.Root, o.RootBytes)
	}
	if o.Site != "" {
		o.Labels += "," + api.SiteLabel + "=" + o.Site
	}
	if o.Endpoint != nil {
		endpoint = o.Endpoint(n.Runtime)
	}
	if o.Token == "" {
		o.Token = cc.Cluster.Token(t)
	}
	edgecore := cmp.Or(o.Edgecore, Binary("edgecore"))
	Command{Path: edgecore, Args: append([]string{
		"join", "--cloudcore-ipport", n.HubLink.Address, "--token", o.Token, "--edgenode-name", o.Name,
		"--remote-runtime-endpoint", endpoint, "--labels", strings.TrimPrefix(o.Labels, ","), "--root", n.Root, "--no-service",
	}, o.JoinFlags...)}.Run(t)

	n.Process = NewProcess(t, filepath.Join(dir, "edgecore.log"), edgecore, "--root", n.Root, "--log-level", "debug")
	if o.Runtime.DiskBytes == 0 {
		// How full this machine's disk happens to be must decide nothing.
		n.Args = append(n.Args, "--disk-max-used-percent", "100")
	}
	switch {
	case n.Engine == nil:
	case n.Engine.Kind == enginetest.Podman:
		n.Env = []string{"HOME=" + n.Engine.Home}
	default:
		// Docker's own settings can send only Docker Hub's images elsewhere.
		n.Args = append(n.Args, "--registry-hosts-dir", hostsDir)
	}
	switch {
	case o.Site != "":
		n.Args = append(n.Args, "--peer-listen", FreeAddress(t))
	case o.Edgecore == "" && !InOwnNetwork():
		n.Args = append(n.Args, "--peer-listen", "off") // A site label would have it listen on this machine's network.
	}
	n.Start()
	n.AwaitConnected(true)
	Await(t, "the node's address for peers", func() error { return Unless(o.Site == "" || len(n.Object().Status.PeerAddresses) > 0, "it has none") })
	return n
}

// Object reads the node's EdgeNode.
func (n *Node) Object() *api.EdgeNode {
	n.t.Helper()
	node := &api.EdgeNode{}
	Must(n.t, n.cluster.Client.Get(n.t.Context(), client.ObjectKey{Name: n.Name}, node))
	return node
}

// AwaitConnected waits until the cluster sees the node come or go.
func (n *Node) AwaitConnected(want bool) {
	n.t.Helper()
	Await(n.t, n.Name+"'s Connected condition", func() error {
		node := n.Object()
		return Unless(IsConnected(node) == want, "want %t, have %v", want, node.Status.Conditions)
	})
}

// Restart starts edgecore again with further flags.
func (n *Node) Restart(flags ...string) {
	n.t.Helper()
	n.Stop()
	n.Args = append(n.Args, flags...)
	n.startAgain()
}

// startAgain first lets the cluster see the old link end, so that it is not taken for the new one.
func (n *Node) startAgain() {
	n.t.Helper()
	n.AwaitConnected(false)
	n.Start()
	n.AwaitUp(func() error { return Unless(IsConnected(n.Object()), "it has not connected") })
}

// AwaitSource waits until the cluster shows the node's policy with this source.
func (n *Node) AwaitSource(source api.Source) {
	n.t.Helper()
	Await(n.t, n.Name+"'s policy", func() error {
		policy := n.Object().Status.Policy
		return Unless(policy != nil && policy.Source == source, "it is %+v", policy)
	})
}

// LinkBytes is all that has crossed both of the node's links, in both directions.
func (n *Node) LinkBytes() int64 {
	return n.HubLink.Up() + n.HubLink.Down() + n.RegistryLink.Up() + n.RegistryLink.Down()
}

// Unplug cuts both of the node's links.
func (n *Node) Unplug() {
	n.t.Helper()
	n.HubLink.Cut()
	n.RegistryLink.Cut()
	n.AwaitConnected(false)
}

// Plug restores both.
func (n *Node) Plug() {
	n.RegistryLink.Restore()
	n.HubLink.Restore()
}
