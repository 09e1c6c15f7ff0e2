//go:build compat

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/enginetest"
	"drayage.dev/drayage/test/internal/harness"
)

// QUICK=1 runs the tests that are named TestOnEngines, and leaves out those named TestEveryEngine.

func onEngines(t *testing.T, test func(*world, *harness.Node), kinds ...enginetest.Kind) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(string(kind), func(t *testing.T) {
			w := newWorld(t)
			test(w, w.engineNode(kind, ""))
		})
	}
}

func (w *world) engineRuns(node *harness.Node, name, file string) {
	w.Helper()
	w.contains(node.Engine.RunContainer(name), "/data/"+file+" -rw-r--r-- 0:0 links=1 "+listed(appContent(file)))
}

func (w *world) failsWith(name, want string) {
	w.Helper()
	j := w.toAll("fails", harness.Image{Ref: name}, "retries: 0")
	w.contains(j.awaitView(func(v view) bool { return v.Phase.Ended() }).Nodes[0].Message, want)
	j.delete()
}

// configurePodman starts it again with another registries.conf.
func (w *world) configurePodman(node *harness.Node, format string, args ...any) {
	w.Helper()
	w.must(node.Engine.Configure("registries.conf", fmt.Sprintf(format, args...)))
	node.Engine.Kill()
	node.Engine.Start()
}

func (w *world) awaitEngine(node *harness.Node, images int) {
	w.Helper()
	harness.Await(w, node.Name+"'s images", func() error { return harness.Unless(node.Engine.Images() == images, "it has %d", node.Engine.Images()) })
}

func TestOnEnginesReleasesResumeMoveAndGo(t *testing.T) {
	onEngines(t, func(w *world, node *harness.Node) {
		w.Log("a transfer resumes after resets, a kill of both daemons and a prune")
		large := w.registry.Push("large:1", small, 2*large)
		// On bare loopback, a busy node has much in its socket buffer, which the kill loses.
		node.RegistryLink.Limit(4 * harness.MiB)
		node.RegistryLink.CutAfter(large.Size / 2)
		j := w.toAll("large", large, "retries: 9, series: till, keepPrevious: 0")
		harness.Await(w, "the cut", func() error { return harness.Unless(node.RegistryLink.IsCut(), "the link is up") })
		node.Kill()
		node.Engine.Client("image", "prune", "--all", "--force").Run(w)
		node.Engine.Kill()
		node.Engine.Start()
		node.RegistryLink.Restore()
		node.RegistryLink.ResetEvery(harness.MiB)
		node.Start()
		j.reaches(large, node)
		if crossed := node.RegistryLink.Down(); crossed > large.Size*21/20 {
			w.Errorf("%d bytes have crossed for %d", crossed, large.Size)
		}
		j.delete()
		node.RegistryLink.ResetEvery(1 << 60)

		w.Log("a release stays for a container that has never started, and then goes")
		node.Engine.Client("create", "--name", "stopped", "--network=none", large.Ref, "none").Run(w)
		own := w.app("old")
		old := w.registry.PushIndex("till:stable", w.indexOf(harness.ForArchitecture(w, w.app("foreign"), "s390x"), own), own)
		w.completes(node, "series: till, keepPrevious: 0", old)
		w.awaitOutput(w.dray("images", large.Ref, "--nodes", node.Name), large.Ref, " container ")
		w.has(node, large)
		node.Engine.Client("rm", "stopped").Run(w)

		w.Log("a moved tag leaves its old image")
		id := node.Engine.IDOf(old.Ref)
		moved := w.registry.PushImage("till:stable", w.app("new"))
		w.completes(node, "imagePullPolicy: Always", moved)
		w.engineRuns(node, moved.Ref, "new")
		w.contains(node.Engine.Client("image", "inspect", id).Run(w), id)

		w.Log("a release under the same tag takes the place of that")
		w.completes(node, "series: till, keepPrevious: 0", moved)
		harness.Await(w, "the old release to go", func() error { return harness.Unless(node.Engine.IDOf(id) == "", "it is there") })
		w.completes(node, "series: till, retire: true", moved)
		harness.Await(w, "the retired release to go", func() error { return harness.Unless(!node.Engine.Has(large), "it is there") })
		w.has(node, moved)
		harness.Await(w, "the prune", func() error {
			out := w.dray("prune", "--nodes", node.Name, "--yes").Try(w)
			return harness.Unless(node.Engine.Images() == 0, "%+v", out)
		})
	}, enginetest.Kinds()...)
}

func TestEveryEngineKeepsADeltasBaseWhoseImageIsRemoved(t *testing.T) {
	t.Parallel()
	for _, kind := range enginetest.Kinds() {
		t.Run(string(kind), func(t *testing.T) {
			w := newDepotWorld(t)
			program := harness.TextFile("data/program", harness.Release("program", large, 0))
			base := w.registry.PushImage("till:1", harness.Runnable(w, harness.FileLayer(w, types.OCILayer, program)))
			next := w.registry.PushImage("till:2", harness.Runnable(w,
				harness.FileLayer(w, types.OCILayer, program, harness.TextFile("data/new", harness.Release("new", harness.MiB, 0)))))
			node := w.engineNode(kind, "")
			node.Engine.Client("pull", base.Ref).Run(w)
			node.HubLink.CutAfter(harness.MiB / 2)
			j := w.toAll("j", next, "retries: 9")
			harness.Await(w, "the cut", func() error { return harness.Unless(node.HubLink.IsCut(), "the link is up") })
			node.Kill()
			node.Engine.Client("rmi", base.Ref).Run(w)
			node.HubLink.Restore()
			node.Start()
			if v := j.reaches(next, node); v.BytesSavedByDeltas < large*9/10 || v.BytesFromRegistry > 0 {
				w.Errorf("the sources are %+v", v.Sources)
			}
			w.contains(node.Engine.RunContainer(next.Ref), listed(program.Content))
			w.awaitEngine(node, 1)
		})
	}
}

// A rootless Podman 4 has that driver by default.
func TestOnEnginesVFSTakesDeltasAndShowsDamage(t *testing.T) {
	t.Parallel()
	for _, kind := range []enginetest.Kind{enginetest.Docker, enginetest.Podman} {
		t.Run(string(kind), func(t *testing.T) {
			w := newDepotWorld(t)
			node := w.engineNode(kind.OnVFS(), "")
			first, second := w.releaseWith(types.OCILayer, "till:1", 1), w.releaseWith(types.OCILayer, "till:2", 2)
			w.toAll("first", first, "retries: 0").reaches(first, node)
			w.asDeltas("second", second, "", node)
			w.engineRunsRelease(node, second.Ref, 2)
			w.saves(node, second)

			w.Log("a power cut has emptied the top layer's copy of a lower layer's file")
			layer := func(name string) v1.Layer {
				return harness.FileLayer(w, types.OCILayer, harness.TextFile("data/"+name, appContent(name)))
			}
			pulled := w.registry.PushImage("pulled:1", harness.Runnable(w, layer("lower"), layer("upper")))
			node.Engine.Client("pull", pulled.Ref).Run(w)
			tops, _ := filepath.Glob(filepath.Join(node.Engine.Dir, "root", "vfs", "dir", "*", "data", "upper"))
			if len(tops) != 1 {
				w.Fatalf("the top layer's directories are %v", tops)
			}
			w.must(os.Truncate(filepath.Join(filepath.Dir(tops[0]), "lower"), 0))
			w.contains(w.dray("ready", pulled.Ref, "--nodes", node.Name).Try(w).Stdout, reason.ImageMissing)
			w.completes(node, "retries: 0", pulled)
			w.engineRuns(node, pulled.Ref, "lower")
		})
	}
}

func TestEveryEngineGetsSharedLayersBackAfterAPrune(t *testing.T) {
	onEngines(t, func(w *world, node *harness.Node) {
		// The program's layer is a plain tar, and the system's is compressed.
		system := harness.FileLayer(w, types.OCILayer, harness.TextFile("data/system", appContent("system")))
		release := func(name string) harness.Image {
			return w.registry.PushImage("till:"+name, harness.Runnable(w, system, harness.FileLayer(w, types.OCILayer, harness.TextFile("data/"+name, appContent(name)))))
		}
		old, held := release("old"), release("held")
		node.Engine.Client("pull", old.Ref).Run(w)
		w.toAll("j", held, "retries: 0").reaches(held, node)
		tar, err := system.DiffID()
		w.must(err)
		spare := filepath.Join(node.Root, "edgecore.spool", "blobs", "sha256-"+tar.Hex)
		harness.Await(w, "the copy of the shared layer", func() error {
			_, err := os.Stat(spare)
			return harness.Unless(err == nil || node.Engine.Kind == enginetest.DockerContainerd, "%v", err)
		})
		comesBack := func(meanwhile func()) (crossed int64) {
			node.Kill()
			node.Engine.Client("system", "prune", "--all", "--force").Run(w)
			w.awaitEngine(node, 0)
			before := w.registry.LayerBytes(held)
			meanwhile()
			node.Start()
			harness.Await(w, "the image", func() error { return harness.Unless(node.Engine.Has(held), "it is not back") })
			w.engineRuns(node, held.Ref, "system")
			w.saves(node, held)
			return w.registry.LayerBytes(held) - before
		}
		comesBack(node.Unplug)
		node.Plug()

		size, err := system.Size()
		w.must(err)
		var spoil func()
		switch node.Engine.Kind {
		case enginetest.DockerContainerd:
			return
		case enginetest.Docker:
			w.Log("only a layer whose copy is damaged crosses again")
			spoil = func() { w.must(os.Truncate(spare, 1000)) }
		case enginetest.Podman:
			w.Log("only a layer whose blob Podman has forgotten crosses again")
			spoil = func() { node.Engine.Kill(); node.Engine.Start() } // Its cache is in its own /var/lib.
		}
		if crossed := comesBack(spoil); crossed != size {
			w.Errorf("%d bytes have crossed for a layer of %d", crossed, size)
		}
	}, enginetest.Kinds()...)
}

func TestOnEnginesANameWithADigestStartsOrFails(t *testing.T) {
	onEngines(t, func(w *world, node *harness.Node) {
		own := w.app("till")
		image := w.registry.PushIndex("till:1", w.indexOf(harness.ForArchitecture(w, w.app("foreign"), "s390x"), own), own)
		name, bundle := harness.RegistryName+"/till@"+image.Digest, filepath.Join(harness.TempDir(w), "bundle")
		w.registry.Bundle(name, "--to", bundle).Run(w)
		if node.Engine.Kind == enginetest.Docker {
			out := edgecore("import", "--root", node.Root, bundle).Try(w)
			w.contains(fmt.Sprint(out.ExitCode, " ", out.Stdout, out.Stderr), "1 ", "only after it has asked the registry")
			w.refused(w.dray("ready", name, "--nodes", node.Name))
			before := w.registry.LayerBytes(image)
			w.dray("pull", name, "--nodes", node.Name).Run(w)
			if sent := w.registry.LayerBytes(image) - before; sent > image.Size {
				w.Errorf("%d bytes were sent for %d", sent, image.Size)
			}
		} else {
			edgecore("import", "--root", node.Root, bundle).Run(w)
		}
		node.RegistryLink.Cut()
		w.engineRuns(node, name, "till")
		w.dray("ready", name, "--nodes", node.Name).Run(w)

		w.Log("a bundle leaves out what the node has")
		next := w.registry.PushImage("till:2", w.app("till", "prices"))
		w.registry.Bundle(next.Ref, "--since", image.Ref, "--to", bundle+"2").Run(w)
		edgecore("import", "--root", node.Root, bundle+"2").Run(w)
		w.engineRuns(node, next.Ref, "prices")
		w.dray("ready", next.Ref, "--nodes", node.Name).Run(w)
	}, enginetest.Kinds()...)
}

func TestOnEnginesWhatTheirOwnPullHasLeft(t *testing.T) {
	onEngines(t, func(w *world, node *harness.Node) {
		w.Log("a layer that the engine has under another blob")
		file := harness.TextFile("data/till", appContent("till"))
		plain := w.registry.PushImage("till:plain", harness.Runnable(w, harness.FileLayer(w, types.OCIUncompressedLayer, file)))
		zipped := w.registry.PushImage("till:zipped", harness.Runnable(w, harness.FileLayer(w, types.OCILayer, file), harness.Layer(w, "top", small)))
		node.Engine.Client("pull", plain.Ref).Run(w)
		w.completes(node, "retries: 0", zipped)
		w.engineRuns(node, zipped.Ref, "till")

		w.Log("two jobs at once for one image")
		both := w.registry.Push("both:1", small, small, small, small, small, small)
		for _, j := range []job{w.toAll("one", both, "retries: 0"), w.toAll("two", both, "retries: 0")} {
			if v := j.reaches(both, node); v.Failed > 0 {
				w.Errorf("%+v", v)
			}
		}

		w.Log("a file of which a power cut has taken one byte")
		image := w.releaseWith(types.OCILayer, "shop:1", 1)
		node.Engine.Client("pull", image.Ref).Run(w)
		top := strings.TrimSpace(node.Engine.Client("image", "inspect", "--format", "{{.GraphDriver.Data.UpperDir}}", image.Ref).Run(w))
		w.must(os.Truncate(filepath.Join(top, "data", "program"), int64(len(harness.Release("program", programBytes, 1))-1)))
		w.contains(w.dray("ready", image.Ref, "--nodes", node.Name).Try(w).Stdout, reason.ImageMissing)
		node.Engine.Client("create", "--name", "stopped", "--network=none", image.Ref).Run(w)
		w.failsWith(image.Ref, "while a container uses")
		node.Engine.Client("rm", "stopped").Run(w)
		w.completes(node, "retries: 0", image)
		w.engineRunsRelease(node, image.Ref, 1)

		w.Log("a layer whose list of lower layers a power cut has emptied")
		torn := w.registry.PushImage("torn:1", w.app("torn"))
		node.Engine.Client("pull", torn.Ref).Run(w)
		top = strings.TrimSpace(node.Engine.Client("image", "inspect", "--format", "{{.GraphDriver.Data.UpperDir}}", torn.Ref).Run(w))
		w.must(os.Truncate(filepath.Join(top, "..", "lower"), 0))
		w.contains(w.dray("ready", torn.Ref, "--nodes", node.Name).Try(w).Stdout, reason.ImageMissing)
		w.completes(node, "retries: 0", torn)
		w.engineRuns(node, torn.Ref, "torn")
	}, enginetest.Docker, enginetest.Podman)
}

// The depot gives the node a digest, for which the policy has no rule.
func TestOnEnginesPodmansSettingsCount(t *testing.T) {
	w := newDepotWorld(t)
	node := w.engineNode(enginetest.Podman, "")
	image, secret := w.registry.PushImage("mirror/till:1", w.app("till")), w.registry.PushImage("secret/till:1", w.app("secret"))
	w.must(node.Engine.Configure("policy.json", `{"default": [{"type": "insecureAcceptAnything"}], "transports": {"docker": {"registry.example.com/secret/till:1": [{"type": "reject"}]}}}`))
	w.configurePodman(node, `registry = [{prefix = "registry.example.com", location = %[1]q, insecure = true},
  {prefix = "shop.example", location = %[2]q, mirror = [{location = "%[1]s/mirror", insecure = true}]},
  {prefix = "docker.io", location = %[2]q}, {prefix = "*.blocked.example", blocked = true}]`, node.RegistryLink.Address, harness.FreeAddress(w))
	image.Ref = "shop.example/till:1"
	w.toAll("j", image, "retries: 0").reaches(image, node)
	w.runtimeAskedNothing()

	bundle := filepath.Join(harness.TempDir(w), "bundle")
	w.registry.Bundle(secret.Ref, "--to", bundle).Run(w)
	w.failsWith(secret.Ref, "rejected by policy")
	w.failsWith("a.blocked.example/till:1", "is blocked")
	out := edgecore("import", "--root", node.Root, bundle).Try(w)
	w.contains(fmt.Sprint(out.ExitCode, " ", out.Stdout, out.Stderr), "1 ", "rejects the image or demands a signature")
	w.awaitEngine(node, 1)

	w.Log("an image that a container only mounts is in use")
	maps := w.registry.PushImage("maps:1", w.app("maps"))
	w.completes(node, "retries: 0", maps)
	node.Engine.Client("create", "--network=none", "--mount", "type=image,destination=/maps,source="+maps.Ref, image.Ref).Run(w)
	w.awaitOutput(w.dray("images", maps.Ref, "--nodes", node.Name), maps.Ref, " container ")
}

func TestOnEnginesShortNamesMeanWhatPodmanTakesThemFor(t *testing.T) {
	w := newDepotWorld(t)
	nodes := []*harness.Node{w.engineNode(enginetest.Podman, w.name("ship"))}
	nodes = append(nodes, w.cloud.NewNode(w, harness.NodeOptions{Name: w.name("b"), Labels: "test=" + w.id, Site: w.name("ship"), Registry: w.registry.Address, Engine: enginetest.Podman}))
	for _, node := range nodes {
		w.configurePodman(node, `unqualified-search-registries = ["empty.example", "registry.example.com"]
aliases = {maps = "registry.example.com/geo/maps"}
registry = [{prefix = "registry.example.com", location = %[1]q, insecure = true}, {prefix = "empty.example", location = "%[1]s/empty", insecure = true}]`, node.RegistryLink.Address)
	}
	short := func(image harness.Image, name string) harness.Image {
		image.Ref = name
		return image
	}

	w.Log("the first registry that has the image gives it, once for the site")
	first := w.releaseWith(types.OCILayer, "till:1", 1)
	w.toAll("first", short(first, "till:1"), "retries: 0").reaches(first, nodes...)
	if spent := linkBytes(nodes...); spent > first.Size*11/10 {
		w.Errorf("%d bytes have crossed the site's link for %d", spent, first.Size)
	}
	w.engineRunsRelease(nodes[0], "till:1", 1)
	w.dray("ready", "till:1", "-l", "test="+w.id).Run(w)

	w.Log("a followed tag moves, by a delta")
	j := w.toAll("kept", short(first, "till:1"), "keep: true, imagePullPolicy: Always, refreshInterval: 10s")
	j.reaches(first, nodes...)
	before, moved := linkBytes(nodes...), w.releaseWith(types.OCILayer, "till:1", 2)
	for _, node := range nodes {
		harness.Await(w, "the tag to move", func() error { return harness.Unless(node.Engine.Has(moved), "it has not") })
	}
	if spent := linkBytes(nodes...) - before; spent > moved.Size/10 {
		w.Errorf("%d bytes have crossed the site's link for %d", spent, moved.Size)
	}
	w.awaitOutput(w.dray("status", j.name, "-o", "wide"), "till:1 as "+moved.Ref, moved.Digest)

	w.Log("a bundle has the full name that the user gives, at the job's digest")
	units, stick := harness.TempDir(w), filepath.Join(harness.TempDir(w), "bundle")
	w.must(os.WriteFile(filepath.Join(units, "till.container"), []byte("[Container]\nImage=till:1\n"), 0o600))
	w.refused(w.registry.Bundle("-f", units, "--to", stick), "till:1 names no registry")
	bundle := w.registry.Bundle("--job", w.name("first"), "-n", w.id, "--kubeconfig", w.Kubeconfig, "--to", stick)
	w.refused(bundle, "look for it as "+moved.Ref)
	bundle.Args = append(bundle.Args, moved.Ref)
	w.contains(bundle.Run(w), first.Digest, "has 1 image")
	since := w.registry.Bundle("-f", units, moved.Ref, "--since", units, "--to", harness.TempDir(w))
	w.refused(since, "till:1 names no registry", "another --since")
	since.Args = append(since.Args, "--since", moved.Ref)
	w.contains(since.Run(w), moved.Digest, "has 1 image", "--since has left out")

	w.Log("an alias, a name that no registry has, and one that an image of the device's own has")
	maps := w.registry.PushImage("geo/maps:1", w.app("maps"))
	w.toAll("maps", short(maps, "maps:1"), "retries: 0").reaches(maps, nodes...)
	w.engineRuns(nodes[0], "maps:1", "maps")
	w.failsWith("absent:1", "absent")
	w.Kubectl("delete", "edgenode", nodes[1].Name).Run(w)
	nodes[0].Engine.Client("tag", maps.Ref, "built:1").Run(w)
	w.failsWith("built:1", "under localhost")
}

func TestOnEnginesDockersMirrorsCount(t *testing.T) {
	onEngines(t, func(w *world, node *harness.Node) {
		image := w.registry.PushImage("library/till:1", w.app("till"))
		w.must(node.Engine.SetMirrors("http://" + node.RegistryLink.Address))
		node.Engine.Kill()
		node.Engine.Start()
		// Docker Hub itself must stay out of reach.
		node.Env = []string{"HTTPS_PROXY=" + harness.Serve(w, http.NotFoundHandler()).URL, "NO_PROXY=", "no_proxy="}
		node.Restart("--registry-hosts-dir", "")
		image.Ref = "till:1"
		w.toAll("j", image, "retries: 0").reaches(image, node)
		w.engineRuns(node, image.Ref, "till")
	}, enginetest.Docker, enginetest.DockerContainerd)
}

func TestOnEnginesTheSpoolsDiskCounts(t *testing.T) {
	w := newWorld(t)
	node := w.cloud.NewNode(w, harness.NodeOptions{Name: w.name("a"), Registry: w.registry.Address, Engine: enginetest.Docker, RootBytes: 8 * harness.MiB})
	image := w.registry.Push("till:1", 3*large)
	w.contains(w.send("j", image, node).fails(reason.InsufficientDisk).Reason, "edgecore.spool", "--root")
	w.sentNothing(image)
}

func TestOnEnginesPodmansTemporaryDiskCounts(t *testing.T) {
	w := newWorld(t)
	node, image, dir := w.engineNode(enginetest.Podman, ""), w.registry.Push("till:1", large), harness.TempDir(w)
	harness.MountDisk(w, dir, 8*harness.MiB)
	node.Engine.Kill()
	node.Engine.Process.Env = append(node.Engine.Process.Env, "TMPDIR="+dir)
	node.Engine.Start()
	node.Restart()
	w.contains(w.send("large", image, node).fails(reason.InsufficientDisk).Reason, dir, "image_copy_tmp_dir")
	w.sentNothing(image)
	w.completes(node, "retries: 0", w.registry.Push("fits:1", large/2))
}

func TestOnEnginesJoinFindsTheRuntime(t *testing.T) {
	w := newWorld(t)
	d := w.device()
	docker, podman := harness.NewEngine(w, enginetest.Docker, w.registry.Address), harness.NewEngine(w, enginetest.Podman, w.registry.Address)
	sockets := map[string]string{
		"docker.sock": docker.Socket, "podman/podman.sock": podman.Socket, "containerd/containerd.sock": d.runtime.Socket(), "k3s/containerd/containerd.sock": d.runtime.Socket(),
	}
	// join sees a /run of its own, with only these sockets in it.
	joinWith := func(names ...string) harness.Command {
		script := "mount -t tmpfs tmpfs /run; [ ! -d /var/snap ] || mount -t tmpfs tmpfs /var/snap"
		for _, name := range names {
			script += fmt.Sprintf("; mkdir -p /run/%s; ln -s %s /run/%s", filepath.Dir(name), sockets[name], name)
		}
		return harness.Command{Path: "unshare", Env: []string{"DOCKER_HOST="}, Args: []string{
			"--mount", "sh", "-ec", script + `; exec "$@"`, "sh", harness.Binary("edgecore"),
			"join", "-e", w.cloud.Address, "-t", d.token, "-i", w.name(fmt.Sprint(len(strings.Join(names, "")))), "--root", harness.TempDir(w), "--no-service",
		}}
	}
	w.refused(joinWith(), "no container runtime answers", "systemctl enable --now podman.socket")
	w.refused(d.join("-p", filepath.Join(podman.Dir, "podman.sock")), "systemctl enable --now podman.socket")
	w.contains(joinWith("podman/podman.sock").Run(w), "Using Podman at unix:///run/podman/podman.sock")
	w.contains(joinWith("docker.sock", "containerd/containerd.sock").Run(w), "Using Docker at")
	w.contains(joinWith("docker.sock", "k3s/containerd/containerd.sock").Run(w), "Using the containerd of k3s", "Docker runs on this device")
	both := joinWith("docker.sock", "podman/podman.sock")
	w.refused(both, "-p unix:///run/podman/podman.sock for Podman", "-p unix:///var/run/docker.sock for Docker")
	terminal := both.OnTerminal(w)
	terminal.AwaitText("Which is to get the images?")
	terminal.Type("2\n")
	terminal.AwaitText("Using Docker")
	if code := terminal.Wait(); code != 0 {
		t.Errorf("join ends with %d: %s", code, terminal.Screen())
	}
}
