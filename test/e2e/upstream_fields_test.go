package e2e

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/test/internal/harness"
)

// awaitFields waits until kubectl's jsonpath gives these words for an object.
func (w *world) awaitFields(resource, name, jsonpath, want string) {
	w.Helper()
	harness.Await(w, resource+" "+name, func() error {
		have := strings.Join(strings.Fields(w.Kubectl("get", "-n", w.id, resource, name, "-o", "jsonpath="+jsonpath).Run(w)), " ")
		return harness.Unless(have == want, "have %q, want %q", have, want)
	})
}

const (
	alpha1 = "imageprepulljobs.v1alpha1.operations.kubeedge.io"
	alpha2 = "imageprepulljobs.v1alpha2.operations.kubeedge.io"

	alpha1Fields = "{.status.event} {.status.action} {range .status.status[*].nodeStatus}{.nodeName} {.state} {.event} {.action} {end}"
	alpha2Fields = "{.status.phase} {range .status.nodeStatus[*]}{.nodeName} {.phase} {.actionFlow[*].action} {.actionFlow[*].status} {.imageStatus[*].status} {end}"
)

// bothVersions applies a job as each version, and reads each job as both. One
// of its two nodes fails, which it tolerates.
func (w *world) bothVersions(node *harness.Node, image harness.Image) {
	w.Helper()
	for _, version := range []string{"v1alpha1", "v1alpha2"} {
		name := w.name(version)
		w.Apply(strings.Replace(prePullManifest, "v1alpha1", version, 1), name,
			"images: ['"+image.Ref+"'], nodeNames: ["+node.Name+", ghost], failureTolerate: '0.5', timeoutSeconds: 180, checkItems: [disk]").Run(w)
		w.awaitFields(alpha2, name, alpha2Fields, "Completed "+node.Name+" Successful Check Pull True True True ghost Failure")
		w.awaitFields(alpha1, name, alpha1Fields, "Pull Success "+node.Name+" Successful Pull Success ghost Failed Init Failure")
	}
	w.has(node, image)
}

func TestBothVersionsOfImagePrePullJob(t *testing.T) {
	w := newWorld(t)
	node, image := w.node("a"), w.registry.Push("till:1", small)
	w.bothVersions(node, image)

	slow := w.registry.Push("slow:1", large)
	w.registry.Hold(slow)
	j := w.prePull("slow", "images: [%q], nodeNames: [%s], timeoutSeconds: 1", slow.Ref, node.Name)
	j.fails("Timeout")
	w.awaitFields(alpha1, j.name, alpha1Fields, "TimeOut Failure "+node.Name+" Failed TimeOut Failure")
	w.awaitFields(alpha2, j.name, alpha2Fields, "Failure "+node.Name+" Failure Check Pull True False False")
}

func TestPodSelectorPauseAndSandboxConfig(t *testing.T) {
	w := newWorld(t)
	running, runtime := w.otherNode("a")
	later, ended, image := w.node("b"), w.node("c"), w.registry.Push("till:1", small)
	w.Kubectl("create", "serviceaccount", "-n", w.id, "default").Run(w)
	pod := func(name, node string, phase corev1.PodPhase) {
		p := &corev1.Pod{Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "c", Image: "c"}}}}
		p.Namespace, p.Name, p.Labels = w.id, name, map[string]string{"app": "till"}
		w.must(w.Client.Create(t.Context(), p))
		p.Status.Phase = phase
		w.must(w.Client.Status().Update(t.Context(), p))
	}
	pod("running", running.Name, corev1.PodRunning)
	pod("ended", ended.Name, corev1.PodSucceeded)
	pod("in-the-cloud", "not-joined", corev1.PodRunning)

	j := job{w, "imagepulljob", w.name("j")}
	apply := func(parallelism string) {
		w.Apply(strings.Replace(pullManifest, "v1alpha1", "v1beta1", 1), j.name, w.id,
			"image: '"+image.Ref+"', podSelector: {matchLabels: {app: till}}, sandboxConfig: {labels: {a: b}}, parallelism: "+parallelism).Run(w)
	}
	apply("0")
	j.awaitView(func(v view) bool { return v.Reason == "Paused" && v.Desired == 1 })
	pod("later", later.Name, corev1.PodPending)
	j.awaitView(func(v view) bool { return v.Reason == "Paused" && v.Desired == 2 })
	w.sentNothing(image)

	apply("2")
	j.completes(2, 0)
	w.holds(running, image)
	w.holds(later, image)
	w.holds(ended)
	if sandbox := runtime.sandbox.Load(); sandbox.GetLabels()["a"] != "b" || sandbox.GetAnnotations()["apps.kruise.io/pulling-image-by"] != "kruise-daemon" {
		t.Errorf("the runtime got the sandbox %v", sandbox)
	}
}

func TestRetryRerunsOnlyTheNodesThatFailed(t *testing.T) {
	w := newWorld(t)
	good, bad, image := w.node("a"), w.node("b"), w.registry.Push("till:1", small)
	bad.RegistryLink.Cut()
	j := w.pull("j", "image: %q, selector: {names: [%s, %s]}, pullPolicy: {backoffLimit: 0}", image.Ref, good.Name, bad.Name)
	j.completes(1, 1)

	bad.RegistryLink.Restore()
	delivery := strings.TrimSpace(w.Kubectl("get", "-n", w.id, "imagedeliveries", "-o", "name").Run(w))
	w.Kubectl("patch", "-n", w.id, delivery, "--type=merge", "-p", `{"spec":{"retryFailed":1}}`).Run(w)
	j.awaitView(func(v view) bool { return v.Phase == api.PhaseSucceeded })
	w.awaitFields(j.kind, j.name, "{.status.succeeded} {.status.failed} {.status.failedNodes}", "2 0")
	w.holds(bad, image)
	if tasks := strings.Count(good.Log(), "task received"); tasks != 1 {
		t.Errorf("the node that had succeeded got %d tasks", tasks)
	}
}

// listOf takes an ImageListPullJob through a failure, an edit and its TTL.
func (w *world) listOf(node *harness.Node) {
	w.Helper()
	const fields = "{.status.desired} {.status.completed} {.status.succeeded} {.status.failedImageStatuses[*].name}"
	one, two, missing := w.registry.Push("one:1", small), w.registry.Push("two:1", small), harness.RegistryName+"/missing:1"
	name, before := w.name("list"), w.Kubectl("get", "-n", w.id, "imagepulljobs", "-o", "name").Run(w)
	apply := func(version, second, completion string) {
		w.Apply("apiVersion: apps.kruise.io/%s\nkind: ImageListPullJob\nmetadata: {name: %s, namespace: %s}\n"+
			"spec: {images: [%q, %q], selector: {names: [%s]}, pullPolicy: {backoffLimit: 0}, completionPolicy: {%s}}",
			version, name, w.id, one.Ref, second, node.Name, completion).Run(w)
	}
	apply("v1alpha1", missing, "")
	w.awaitFields("imagelistpulljob", name, fields, "2 2 1 "+missing)
	w.contains(w.Kubectl("get", "-n", w.id, "imagelistpulljob", name, "-o", "jsonpath={.status.failedImageStatuses[0].message}").Run(w), "ImageNotFound")

	apply("v1beta1", two.Ref, "")
	w.awaitFields("imagelistpulljob", name, fields, "2 2 2")
	w.has(node, one)
	w.has(node, two)

	tasks := strings.Count(node.Log(), "task received")
	w.Kubectl("patch", "-n", w.id, "imagelistpulljob", name, "--type=merge", "-p", `{"spec":{"parallelism":5}}`).Run(w)
	harness.Await(w, "both deliveries to have the new parallelism", func() error {
		have := w.Kubectl("get", "-n", w.id, "imagedeliveries", "-o", "jsonpath={.items[?(@.spec.parallelism==5)].status.observedGeneration}").Run(w)
		return harness.Unless(have == "2 2" && strings.Count(node.Log(), "task received") == tasks, "their generations are %q, or a task ran again", have)
	})

	apply("v1beta1", two.Ref, "ttlSecondsAfterFinished: 0")
	harness.Await(w, "the list and its children to go", func() error {
		left := w.Kubectl("get", "-n", w.id, "imagelistpulljobs,imagepulljobs", "-o", "name").Run(w)
		return harness.Unless(left == before, "have %s", left)
	})
}

func TestImageListPullJob(t *testing.T) {
	w := newWorld(t)
	w.listOf(w.node("a"))
	w.awaitNothingLeft()
}
