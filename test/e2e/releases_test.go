package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/test/internal/harness"
)

// awaitGone waits for the image's digest and ID too, which containerd lists for a moment after its last tag has gone.
func (w *world) awaitGone(node *harness.Node, image harness.Image) {
	w.Helper()
	harness.Await(w, image.Ref+" to leave "+node.Name, func() error {
		for _, held := range node.Runtime.Images() {
			if tags := held.GetRepoTags(); held.GetId() == image.ID && (len(tags) == 0 || slices.Contains(slices.Concat(tags, held.GetRepoDigests()), image.Ref)) {
				return fmt.Errorf("%v is left", held)
			}
		}
		return nil
	})
}

// awaitOutput runs a command until it prints these words, with any space between them.
func (w *world) awaitOutput(c harness.Command, want ...string) {
	w.Helper()
	harness.Await(w, fmt.Sprint(c.Args), func() error {
		out := squeezed(c.Run(w))
		return harness.Unless(!slices.ContainsFunc(want, func(part string) bool { return !strings.Contains(out, part) }), "want %q in %s", want, out)
	})
}

func TestNodeThatReturnsTakesOnlyTheLatestRelease(t *testing.T) {
	w := newWorld(t)
	shop, ship := w.node("shop"), w.node("ship")
	ship.Unplug()
	ship.AwaitConnected(false)
	var releases []harness.Image
	for _, version := range []string{"1", "2", "3"} {
		releases = append(releases, w.registry.Push("till:"+version, small))
		out := w.dray("pull", releases[len(releases)-1].Ref, "-l", "test="+w.id, "--series", "till", "--name", "v"+version, "--min-ready", "50%", "--timeout", "720h").Run(w)
		w.contains(out, "the job goes on", "NodeOffline: "+ship.Name)
	}
	w.Kubectl("wait", "-n", w.id, "imagedelivery/v3", "--for=condition=MinReady").Run(w)
	w.contains(w.Kubectl("get", "-n", w.id, "imagedelivery/v3", "-o", "jsonpath={.spec.offlineTimeout}").Run(w), "720h")
	w.contains(w.dray("status", "--watch", "v1").Run(w), "Succeeded (Superseded", "1 skipped it")
	w.dray("status", "--watch", "v2").Run(w)

	check := []string{"ready", releases[2].Ref, "-l", "test=" + w.id}
	w.contains(w.dray(append(check, "--min-ready", "1")...).Run(w), "1 of 2 nodes ready", ship.Name)
	w.refused(w.dray(append(check, "--min-ready", "51%")...), "--min-ready 51% asks for 2")

	ship.Plug()
	w.dray("status", "--watch", "v3").Run(w)
	w.holds(ship, releases[2])
	w.holds(shop, releases...)
}

// completes delivers a release to a node and deletes its delivery, so that only the node's own rules keep its images.
func (w *world) completes(node *harness.Node, fields string, images ...harness.Image) {
	w.Helper()
	var names []string
	for _, image := range images {
		names = append(names, image.Ref)
	}
	j := w.deliver("j", "%s, nodeNames: [%s], images: [%s]", fields, node.Name, strings.Join(names, ", "))
	w.dray("status", "--watch", j.name).Run(w)
	j.delete()
}

func (w *world) losesDatabase(node *harness.Node) {
	w.Helper()
	node.Kill()
	files, err := filepath.Glob(filepath.Join(node.Root, "edgecore.db*"))
	w.must(err)
	for _, file := range files {
		w.must(os.WriteFile(file, []byte(strings.Repeat("damaged ", 1000)), 0o600))
	}
	node.Start()
}

func TestTransferOfAReleaseRemovesOnlyThoseThatNothingWants(t *testing.T) {
	w := newWorld(t)
	node := w.node("a")
	push := func(name string) harness.Image { return w.registry.Push(name, small) }
	db, running, cron, old, previous, latest := push("db:1"), push("till:1"), push("cron:1"), push("till:2"), push("till:3"), push("till:4")
	const till = "series: till, keepPrevious: 1"
	w.must(node.Runtime.Pull(db))
	w.completes(node, till, db, running, cron)
	node.Runtime.CreateContainer(db)
	stop := node.Runtime.CreateContainer(running)
	w.completes(node, till, db, old)
	w.completes(node, till, db, previous)

	gate := w.registry.Hold(latest)
	j := w.deliver("latest", "%s, nodeNames: [%s], images: [%s, %s]", till, node.Name, db.Ref, latest.Ref)
	gate.AwaitHeld(1)
	w.awaitOutput(w.dray("images", old.Ref, "--nodes", node.Name), old.Ref, " release ")
	stop()
	w.losesDatabase(node)
	gate.Open()
	w.awaitGone(node, old)
	w.holds(node, db, running, cron, previous, latest)

	w.dray("status", "--watch", j.name).Run(w)
	j.delete()
	w.completes(node, "series: till, retire: true", latest)
	for _, image := range []harness.Image{running, cron, previous, latest} {
		w.awaitGone(node, image)
	}
	w.holds(node, db)
}

func TestTransferOfAReleaseLeavesWhatOtherToolsUseAndPin(t *testing.T) {
	w := newWorld(t)
	node := w.node("a")
	push := func(name string) harness.Image { return w.registry.Push(name, small) }
	moved, pinned, shared, imported := push("till:stable"), push("pinned:1"), push("shared:1"), push("imported:1")
	stick := filepath.Join(harness.TempDir(w), "stick")
	w.registry.Bundle(imported.Ref, "--to", stick).Run(w)
	edgecore("import", stick, "--root", node.Root, "--disk-max-used-percent", "100").Run(w)
	const till, pos = "series: till, keepPrevious: 0, imagePullPolicy: Always", "series: pos, keepPrevious: 0"
	w.completes(node, till, moved)
	stop := node.Runtime.CreateContainer(moved)
	w.completes(node, pos, shared, pinned, imported)
	node.Runtime.Pin(pinned)

	next := w.registry.PushImage("till:stable", harness.Build(w, harness.Layer(w, "next", small)))
	last := push("pos:2")
	w.completes(node, till, next, shared)
	w.completes(node, pos, last)
	w.awaitGone(node, imported)
	w.has(node, shared)
	w.completes(node, till, next)
	w.awaitGone(node, shared)
	hasMoved := func() bool {
		return slices.ContainsFunc(node.Runtime.Images(), func(image *runtimeapi.Image) bool { return image.GetId() == moved.ID })
	}
	if !hasMoved() {
		t.Fatal("the image of a container has gone with its tag")
	}
	stop()
	node.Runtime.CreateContainer(next)
	w.completes(node, till, next)
	harness.Await(w, "the tag's old image to go", func() error { return harness.Unless(!hasMoved(), "it is there") })
	w.holds(node, pinned, next, last)
}

func TestRollbackKeepsItsImageWhileItAwaitsTheCanaryAndDropsTheBadRelease(t *testing.T) {
	w := newWorld(t)
	canary, node := w.node("a", "ring=first"), w.node("b")
	good, bad, next := w.registry.Push("till:1", small), w.registry.Push("till:2", small), w.registry.Push("till:3", small)
	const till = "series: till, keepPrevious: 1"
	w.completes(node, till, good)
	withdrawn := w.deliver("bad", "%s, nodeNames: [%s], images: [%s]", till, node.Name, bad.Ref)
	w.dray("status", "--watch", withdrawn.name).Run(w)
	var d api.ImageDelivery
	w.must(withdrawn.read(&d))

	gate := w.registry.Hold(good)
	j := w.toAll("rollback", good, fmt.Sprintf("%s, canary: {matchLabels: {ring: first}}, rollback: {from: %q}", till, jobs.ReleaseKey(&d)))
	gate.AwaitHeld(1)
	w.awaitOutput(w.dray("images", good.Ref, "--nodes", node.Name), good.Ref, " delivery ")
	gate.Open()
	j.reaches(good, canary, node)
	w.awaitGone(node, bad)
	w.completes(node, till, next)
	w.holds(node, good, next)
}

func TestOlderKeptReleaseNeverBecomesTheLatest(t *testing.T) {
	w := newWorld(t)
	node := w.node("a")
	older, marker, newer := w.registry.Push("till:1", small), w.registry.Push("marker:1", small), w.registry.Push("till:2", small)
	const spec = "series: till, keepPrevious: 0, keep: true, retries: %d, nodeNames: [%s], images: [%s]"
	kept := w.deliver("a", spec, 1, node.Name, older.Ref)
	kept.awaitReady("1 True")
	w.completes(node, "series: till, keepPrevious: 0", newer)
	w.deliver("a", spec, 2, node.Name, older.Ref)
	w.losesDatabase(node)
	w.awaitLog(node.Process, "image is on the node", 1)

	// Once a later image has gone, the node has had its chance to remove the newer release.
	w.completes(node, "series: other, keepPrevious: 0", marker)
	w.completes(node, "series: other, retire: true", marker)
	w.awaitGone(node, marker)
	w.holds(node, older, newer)
	kept.delete()
	w.awaitGone(node, older)
	w.holds(node, newer)
}

func TestReclaimWaitsUntilTheNewReleaseIsWhole(t *testing.T) {
	w := newWorld(t)
	node := w.node("a")
	node.Restart("--reclaim-after", "100ms")
	old, next, other := w.registry.Push("till:1", small), w.registry.Push("pos:2", small), w.registry.Push("other:1", small)
	const spec = "keep: true, reclaim: true, nodeNames: [%s], images: [%q]"
	w.deliver("j", spec, node.Name, old.Ref).awaitReady("1 True")
	bystander := w.deliver("other", spec, node.Name, other.Ref)
	bystander.awaitReady("1 True")

	closed, _ := w.window(4 * time.Hour)
	w.policy("night", "", "%s", closed)
	w.awaitPolicies(1, node)
	w.deliver("j", spec, node.Name, next.Ref).awaitReason("OutsideWindow")
	// An image that was released later has gone, so the old one's time has passed too.
	bystander.delete()
	w.awaitGone(node, other)
	w.holds(node, old)

	w.policy("night", "", "")
	w.awaitGone(node, old)
	w.holds(node, next)
}

func TestOthersSpendNothingUntilTheCanariesHaveSucceeded(t *testing.T) {
	w := newWorld(t)
	canary, other, image := w.node("a", "ring=first"), w.node("b"), w.registry.Push("till:1", small)
	pull := []string{"pull", image.Ref, "-l", "test=" + w.id, "--node-timeout", "3s", "--canary"}
	w.refused(w.dray(append(pull, "ring=typo")...), "NoMatchingNodes")

	gate := w.registry.Hold(image)
	failed := w.dray(append(pull, "ring=first", "--name", "j")...).Try(w)
	w.contains(failed.Stdout, "Timeout on 1 node: "+canary.Name, "CanaryFailed on 1 node: "+other.Name)
	if failed.ExitCode != 1 || other.RegistryLink.Connections() != 0 || strings.Count(failed.Stdout, "mend that") != 1 {
		t.Fatalf("the other node has made %d connections, and dray gives %+v", other.RegistryLink.Connections(), failed)
	}
	gate.Open()
	w.dray("retry", "j").Run(w)
	w.dray("status", "--watch", "j").Run(w)
	w.holds(other, image)
}

func TestDrayReadyFailsANodeWithOtherContentUnderTheTag(t *testing.T) {
	w := newWorld(t)
	stale, fresh, tag := w.node("a"), w.node("b"), w.id+":1"
	before := w.registry.PushImage(tag, harness.Build(w, harness.Layer(w, "before", small)))
	w.must(stale.Runtime.Pull(before))
	after := w.registry.PushImage(tag, harness.Build(w, harness.Layer(w, "after", small)))
	w.must(fresh.Runtime.Pull(after))
	ready := w.dray("ready", after.Ref, "-l", "test="+w.id)
	w.refused(ready, "2 of 2 nodes not ready")
	w.contains(ready.Try(w).Stdout, "differs from node to node", before.Digest+" on 1 node: "+stale.Name, after.Digest+" on 1 node: "+fresh.Name)

	w.dray("pull", after.Ref, "--nodes", fresh.Name).Run(w)
	w.refused(ready, "1 of 2 nodes not ready")
	w.contains(squeezed(ready.Try(w).Stdout), stale.Name+" "+after.Ref+" OtherDigest")
	t.Log("with no depot, that digest is only another node's word")
	w.dray("ready", after.Ref, "--nodes", stale.Name).Run(w)
	w.dray("pull", after.Ref, "--nodes", stale.Name).Run(w)
	ready.Run(w)
}
