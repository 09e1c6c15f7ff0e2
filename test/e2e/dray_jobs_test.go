package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/messages"
	"drayage.dev/drayage/test/internal/harness"
)

// dray runs in the world's namespace.
func (w *world) dray(args ...string) harness.Command { return w.Dray(append(args, "-n", w.id)...) }

func squeezed(s string) string { return strings.Join(strings.Fields(s), " ") }

const podManifest = "\uFEFF---\r\n# Source: empty\r\n---\r\napiVersion: v1\r\nkind: Pod\r\nspec:\r\n  imagePullSecrets: [{name: login}]\r\n  containers: [{image: %q}, {image: %q}]\r\n"

func TestDrayPullTakesManifestsAndWaits(t *testing.T) {
	w := newWorld(t)
	north, south := w.node("north", "region=north"), w.node("south", "region=south")
	till, stock := w.registry.Push("till:1", small), w.registry.Push("stock:1", small)
	w.registry.RequireLogin(user, password)
	w.login("login", harness.RegistryName, password)
	for want, args := range map[string][]string{
		"exactly one of -l": {till.Ref}, "--selector is empty": {till.Ref, "-l", ""}, "name some images": {"--all"}, "its own -f": {"a.yaml", "--all"},
		"names no image": {"--all", "-f", "-"}, "at least 1": {till.Ref, "--all", "--parallelism=0"}, "write it as in a Pod": {"Till", "--all"},
	} {
		w.refused(w.dray(append([]string{"pull"}, args...)...), want)
	}

	dry := w.dray("pull", "-f", "-", "-l", "region!=south,test="+w.id, "--timeout", "1h", "--parallelism", "2", "--dry-run")
	dry.Stdin, dry.Env = fmt.Sprintf(podManifest, till.Ref, stock.Ref), []string{"KUBECONFIG=" + os.DevNull}
	var planned api.ImageDelivery
	w.must(yaml.UnmarshalStrict([]byte(dry.Run(w)), &planned))
	if s := planned.Spec; len(s.Images) != 2 || *s.Parallelism != 2 || *s.ActiveDeadlineSeconds != 3600 {
		t.Fatalf("the dry run gives %+v", s)
	}

	pull := w.dray(dry.Args[:len(dry.Args)-3]...)
	pull.Stdin = dry.Stdin
	out := pull.Run(w)
	w.contains(out, north.Name+": Succeeded", "every image is on 1 of 1 node", "from registries")
	if strings.Contains(out, "\x1b") {
		t.Errorf("a pipe got escapes: %q", out)
	}
	w.holds(north, till, stock)
	w.holds(south)

	both := north.Name + "," + south.Name
	failed := w.dray("pull", till.Ref, harness.RegistryName+"/typo:1", "--nodes", both, "--secret", "login", "--name", "typo", "--node-timeout", "2s").Try(w)
	w.contains(failed.Stdout, "ImageNotFound on 2 nodes: "+north.Name+", "+south.Name, "Next: check the image's name and tag")
	if failed.ExitCode != 1 {
		t.Errorf("a job that fails exits with %d", failed.ExitCode)
	}
	w.refused(w.dray("pull", till.Ref, "--nodes", both, "--name", "typo"), "choose another --name")

	var kept view
	w.must(json.Unmarshal([]byte(w.dray("pull", stock.Ref, "--nodes", both, "--secret", "login", "--keep", "-o", "json").Run(w)), &kept))
	if kept.Phase != api.PhaseRunning || kept.Succeeded != 2 {
		t.Errorf("a kept job ends the wait at %+v", kept)
	}

	brief := strings.TrimSpace(w.dray("pull", till.Ref, "--nodes", both, "--no-wait", "--ttl", "1s").Run(w))
	w.awaitExpiry(brief)
}

func TestDrayPullOnATerminalShowsBarsAndOutlivesCtrlC(t *testing.T) {
	w := newWorld(t)
	node, image := w.node("a"), w.registry.Push("till:1", layer)
	node.RegistryLink.Limit(128 * harness.KiB)
	pull := w.dray("pull", image.Ref, "--nodes", node.Name, "--name", "slow").OnTerminal(w)
	pull.AwaitText("iB/s, ")
	pull.Interrupt()
	if code := pull.Wait(); code == 0 {
		t.Error("an interrupted wait passes for success")
	}
	w.contains(pull.Screen(), "░", "of 16.0 MiB", " left", "dray status --watch imagedelivery/slow -n "+w.id, "dray cancel imagedelivery/slow")

	node.RegistryLink.Limit(0)
	for noColour, coloured := range map[string]bool{"NO_COLOR=": true, "NO_COLOR=1": false} {
		command := w.dray("status", "--watch", "imagedelivery/slow")
		command.Env = append(command.Env, noColour)
		watch := command.OnTerminal(w)
		if code := watch.Wait(); code != 0 || strings.Contains(watch.Screen(), "\x1b[32m") != coloured {
			t.Errorf("with %s the watch exits with %d: %q", noColour, code, watch.Screen())
		}
	}
	w.sent(image, 1)
}

func TestDraySteersEveryKindOfJob(t *testing.T) {
	w := newWorld(t)
	node := w.node("a")
	for kind, submit := range map[string]func(harness.Image) job{
		"imagedelivery": func(i harness.Image) job {
			return w.deliver("direct", "images: [%q], nodeNames: [%s]", i.Ref, node.Name)
		},
		"imageprepulljob": func(i harness.Image) job { return w.send("edge", i, node) },
		"imagepulljob": func(i harness.Image) job {
			return w.pull("one", "image: %q, selector: {names: [%s]}", i.Ref, node.Name)
		},
		"imagelistpulljob": func(i harness.Image) job {
			w.Apply("apiVersion: apps.kruise.io/v1alpha1\nkind: ImageListPullJob\nmetadata: {name: list, namespace: %s}\nspec: {images: [%q, %q], selector: {names: [%s]}}",
				w.id, i.Ref, w.registry.Push("second:1", small).Ref, node.Name).Run(w)
			return job{w, "imagelistpulljob", "list"}
		},
		"podtemplate": func(i harness.Image) job {
			w.Apply("apiVersion: v1\nkind: PodTemplate\nmetadata: {name: workload, namespace: %s, labels: {drayage.dev/prepull: 'true'}}\n"+
				"template: {spec: {nodeName: %s, containers: [{name: a, image: %q}]}}", w.id, node.Name, i.Ref).Run(w)
			return job{w, "podtemplate", "workload"}
		},
	} {
		image := w.registry.Push(kind+":1", large)
		gate := w.registry.Hold(image)
		j := submit(image)
		w.half(node, image, gate)
		do := func(verb, said string) { w.contains(w.dray(verb, j.name).Run(w), kind+"/"+j.name+" "+said) }

		do("pause", "paused")
		gate.AwaitHeld(0)
		j.awaitReason("Paused")
		w.contains(squeezed(w.dray("list").Run(w)), j.name+" "+kind+" Paused 0/1")
		do("resume", "resumed")
		gate.AwaitHeld(1)
		do("retry", "is unchanged")
		do("pause", "paused")
		gate.AwaitHeld(0)
		do("retry", "retried")
		gate.AwaitHeld(1)
		do("cancel", "cancelled")
		gate.AwaitHeld(0)
		w.refused(w.dray("status", j.name, "--watch"), "Cancelled")
		gate.Open()
		do("retry", "retried")
		w.dray("status", j.name, "--watch").Run(w)
		w.has(node, image)
		w.sent(image, 1.05)
	}

	w.Apply("apiVersion: drayage.dev/v1alpha1\nkind: ImageDelivery\nspec: {images: [till], nodeNames: [absent]}\nmetadata: {name: theirs, namespace: %s, "+
		"ownerReferences: [{apiVersion: example.com/v1, kind: Release, name: north, uid: a1, controller: true}]}", w.id).Run(w)
	w.contains(squeezed(w.dray("list").Run(w)), "theirs imagedelivery")
	w.refused(w.dray("pause", "this", "that"), "\ndray: there is no job \"that\"")

	var listed struct{ Jobs []view }
	w.must(yaml.Unmarshal([]byte(w.dray("list", "-A", "-o", "yaml").Run(w)), &listed))
	if all := fmt.Sprint(listed); strings.Count(all, "{ImageListPullJob list ") == 0 || strings.Contains(all, "{ImagePullJob list-") {
		t.Errorf("the list is %s", all)
	}
	// Completion gives up on a busy API server, so that no shell hangs.
	harness.Await(w, "the jobs' names to be completed", func() error {
		offered := w.Dray("__complete", "pause", "-n", w.id, "").Run(w)
		return harness.Unless(strings.Contains(offered, "workload\tPodTemplate") && strings.Contains(offered, w.name("one")), "it offers %q", offered)
	})
	if table := w.Dray("nodes", "-l", "test="+w.id).Run(w); strings.Count(table, "\n") != 2 {
		t.Errorf("the selected nodes are\n%s", table)
	}

	plugins := harness.TempDir(w)
	w.must(os.Symlink(harness.Binary("dray"), filepath.Join(plugins, "kubectl-dray")))
	help := w.Kubectl("dray", "pull", "--help")
	help.Env = append(help.Env, "PATH="+plugins+":"+os.Getenv("PATH"))
	w.contains(help.Run(w), "kubectl dray pull", "Examples:")
}

func TestDrayTrustsNeitherAnOldVerdictNorAnOldCloudcore(t *testing.T) {
	w := newOwnWorld(t)
	node := w.node("a")
	j := w.send("j", w.registry.Push("till:1", small), node)
	w.dray("status", j.name, "--watch").Run(w)
	list := func(names string) {
		w.Apply("apiVersion: apps.kruise.io/v1alpha1\nkind: ImageListPullJob\nmetadata: {name: list, namespace: %s}\nspec: {images: [%s/till:1], selector: {names: [%s]}}",
			w.id, harness.RegistryName, names).Run(w)
	}
	list(node.Name)
	w.dray("status", "list", "--watch").Run(w)
	mended := w.pull("mended", "image: 'till@sha256:abc', selector: {names: [%s]}", node.Name)
	w.refused(w.dray("status", mended.name, "--watch"), "InvalidSpec")

	w.cloud.Kill()
	w.send("j", w.registry.Push("till:2", small), node)
	list(node.Name + ", absent")
	w.pull("mended", "image: %s/till:1, selector: {names: [%s]}", harness.RegistryName, node.Name)
	for _, name := range []string{j.name, "list", mended.name} {
		w.refused(w.dray("status", name, "--watch", "--timeout", "1s"), "has not settled")
	}

	w.cloud.Start()
	w.dray("status", j.name, "--watch").Run(w)
	w.dray("status", mended.name, "--watch").Run(w)
	w.refused(w.dray("status", "list", "--watch"), "NodeNotFound")
	if len(node.Runtime.Images()) != 2 {
		t.Errorf("the node holds %v", node.Runtime.Images())
	}
}

func TestDrayReadyAsksTheRuntimesAndPullsNothing(t *testing.T) {
	w := newWorld(t)
	a, b := w.node("a"), w.node("b")
	till, stock := w.registry.Push("till:1", small), w.registry.Push("stock:1", small)
	ready := func(args ...string) harness.Output {
		return w.dray(append([]string{"ready", "-l", "test=" + w.id}, args...)...).Try(w)
	}
	w.dray("pull", till.Ref, "-l", "test="+w.id).Run(w)
	if out := ready(till.Ref); out.ExitCode != 0 || !strings.Contains(out.Stdout, "2 of 2 nodes ready") {
		t.Fatalf("with the image everywhere: %+v", out)
	}

	a.Runtime.Remove(till)
	w.must(a.Runtime.Pull(stock))
	b.Unplug()
	requests := len(w.registry.Requests("/"))
	out := ready(till.Ref, stock.Ref)
	w.contains(squeezed(out.Stdout), "0 of 2 nodes", a.Name+" "+till.Ref+" ImageMissing", b.Name+" "+till.Ref+" NodeOffline for ", "had it ", "s unknown")
	if out.ExitCode != 1 || strings.Contains(squeezed(out.Stdout), a.Name+" "+stock.Ref) || len(w.registry.Requests("/")) != requests {
		t.Errorf("it gives %+v, and asked the registry %d times", out, len(w.registry.Requests("/"))-requests)
	}
	w.refused(w.dray("ready", till.Ref, "-l", "no=such"), "NoMatchingNodes")

	t.Log("a node that does not answer is not ready, nor is one that is too old for the hub")
	silent, old := w.cloud.JoinedCaller(w, w.name("silent"), nil), w.cloud.JoinedCaller(w, w.name("old"), nil)
	old.Protocol = messages.OldestNode - 1
	silent.Connect()
	old.Connect()
	out = w.dray("ready", till.Ref, "--nodes", silent.Name+","+old.Name, "--timeout", "5s", "-o", "json").Try(w)
	w.contains(out.Stdout, `"ready": false`, "NoAnswer", "EdgecoreTooOld")
	w.contains(squeezed(w.dray("nodes").Run(w)), old.Name+" Connected,EdgecoreTooOld")
	var left api.ImageDeliveryList
	w.must(w.Client.List(t.Context(), &left, client.InNamespace(w.id)))
	if len(left.Items) != 1 {
		t.Errorf("%d deliveries are left", len(left.Items))
	}
}

func TestDrayLintAgreesWithTheAPIServer(t *testing.T) {
	w := newWorld(t)
	for _, fields := range []string{
		"nodeSelector: {}, images: [till]", "nodeSelector: {}, images: [Till]", "images: [till]", "nodes: [a], images: [till]",
		"nodeNames: [a], images: [till], keep: true, activeDeadlineSeconds: 5", "nodeNames: [a], images: [till], keep: true, checkOnly: true",
		"nodeNames: [a], images: [till], keep: true, reclaim: true, offlineTimeout: 72h", "nodeNames: [a], images: [till], offlineTimeout: 3d",
		"nodeNames: [a], images: [till], failureTolerance: '5%'", "nodeNames: [a], images: [till], retries: -1", "nodeNames: [1], images: [till]",
		"nodeNames: [a], images: [till], keep: true, estimate: true", "nodeNames: [a], images: [till], checkOnly: true, estimate: true",
		"nodeNames: [a], images: [till], keepPrevious: 1", "nodeNames: [a], images: [till], prune: true", "nodeNames: [a], images: [till], minReady: most",
		"nodeNames: [a], images: [till], series: till, keepPrevious: 0, minReady: 99.5%, canary: {matchLabels: {ring: first}}", "nodeNames: [a], images: [till], minReady: 3",
	} {
		apply, lint := w.Apply(deliveryManifest, "a", w.id, fields), w.Dray("lint", "-f", "-")
		apply.Args, lint.Stdin, lint.Env = append(apply.Args, "--dry-run=server"), apply.Stdin, []string{"KUBECONFIG=" + os.DevNull}
		if server, ours := apply.Try(w), lint.Try(w); server.ExitCode != ours.ExitCode {
			t.Errorf("for %s the API server says %+v, and lint %+v", fields, server, ours)
		}
	}
}
