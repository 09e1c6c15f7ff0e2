//go:build compat

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/types"

	"drayage.dev/drayage/internal/enginetest"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/test/internal/harness"
)

func TestEveryEngineStopsAtTheAllowance(t *testing.T) {
	onEngines(t, func(w *world, node *harness.Node) {
		const allowance = 6 * harness.MiB
		image := w.registry.Push("till:1", layer)
		// On bare loopback, the node's socket buffer grows to hold more than a real link's would.
		node.RegistryLink.Limit(8 * harness.MiB)
		w.policy("plan", "", "monthlyBytes: %d", allowance)
		w.awaitPolicies(1, node)
		j := w.send("j", image, node)
		j.awaitReason("AllowanceSpent")
		if sent := w.registry.LayerBytes(image); sent > allowance+harness.MiB {
			w.Fatalf("the registry has sent %d bytes", sent)
		}
		w.policy("plan", "", "monthlyBytes: 1Gi")
		j.succeeds()
		w.has(node, image)
		w.sent(image, 1.07)
		w.runtimeAskedNothing()
	}, enginetest.Kinds()...)
}

func TestEveryEngineIsKeptToTheHub(t *testing.T) {
	w := newDepotWorld(t)
	var nodes []*harness.Node
	for _, kind := range enginetest.Kinds() {
		nodes = append(nodes, w.engineNode(kind, ""))
	}
	w.keepToHub(nodes...)
	w.registry.RequireToken(password, "")
	w.login("login", harness.RegistryName, password)
	const login = "pullSecrets: [{name: login}]"
	first, second := w.releaseWith(types.OCILayer, "till:1", 1), w.releaseWith(types.OCILayer, "till:2", 2)
	if v := w.toAll("first", first, "retries: 0, "+login).reaches(first, nodes...); v.BytesFromHub != int64(len(nodes))*first.Size {
		t.Errorf("the sources are %+v, for %d bytes each", v.Sources, first.Size)
	}
	w.asDeltas("second", second, login, nodes...)

	t.Log("only the classic store would ask the registry for a name with a digest")
	third := w.releaseWith(types.OCILayer, "till:3", 3)
	third.Ref = harness.RegistryName + "/till@" + third.Digest
	for _, node := range nodes {
		w.engineRunsRelease(node, second.Ref, 2)
		j := w.deliver(string(node.Engine.Kind), "images: [%q], nodeNames: [%s], retries: 0, %s", third.Ref, node.Name, login)
		if node.Engine.Kind == enginetest.Docker {
			w.contains(j.failsWith("PolicyUnenforceable"), "a tag would not need")
			continue
		}
		j.reaches(third, node)
		w.engineRunsRelease(node, third.Ref, 3)
	}
	w.calledNoRegistry(nodes...)
}

func TestEveryEngineRefusesWhatIsNotSigned(t *testing.T) {
	onEngines(t, func(w *world, node *harness.Node) {
		signer, signed, unsigned := harness.NewSigner(w, nil), w.registry.PushImage("till:1", w.app("till")), w.registry.Push("till:2", small)
		signer.Sign(2, w.registry, signed)
		w.demand("*", []harness.Signer{signer}, node)
		w.toAll("unsigned", unsigned, "retries: 0").failsWith("SignatureMissing")
		w.sentNothing(unsigned)
		w.toAll("signed", signed, "retries: 0").reaches(signed, node)
		w.engineRuns(node, signed.Ref, "till")
	}, enginetest.Kinds()...)
}

func TestEveryEngineHasItsOwnImageForAShortName(t *testing.T) {
	w := newDepotWorld(t)
	podman, docker := w.engineNode(enginetest.Podman, ""), w.engineNode(enginetest.Docker, "")
	w.configurePodman(podman, `unqualified-search-registries = [%[1]q]
registry = [{prefix = %[1]q, location = %[2]q, insecure = true}]`, harness.RegistryName, podman.RegistryLink.Address)
	// Docker has Docker Hub's image already, and may ask nobody but the hub.
	hubs, private := w.registry.PushImage("library/till:1", w.app("hub")), w.registry.PushImage("till:1", w.app("private"))
	docker.Engine.Client("pull", hubs.Ref).Run(w)
	docker.Engine.Client("tag", hubs.Ref, "till:1").Run(w)
	w.policy("hub", "", "source: Hub")
	docker.AwaitSource(api.SourceHub)
	podman.AwaitSource(api.SourceHub)
	w.registry.RequireToken(password, "")
	w.login("login", harness.RegistryName, password)

	short := harness.Image{Ref: "till:1"}
	w.contains(w.toAll("anonymous", short, "retries: 0").failsWith("Unauthorized"), "till:1 as "+private.Ref, "pull secret")
	w.must(podman.Engine.Configure("auth.json", fmt.Sprintf(`{"auths": {%q: {"auth": "YTpi"}}}`, harness.RegistryName)))
	w.contains(w.toAll("own-login", short, "retries: 0").failsWith("PolicyUnenforceable"), "Podman's own login", "pull secret")
	if v := w.toAll("j", short, "retries: 0, pullSecrets: [{name: login}]").awaitView(func(v view) bool { return v.Phase.Ended() }); v.Succeeded != 2 {
		t.Fatalf("it ends with %+v", v)
	}
	w.engineRuns(podman, short.Ref, "private")
	w.engineRuns(docker, short.Ref, "hub")
	w.dray("ready", short.Ref, "-l", "test="+w.id).Run(w)
	w.storesNoLogin(podman)
	w.calledNoRegistry(podman)
}

func TestEveryEngineTakesShortNamesFromAStickWithNoLinkAtAll(t *testing.T) {
	w := newDepotWorld(t)
	node, stick := w.engineNode(enginetest.Podman, ""), harness.NewStick(t, 64*harness.MiB)
	w.configurePodman(node, `unqualified-search-registries = ["empty.example", %[1]q]
registry = [{prefix = %[1]q, location = %[2]q, insecure = true}]`, harness.RegistryName, node.RegistryLink.Address)
	w.cloud.SetHostsOf("empty.example", "server = %q", harness.Serve(w, http.NotFoundHandler()).URL)
	place := w.port(node)
	closed, _ := w.window(3 * time.Hour)
	w.meter(closed, node)
	till, maps := w.registry.PushImage("till:1", w.app("till")), w.registry.PushImage("maps:1", w.app("maps"))
	j := w.deliver("j", "images: ['till:1', 'maps:1'], nodeNames: [%s], retries: 0", node.Name)
	j.awaitReason("OutsideWindow")
	w.registry.Bundle("--job", j.name, till.Ref, maps.Ref, "-n", w.id, "--kubeconfig", w.Kubeconfig, "--to", stick.Dir).Run(w)
	w.calledNoRegistry(node)

	t.Log("a user who may not list nodes cannot tell what one that has not begun will take")
	paused := w.toAll("paused", harness.Image{Ref: "till:1"}, "paused: true")
	paused.awaitView(func(v view) bool { return v.Desired == 1 })
	guess := w.account("desk", "drayage-pipeline")("bundle", "--job", paused.name, "--platform", "linux/amd64", "--to", harness.TempDir(w))
	guess.Env = append(guess.Env, "HTTPS_PROXY="+harness.ServeProxy(w, nil), "NO_PROXY=", "no_proxy=") // A guess would call Docker Hub.
	w.refused(guess, "till:1 names no registry")

	node.Unplug()
	defer stick.Plug(place)()
	w.awaitEdgeStatus(node, "it can be taken out")
	w.awaitEngine(node, 2)
	w.engineRuns(node, "till:1", "till")
	w.engineRuns(node, "maps:1", "maps")
	node.Plug()
	if v := j.reaches(till, node); v.BytesFromBundles == 0 || v.BytesFromHub+v.BytesFromRegistry != 0 {
		t.Errorf("the sources are %+v", v.Sources)
	}
}

func TestEveryEngineGetsDeltasForAShortNameInTheRegistryOfItsJoin(t *testing.T) {
	w := newOwnWorld(t)
	// This takes the place of DNS and a public CA, and names no host.
	address, caFile := harness.ServeTLS(w, w.registry)
	w.cloud.SetHostsOf("_default", "server = %q\nca = %q", "https://"+address, caFile)
	search := func(node *harness.Node, registry string) {
		w.configurePodman(node, "unqualified-search-registries = [%q]", registry)
	}
	node := w.cloud.NewNode(w, harness.NodeOptions{
		Name: w.name("a"), Labels: "test=" + w.id, Registry: w.registry.Address, Engine: enginetest.Podman,
		BeforeJoin: func(node *harness.Node) { search(node, "shop.example") },
	})
	w.keepToHub(node)
	release := func(n int) harness.Image {
		image := w.releaseWith(types.OCILayer, fmt.Sprint("till:", n), n)
		image.Ref = fmt.Sprint("shop.example/till:", n)
		return image
	}
	first, second := release(1), release(2)
	w.toAll("first", harness.Image{Ref: "till:1"}, "retries: 0").reaches(first, node)
	if v := w.toAll("second", harness.Image{Ref: "till:2"}, "retries: 0").reaches(second, node); v.BytesFromHub > second.Size/10 {
		t.Errorf("the sources are %+v, for %d bytes", v.Sources, second.Size)
	}
	w.engineRunsRelease(node, "till:2", 2)

	t.Log("a registry that the node names later is its word alone")
	search(node, "later.example")
	release(3)
	w.contains(w.toAll("third", harness.Image{Ref: "till:3"}, "retries: 0").failsWith("DepotUnavailable"), "only a node has named later.example/till")
}

func TestEveryEngineRollsAShortNameBackAndKeepsItForAPausedJob(t *testing.T) {
	w := newDepotWorld(t)
	var nodes []*harness.Node
	for _, site := range []string{"ship", "shop"} {
		node := w.cloud.NewNode(w, harness.NodeOptions{Name: w.name(site), Labels: "test=" + w.id, Registry: w.registry.Address, Engine: enginetest.Podman})
		w.configurePodman(node, `unqualified-search-registries = ["empty.example", %[1]q]
aliases = {till = "%[1]s/%[3]s/till"}
registry = [{prefix = %[1]q, location = %[2]q, insecure = true}, {prefix = "empty.example", location = "%[2]s/empty", insecure = true}]`, harness.RegistryName, node.RegistryLink.Address, site)
		nodes = append(nodes, node)
	}
	for _, release := range []string{"good", "bad"} {
		for _, name := range []string{"ship/till:stable", "shop/till:stable", "ui:" + release} {
			w.registry.PushImage(name, w.app(name[:4]+release))
		}
		w.dray("pull", "till:stable", "ui:"+release, "--series", "till", "-l", "test="+w.id).Run(w)
	}
	nodes[0].Engine.Client("rmi", "ui:good").Run(w)
	w.dray("series", "rollback", "till").Run(w)
	w.engineRuns(nodes[0], "till:stable", "shipgood")
	w.engineRuns(nodes[1], "till:stable", "shopgood")
	w.engineRuns(nodes[0], "ui:good", "ui:ggood")

	maps := w.registry.PushImage("maps:1", w.app("maps"))
	first := w.toAll("first", harness.Image{Ref: "maps:1"}, "holdFor: 0s")
	first.reaches(maps, nodes...)
	w.toAll("paused", harness.Image{Ref: "maps:1"}, "keep: true, paused: true")
	w.awaitLog(nodes[0].Process, w.name("paused"), 1)
	first.delete()
	w.awaitOutput(w.dray("images", maps.Ref, "--nodes", nodes[0].Name), maps.Ref, " delivery ")
	w.dray("prune", "--nodes", nodes[0].Name, "--yes").Run(w)
	w.has(nodes[0], maps)
}

func TestEveryEngineServesTheOthersOfItsSite(t *testing.T) {
	w := newWorld(t)
	nodes := []*harness.Node{w.cloud.NewNode(w, harness.NodeOptions{Name: w.name("containerd"), Labels: "test=" + w.id, Site: w.name("ship"), Registry: w.registry.Address})}
	for _, kind := range enginetest.Kinds() {
		nodes = append(nodes, w.engineNode(kind, w.name("ship")))
	}
	for _, giver := range nodes {
		image := w.registry.Push(giver.Name+":1", large)
		w.deliver("to-"+giver.Name, "images: [%q], nodeNames: [%s]", image.Ref, giver.Name).reaches(image, giver)
		if v := w.toAll(giver.Name, image, "retries: 0").reaches(image, nodes...); v.BytesFromPeers != int64(len(nodes)-1)*image.Size {
			t.Errorf("from %s, the sources are %+v", giver.Name, v.Sources)
		}
		w.sent(image, 1)
	}
}

func TestEveryEngineTrustsTheCAInItsCertsDir(t *testing.T) {
	onEngines(t, func(w *world, node *harness.Node) {
		// Docker's settings call the registry insecure only under its bare name.
		const registry = harness.RegistryName + ":8443"
		address, caFile := harness.ServeTLS(w, w.registry)
		ca, err := os.ReadFile(caFile)
		w.must(err)
		node.Env = append(node.Env, "HTTPS_PROXY="+harness.ServeProxy(w, map[string]string{registry: address}), "NO_PROXY=", "no_proxy=")
		certs := filepath.Join(node.Engine.Home, ".config", "containers", "certs.d")
		if node.Engine.Kind == enginetest.Podman {
			w.configurePodman(node, "")
		} else {
			// Docker's directory is fixed, so edgecore gets an /etc of its own.
			certs = harness.TempDir(w)
			const script = `mount -t tmpfs tmpfs /mnt; mkdir /mnt/upper /mnt/work; mount -t overlay overlay -o lowerdir=/etc,upperdir=/mnt/upper,workdir=/mnt/work /etc
				mkdir -p /etc/docker/certs.d; mount --bind "$0" /etc/docker/certs.d; exec "$@"`
			node.Path, node.Args = "unshare", append([]string{"--mount", "sh", "-ec", script, certs, node.Path}, node.Args...)
		}
		node.Restart("--registry-hosts-dir", "")
		image := w.registry.PushImage("till:1", w.app("till"))
		image.Ref = registry + "/till:1"
		w.failsWith(image.Ref, "certificate")

		w.must(os.MkdirAll(filepath.Join(certs, registry), 0o700))
		w.must(os.WriteFile(filepath.Join(certs, registry, "ca.crt"), ca, 0o600))
		w.toAll("j", image, "retries: 0").reaches(image, node)
		w.engineRuns(node, image.Ref, "till")
		w.runtimeAskedNothing()
	}, enginetest.Kinds()...)
}
