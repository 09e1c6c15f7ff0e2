package e2e

import (
	"os"
	"strings"
	"testing"

	"drayage.dev/drayage/test/internal/harness"
)

// install replaces a CRD with upstream's while cloudcore runs.
func (w *world) install(crd, file string) {
	w.Helper()
	line := `will be served once it is" crd=` + crd
	absent := strings.Count(w.cloud.Log(), line)
	w.Kubectl("delete", "--ignore-not-found", "crd", crd, "imagelistpulljobs.apps.kruise.io").Run(w)
	w.awaitLog(w.cloud.Process, line, absent+1)
	w.Kubectl("apply", "--server-side", "-f", upstreamCRDs(file)).Run(w)
	w.Kubectl("wait", "--for=condition=Established", "crd", crd).Run(w)
	w.ForgetDiscovery(w)
}

func upstreamCRDs(file string) string { return harness.Repo("..", "shared", "crds", file) }

func newUpstreamWorld(t *testing.T) *world {
	if _, err := os.Stat(upstreamCRDs("")); err != nil {
		t.Skipf("upstream's schemas are not beside this checkout: %v", err)
	}
	return newOwnWorld(t)
}

func TestUnderKubeEdgesOwnCRDs(t *testing.T) {
	const crd = "imageprepulljobs.operations.kubeedge.io"
	w := newUpstreamWorld(t)
	node, image, unwanted := w.node("a"), w.registry.Push("till:1", small), w.registry.Push("unwanted:1", small)

	w.install(crd, "kubeedge-early.yaml")
	j := w.send("early", image, node)
	w.awaitFields(crd, j.name, "{.status.state} {.status.status[0].nodeName} {.status.status[0].imageStatus[0].state}", "successful "+node.Name+" successful")
	j.awaitEvent("Normal", "Succeeded")

	w.install(crd, "kubeedge-1.23.yaml")
	w.bothVersions(node, w.registry.Push("till:2", small))
	w.awaitFields(alpha1, w.name("v1alpha1"), "{.status.state} {.status.status[0].imageStatus[0].state}", "Successful Successful")
	j = w.prePull("unparsable", "images: [%q], nodeNames: [%s], failureTolerate: some", unwanted.Ref, node.Name)
	w.awaitFields(alpha2, j.name, "{.status.phase}", "Failure")
	w.contains(j.view().Message, "failureToleran", "decimal from 0 to 1")

	t.Log("jobs that upstream has finished or taken are left alone, and a flag leaves all")
	w.cloud.Stop()
	w.cloud.Args = append(w.cloud.Args, "--kubeedge-adapter=false")
	w.cloud.Start()
	finished, taken, last := w.send("finished", unwanted, node), w.send("taken", unwanted, node), w.send("z", image, node)
	w.pull("other-kind", "image: %q", image.Ref).completes(1, 0)
	w.awaitFields(alpha2, last.name, "{.status}", "")
	w.Kubectl("patch", alpha2, finished.name, "--subresource=status", "--type=merge", "-p", `{"status":{"phase":"Completed"}}`).Run(w)
	w.Kubectl("patch", alpha2, taken.name, "--type=merge", "-p", `{"metadata":{"finalizers":["kubeedge.io/imageprepulljob-controller"]}}`).Run(w)
	w.cloud.Stop()
	w.cloud.Args = append(w.cloud.Args, "--kubeedge-adapter=true")
	w.cloud.Start()
	w.awaitFields(alpha2, last.name, "{.status.phase}", "Completed")
	w.awaitFields(alpha2, finished.name, "{.status}", `{"phase":"Completed"}`)
	w.awaitFields(alpha2, taken.name, "{.status}", "")
	if deliveries := w.Kubectl("get", "-A", "imagedeliveries").Run(w); strings.Contains(deliveries, finished.name) || strings.Contains(deliveries, taken.name) {
		t.Errorf("the deliveries are:\n%s", deliveries)
	}
	w.sentNothing(unwanted)
}

func TestUnderKruisesOwnCRDs(t *testing.T) {
	const crd, fields = "imagepulljobs.apps.kruise.io", "{.status.desired} {.status.succeeded} {.status.failed} {.status.message}"
	w := newUpstreamWorld(t)
	node := w.node("a")
	apply := func(version, name, spec string) job {
		w.Apply(strings.Replace(pullManifest, "v1alpha1", version, 1), w.name(name), w.id, spec+", completionPolicy: {}").Run(w)
		return job{w, "imagepulljob", w.name(name)}
	}

	w.install(crd, "kruise-1.9.yaml")
	for _, version := range []string{"v1alpha1", "v1beta1"} {
		image := w.registry.Push(version+":1", small)
		w.awaitFields(crd, apply(version, version, "image: '"+image.Ref+"'").name, fields, "1 1 0 job has completed")
		w.has(node, image)
	}
	w.Kubectl("wait", "--for=condition=Established", "crd", "imagelistpulljobs.apps.kruise.io").Run(w)
	w.listOf(node)
	j := apply("v1beta1", "missing", "image: '"+harness.RegistryName+"/missing:1', pullPolicy: {backoffLimit: 0}")
	w.awaitFields(crd, j.name, "{.status.failed}", "1")
	w.contains(w.Kubectl("get", "-n", w.id, crd, j.name, "-o", "jsonpath={.status.message}").Run(w), "job has completed; ImageNotFound: ", node.Name)
	for name, parallelism := range map[string]string{"percent": "'50%'", "huge": "99999999999"} {
		apply("v1beta1", name, "image: till, parallelism: "+parallelism).awaitView(func(v view) bool { return v.Reason == "InvalidSpec" })
	}

	w.install(crd, "kruise-cluster-scoped.yaml")
	w.awaitNothingLeft()
	image := w.registry.Push("cluster:1", small)
	j = apply("v1alpha1", "cluster", "image: '"+image.Ref+"'")
	w.awaitFields(crd, j.name, fields, "1 1 0 job has completed")
	j.awaitEvent("Normal", "Succeeded")
	j.awaitView(func(v view) bool { return v.Succeeded == 1 })
	w.has(node, image)
}
