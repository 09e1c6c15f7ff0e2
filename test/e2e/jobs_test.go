package e2e

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	kruise "drayage.dev/drayage/pkg/apis/kruise/v1alpha1"
	kubeedge "drayage.dev/drayage/pkg/apis/kubeedge/v1alpha1"
	"drayage.dev/drayage/test/internal/harness"
)

func TestJobsReachTheSelectedNodesAndNoOthers(t *testing.T) {
	w := newWorld(t)
	a, b, c := w.node("a", "region=north"), w.node("b", "region=north"), w.node("c")
	till, stock := w.registry.Push("till:1", small, small), w.registry.Push("stock:1", small)
	signs, menu, maps := w.registry.Push("signs:1", small), w.registry.Push("menu:1", small), w.registry.Push("maps:1", small)
	// c is in the south only by the label of the Node of its name.
	w.Apply("apiVersion: v1\nkind: Node\nmetadata: {name: %s, labels: {region: south}}", c.Name).Run(w)

	byLabel := w.prePull("label", "images: [%q, %q], labelSelector: {matchLabels: {test: %s, region: north}}", till.Ref, stock.Ref, w.id)
	byName := w.send("name", signs, b)
	kruiseByLabel := w.pull("klabel", "image: %q, selector: {matchLabels: {test: %s, region: south}}", menu.Ref, w.id)
	kruiseByName := w.pull("kname", "image: %q, parallelism: 2, selector: {names: [%s, %s]}", maps.Ref, a.Name, c.Name)

	images := []kubeedge.ImageStatus{{Image: till.Ref, State: "successful"}, {Image: stock.Ref, State: "successful"}}
	want := []kubeedge.ImagePrePullStatus{
		{NodeName: a.Name, State: "successful", ImageStatus: images}, {NodeName: b.Name, State: "successful", ImageStatus: images},
	}
	have := byLabel.awaitState(kubeedge.StateSuccessful).Status
	for i := range have {
		have[i].NodeStatus = nil // The later shapes have a test of their own.
	}
	if !reflect.DeepEqual(have, want) {
		t.Errorf("status is %+v, want %+v", have, want)
	}
	byName.succeeds()
	kruiseByLabel.completes(1, 0)
	kruiseByName.completes(2, 0)
	w.holds(a, till, stock, maps)
	w.holds(b, till, stock, signs)
	w.holds(c, menu, maps)

	for _, j := range []job{byLabel, kruiseByName} {
		j.awaitEvent(corev1.EventTypeNormal, "Started")
		j.awaitEvent(corev1.EventTypeNormal, "Succeeded")
	}
	table := strings.Join(strings.Fields(w.Kubectl("get", "-n", w.id, "imagepulljob", kruiseByName.name).Run(w)), " ")
	w.contains(table, "NAME TOTAL ACTIVE SUCCEED FAILED AGE MESSAGE", kruiseByName.name+" 2 0 2 0 ", "job has completed")
	if v := byLabel.view(); v.Phase != api.PhaseSucceeded || v.Succeeded != 2 || v.Nodes[1].Images[0].Digest != till.Digest {
		t.Errorf("dray status gives %+v, want the digest %s", v, till.Digest)
	}
}

func TestImageDeliveryBecomesReady(t *testing.T) {
	w := newWorld(t)
	node, image := w.node("a"), w.registry.Push("till:1", small)
	byDigest := image
	byDigest.Ref = harness.RegistryName + "/till@" + image.Digest
	j := w.deliver("own", "images: [%q], nodeSelector: {matchLabels: {test: %s}}", byDigest.Ref, w.id)
	w.Kubectl("wait", "-n", w.id, "--for=condition=Ready", "--timeout=100s", "imagedelivery", j.name).Run(w)
	w.holds(node, byDigest)
}

func TestUnknownNodeFailsAndTheOthersRun(t *testing.T) {
	w := newWorld(t)
	node, image := w.node("a"), w.registry.Push("till:1", small)
	status := w.prePull("j", "images: [%q], nodeNames: [ghost, %s]", image.Ref, node.Name).fails("NodeNotFound")
	if ghost := status.Status[0]; ghost.NodeName != "ghost" || ghost.State != "failed" || status.Status[1].State != "successful" {
		t.Errorf("status is %+v", status)
	}
	w.holds(node, image)

	s := w.pull("k", "image: %q, selector: {names: [ghost, %s]}", image.Ref, node.Name).completes(1, 1)
	if !slices.Equal(s.FailedNodes, []string{"ghost"}) || s.Failures[0].Reason != "NodeNotFound" {
		t.Errorf("status is %+v", s)
	}
}

func TestSelectorThatMatchesNothing(t *testing.T) {
	w := newWorld(t)
	w.prePull("j", "images: [till], labelSelector: {matchLabels: {test: %s}}", w.id).fails("NoMatchingNodes")

	k := w.pull("k", "image: till, selector: {matchLabels: {test: %s}}", w.id)
	w.contains(k.completes(0, 0).Message, "job has completed")
	k.awaitEvent(corev1.EventTypeWarning, "NoMatchingNodes")
}

func TestRecreatedOrEditedJobRunsAgain(t *testing.T) {
	w := newWorld(t)
	node, first, second := w.node("a"), w.registry.Push("till:1", small), w.registry.Push("till:2", small)
	j := w.send("j", first, node)
	j.succeeds()

	node.Runtime.Remove(first)
	j.delete()
	w.send("j", first, node).succeeds()
	w.holds(node, first)

	w.send("j", second, node)
	j.awaitView(func(v view) bool { return v.Phase == api.PhaseSucceeded && v.Nodes[0].Images[0].Image == second.Ref })
	w.holds(node, first, second)

	t.Log("an edit that is taken back while the node is away brings no old result back")
	node.Unplug()
	node.Runtime.Remove(second)
	for _, image := range []harness.Image{first, second} {
		w.send("j", image, node)
		j.awaitView(func(v view) bool { return v.Reason == "NodeOffline" && v.Images[0] == image.Ref })
	}
	node.Plug()
	j.awaitView(func(v view) bool { return v.Phase == api.PhaseSucceeded })
	w.holds(node, first, second)
}

func TestFinishedJobWithoutItsDeliveryRunsOnlyWhenEdited(t *testing.T) {
	w := newWorld(t)
	node, first, second := w.node("a"), w.registry.Push("till:1", small), w.registry.Push("till:2", small)
	const spec = "image: %q, selector: {names: [%s]}"
	j := w.pull("j", spec, first.Ref, node.Name)
	j.completes(1, 0)
	node.Runtime.Remove(first)
	w.Kubectl("delete", "-n", w.id, "imagedeliveries", "--all").Run(w)
	w.awaitNothingLeft()
	w.pull("j", spec, second.Ref, node.Name)
	w.awaitImage(node, second)
	w.holds(node, second)
}

func TestTimeInTheQueueIsNotCounted(t *testing.T) {
	w := newWorld(t)
	a, b, image := w.node("a"), w.node("b"), w.registry.Push("till:1", large)
	// a keeps the only slot for its whole timeout, which is b's too.
	a.RegistryLink.Limit(32 * harness.KiB)
	j := w.prePull("j", "images: [%q], nodeNames: [%s, %s], timeoutSecondsOnEachNode: 10", image.Ref, a.Name, b.Name)
	j.awaitNode(a, "prepulling", "")
	j.awaitNode(b, "", "Queued")
	if b.RegistryLink.Up() != 0 {
		t.Errorf("b asked the registry while it was queued")
	}
	j.fails("Timeout")
	j.awaitNode(b, "successful", "")
	w.holds(a)
	w.holds(b, image)
}

func TestDeadlineFailsUnfinishedNodesAndTTLDeletesTheJob(t *testing.T) {
	w := newWorld(t)
	node, image := w.node("a"), w.registry.Push("till:1", small)
	node.Unplug()
	j := w.pull("j", "image: %q, selector: {names: [%s]}, pullPolicy: {timeoutSeconds: 2}, completionPolicy: {activeDeadlineSeconds: 2}", image.Ref, node.Name)
	if s := j.completes(0, 1); s.Message != "job exceeds activeDeadlineSeconds" || s.FailedNodes[0] != node.Name {
		t.Errorf("status is %+v", s)
	}

	w.Kubectl("patch", "-n", w.id, j.kind, j.name, "--type=merge", "-p", `{"spec":{"completionPolicy":{"ttlSecondsAfterFinished":1}}}`).Run(w)
	harness.Await(w, "the job to be deleted", func() error {
		err := j.read(&kruise.ImagePullJob{})
		return harness.Unless(apierrors.IsNotFound(err), "reading it gives %v", err)
	})
	w.awaitNothingLeft()
}

func TestDeletingAJobStopsItsPull(t *testing.T) {
	w := newWorld(t)
	node, image := w.node("a"), w.registry.Push("till:1", large)
	gate := w.registry.Hold(image)
	for i, away := range []bool{false, true} {
		j := w.pull("j", "image: %q, selector: {names: [%s]}", image.Ref, node.Name)
		gate.AwaitHeld(1)
		if away {
			node.HubLink.Cut()
			node.AwaitConnected(false)
		}
		j.delete()
		w.awaitNothingLeft()
		node.HubLink.Restore()
		w.awaitLog(node.Process, "task withdrawn", i+1)
		gate.AwaitHeld(0)
	}

	gate.Open()
	other := w.registry.Push("other:1", small)
	w.send("other", other, node).succeeds()
	w.holds(node, other)
}

// awaitNothingLeft waits for cloudcore to collect the namespace's deliveries
// and slices, as no garbage collector runs here.
func (w *world) awaitNothingLeft() {
	w.Helper()
	harness.Await(w, "deliveries and slices to go", func() error {
		var deliveries api.ImageDeliveryList
		var parts api.ImageDeliverySliceList
		w.must(w.Client.List(w.Context(), &deliveries, client.InNamespace(w.id)))
		w.must(w.Client.List(w.Context(), &parts, client.InNamespace(w.id)))
		return harness.Unless(len(deliveries.Items)+len(parts.Items) == 0, "%d and %d are left", len(deliveries.Items), len(parts.Items))
	})
}
