package e2e

import (
	"os"
	"slices"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	kruise "drayage.dev/drayage/pkg/apis/kruise/v1alpha1"
	"drayage.dev/drayage/test/internal/harness"
)

func (j job) awaitReady(want string) {
	j.Helper()
	j.awaitFields(j.kind, j.name, `{.status.phase} {.status.desired} {.status.conditions[?(@.type=="Ready")].status}`, "Running "+want)
}

func (w *world) awaitPinned(node *harness.Node, want bool) {
	w.Helper()
	harness.Await(w, "the pins on "+node.Name, func() error {
		images := node.Runtime.Images()
		return harness.Unless(slices.ContainsFunc(images, (*runtimeapi.Image).GetPinned) == want, "want %t, have %v", want, images)
	})
}

func TestKeptImageIsRepairedWithNoHub(t *testing.T) {
	w := newWorld(t)
	node, image := w.node("a"), w.registry.Push("till:1", large)
	w.registry.RequireLogin(user, password)
	w.login("login", harness.RegistryName, password)
	j := w.deliver("j", "keep: true, images: [%q], nodeNames: [%s], pullSecrets: [{name: login}]", image.Ref, node.Name)
	j.awaitReady("1 True")

	node.HubLink.Cut()
	node.Kill()
	node.Start()
	gate := w.registry.Hold(image)
	node.Runtime.Remove(image)
	node.Runtime.Collect()
	gate.AwaitHeld(1)

	t.Log("the hub learns of the repair while it lasts")
	node.HubLink.Restore()
	j.awaitReady("1 False")
	gate.Open()
	j.awaitReady("1 True")
	w.holds(node, image)
}

func TestTransferThatIsKeptFollowsItsNodesAndPins(t *testing.T) {
	w := newWorld(t)
	canPin := os.Getenv("DRAYAGE_CONTAINERD") != "containerd-1.6"
	first, image := w.node("a"), w.registry.Push("till:1", small)
	j := w.deliver("j", "keep: true, images: [%q], nodeSelector: {matchLabels: {test: %s}}", image.Ref, w.id)
	j.awaitReady("1 True")
	w.awaitPinned(first, canPin)
	w.awaitFields(j.kind, j.name, `{.status.conditions[?(@.type=="Pinned")].reason}`, map[bool]string{true: "Pinned", false: "RuntimeCannotPin"}[canPin])

	late := w.node("b")
	j.awaitReady("2 True")
	w.holds(late, image)

	t.Log("a node that no longer matches is released, unless another job keeps the image there")
	never := w.pull("never", "image: %q, selector: {names: [%s]}, completionPolicy: {type: Never}", image.Ref, late.Name)
	if s := never.awaitPull(func(s kruise.ImagePullJobStatus) bool { return s.Succeeded == 1 }); s.CompletionTime != nil {
		t.Errorf("a job of type Never has %+v", s)
	}
	w.Kubectl("label", "edgenode", late.Name, first.Name, "test-").Run(w)
	w.awaitLog(late.Process, "task withdrawn", 1)
	w.awaitPinned(first, false)
	j.awaitReady("0 False")
	w.awaitPinned(late, canPin)
	never.delete()
	w.awaitPinned(late, false)
	w.holds(first, image)
	w.holds(late, image)
}
