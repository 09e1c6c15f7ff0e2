package e2e

import (
	"strings"
	"testing"

	"drayage.dev/drayage/test/internal/harness"
	"drayage.dev/drayage/test/internal/soak"
)

func TestSeededFaultsLoseNothing(t *testing.T) {
	t.Parallel()
	soak.Run(t, 1, 30)
}

func TestParallelismHoldsWhileReportsLagAndTheLeadChanges(t *testing.T) {
	w := newOwnWorld(t)
	first, second := w.cloud, w.NewCloudcore(w)
	var nodes []*harness.Node
	for _, name := range []string{"a", "b", "c", "d", "e"} {
		w.cloud = []*harness.Cloudcore{first, second}[len(nodes)%2]
		nodes = append(nodes, w.node(name))
	}
	image := w.registry.Push("till:1", large)
	gate := w.registry.Hold(image)
	j := w.deliver("j", "images: [%q], nodeSelector: {}, parallelism: 3", image.Ref)
	gate.AwaitHeld(3)
	moveTo := func(replica *harness.Cloudcore) {
		for _, node := range nodes {
			node.HubLink.Retarget(replica.Address)
		}
	}
	// A later job that has ended shows that the planner has been over this one.
	requireThree := func(probe string) {
		w.deliver(probe, "images: [till], nodeNames: [nobody]").awaitView(func(v view) bool { return v.Failed == 1 })
		j.awaitView(func(v view) bool { return strings.Contains(v.Message, "Queued: "+nodes[3].Name+", "+nodes[4].Name) })
		for _, node := range nodes[3:] {
			if strings.Contains(node.Log(), "task received") {
				t.Fatalf("after %s, %s has the task too", probe, node.Name)
			}
		}
	}

	t.Log("three nodes finish and cannot say so, and the leader is killed")
	for _, node := range nodes[:3] {
		node.HubLink.Cut()
	}
	gate.Open()
	for _, node := range nodes[:3] {
		w.awaitImage(node, image)
	}
	moveTo(second)
	first.Kill()
	requireThree("kill")

	t.Log("a rolling restart")
	first.Start()
	moveTo(first)
	second.Stop()
	second.Start()
	requireThree("restart")

	for _, node := range nodes[:3] {
		node.Plug()
	}
	j.awaitView(func(v view) bool { return v.Succeeded == len(nodes) })
	if sent := w.registry.LayerBytes(image); sent != 5*image.Size {
		t.Errorf("the registry sent %d bytes for five images of %d", sent, image.Size)
	}
}
