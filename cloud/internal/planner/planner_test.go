package planner

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"drayage.dev/drayage/cloud/internal/fleet"
	"drayage.dev/drayage/cloud/internal/kube/kubetest"
	"drayage.dev/drayage/cloud/internal/metrics"
	"drayage.dev/drayage/internal/base/reason"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

// newPlanner has a cache of its own, as on another replica.
func newPlanner(t *kubetest.Test, server *kubetest.Client) *Planner {
	cluster := t.Cluster(server)
	nodes := fleet.New(cluster)
	t.Start(nodes.Run)
	return &Planner{Cluster: cluster, Fleet: nodes, OfflineTimeout: 24 * time.Hour, SlotGrace: 2 * time.Minute, Metrics: metrics.New(), Log: t.Log}
}

func deliver(t *kubetest.Test, spec api.ImageDeliverySpec, images int) *api.ImageDelivery {
	for i := range images {
		spec.Images = append(spec.Images, api.Image(fmt.Sprint("a.example/till:", i)))
	}
	return kubetest.Create(t, "shop", "release", &api.ImageDelivery{Spec: spec})
}

func allSlices(t *kubetest.Test) []api.ImageDeliverySlice {
	var list api.ImageDeliverySliceList
	t.Must(t.Admin.List(t.Context(), &list))
	return list.Items
}

// succeed stores a success, as a hub would, for each admitted node that pick chooses.
func succeed(t *kubetest.Test, pick func() bool) {
	for _, slice := range allSlices(t) {
		var reports []api.NodeReport
		for node, assigned := range jobs.Assignments(&slice) {
			if !assigned.Suspended && assigned.Stage == messages.Task_STAGE_OPEN && pick() {
				images := slices.Repeat([]api.ImageReport{{Phase: api.PhaseSucceeded}}, len(slice.Spec.Work.Images))
				reports = append(reports, api.NodeReport{Name: node.Name, UID: node.UID, Task: assigned.Task, Revision: 1, Images: images})
			}
		}
		slice.Status = jobs.Merge(&slice, reports)
		_ = t.Admin.Status().Update(t.Context(), &slice) // After a conflict, the next call tries again.
	}
}

func all() bool { return true }

func TestParallelismHoldsAcrossSlicesStaleCachesLostWritesAndLeaders(t *testing.T) {
	// With this many images, a slice holds three nodes.
	const nodes, images, parallelism = 9, 200, 2
	for seed := range uint64(2) {
		kubetest.Run(t, func(t *kubetest.Test) {
			random, working := rand.New(rand.NewPCG(seed, 0)), map[string]int{}
			t.Server.Observe(func(change kubetest.Change) {
				if change.Resource != "imagedeliveryslices" {
					return
				}
				slice, total := kubetest.Decode(t, change, &api.ImageDeliverySlice{}), 0
				working[slice.Name] = 0
				for _, assigned := range jobs.Assignments(slice) {
					if !assigned.Suspended && assigned.Stage == messages.Task_STAGE_OPEN && change.Type != watch.Deleted {
						working[slice.Name]++
					}
				}
				for _, n := range working {
					total += n
				}
				if total > parallelism {
					t.Errorf("seed %d: %s has let %v nodes work", seed, change.Client, working)
				}
			})
			var replicas []*Planner
			for i := range uint64(2) {
				server := t.Server.Client(fmt.Sprint(i), 2*seed+i)
				replicas = append(replicas, newPlanner(t, server))
				server.Fail(kubetest.Faults{Delay: 300 * time.Millisecond, Lag: 8 * time.Second, Dropped: 0.1, Unanswered: 0.3})
			}
			d := deliver(t, api.ImageDeliverySpec{NodeSelector: &metav1.LabelSelector{}, Parallelism: new(int32(parallelism))}, images)
			for _, i := range random.Perm(nodes) {
				t.ConnectedNode(fmt.Sprint(i), nil)
			}
			stop := t.Start(replicas[0].Run)
			for step := 0; step < 1000 && !kubetest.Reread(t, d).Status.Phase.Ended(); step++ {
				if random.IntN(8) == 0 {
					stop()
					t.Pass(300 * time.Millisecond) // The election lets the last writes land.
					stop = t.Start(replicas[random.IntN(2)].Run)
				}
				succeed(t, func() bool { return random.IntN(2) == 0 })
				t.Pass(time.Duration(random.IntN(4000)) * time.Millisecond)
			}
			if d.Status.Succeeded != nodes || len(working) != 3 {
				t.Errorf("seed %d: it ends in %d slices, with %+v", seed, len(working), d.Status)
			}
		})
	}
}

func TestNodeThatTheCacheLacksIsNotReportedMissingAndSlicesGoWithTheirDelivery(t *testing.T) {
	kubetest.Run(t, func(t *kubetest.Test) {
		server := t.Server.Client("leader", 1)
		t.Start(newPlanner(t, server).Run)
		t.Pass(time.Second)
		server.Fail(kubetest.Faults{Lag: 3 * time.Minute})
		t.ConnectedNode("a", nil)
		t.Pass(0)
		server.Fail(kubetest.Faults{})
		d := deliver(t, api.ImageDeliverySpec{NodeNames: []string{"a"}, TTLSecondsAfterFinished: new(int32(60))}, 1)
		for range 5 {
			t.Pass(time.Minute - time.Second)
			if kubetest.Reread(t, d).Status.Phase != "" {
				break
			}
		}
		if d.Status.Phase != api.PhaseRunning {
			t.Fatalf("it stands at %+v", d.Status)
		}
		succeed(t, all)
		t.Pass(2 * time.Minute)
		if left := allSlices(t); len(left) > 0 {
			t.Errorf("after its TTL, %d slices are left", len(left))
		}
	})
}

func TestPodSelectorFollowsPodsWithoutListingThemAgain(t *testing.T) {
	kubetest.Run(t, func(t *kubetest.Test) {
		server, till := t.Server.Client("leader", 1), map[string]string{"app": "till"}
		t.Start(newPlanner(t, server).Run)
		pod := func(namespace, node string, labels map[string]string) *corev1.Pod {
			t.ConnectedNode(node, nil)
			return kubetest.Create(t, namespace, node, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: corev1.PodSpec{NodeName: node}})
		}
		first := pod("shop", "a", till)
		pod("shop", "b", nil)
		pod("other", "c", till)
		d := deliver(t, api.ImageDeliverySpec{PodSelector: &api.PodSelector{LabelSelector: metav1.LabelSelector{MatchLabels: till}}, Work: api.Work{Keep: true}}, 1)
		t.Pass(10 * time.Minute)
		pod("shop", "d", till)
		t.Pass(2 * podDelay)
		before := kubetest.Reread(t, d).Status.Desired
		first.Status.Phase = corev1.PodSucceeded
		t.Must(t.Admin.Update(t.Context(), first))
		t.Pass(2 * podDelay)
		members := allSlices(t)[0].Spec.Nodes
		if reads := server.Requests("LIST", "pods") + server.Requests("WATCH", "pods"); before != 2 || len(members) != 1 || members[0].Name != "d" || reads != 1 {
			t.Errorf("after %d requests it went from %d nodes to %+v", reads, before, members)
		}
	})
}

func TestEndedDeliveryShowsAReplacedDeviceAndARetryCoversIt(t *testing.T) {
	kubetest.Run(t, func(t *kubetest.Test) {
		t.Start(newPlanner(t, t.Server.Client("leader", 1)).Run)
		old := t.ConnectedNode("a", nil)
		t.ConnectedNode("b", nil)
		d := deliver(t, api.ImageDeliverySpec{NodeSelector: &metav1.LabelSelector{}}, 1)
		t.Pass(time.Second)
		succeed(t, all)
		t.Pass(time.Minute)
		ended := kubetest.Reread(t, d).Status.CompletionTime.DeepCopy()
		t.Must(t.Admin.Delete(t.Context(), old))
		t.ConnectedNode("a", nil)
		t.Pass(time.Second)
		status := kubetest.Reread(t, d).Status
		ready := meta.FindStatusCondition(status.Conditions, api.ConditionReady)
		if status.Succeeded != 1 || status.Failures[0].Reason != reason.NodeReplaced || ready.Status != metav1.ConditionFalse ||
			status.Phase != api.PhaseSucceeded || !status.CompletionTime.Equal(ended) || len(jobs.States(d, allSlices(t))[0].Images) > 0 {
			t.Fatalf("it stands at %+v", status)
		}

		d.Spec.RetryFailed++
		t.Must(t.Admin.Update(t.Context(), d))
		t.Pass(10 * time.Second)
		due := jobs.Assignments(&allSlices(t)[0])
		maps.DeleteFunc(due, func(_ jobs.Assignee, a jobs.Assignment) bool { return a.Stage == messages.Task_STAGE_ENDED })
		if len(due) != 1 {
			t.Fatalf("the retry goes to %v", due)
		}
		succeed(t, all)
		t.Pass(time.Second)
		if status := kubetest.Reread(t, &api.ImageDelivery{ObjectMeta: d.ObjectMeta}).Status; status.Succeeded != 2 || !meta.IsStatusConditionTrue(status.Conditions, api.ConditionReady) {
			t.Errorf("it ends at %+v", status)
		}
	})
}

func TestFleetThatIsBehindTakesNoResultFromTheDeviceThatEarnedIt(t *testing.T) {
	kubetest.Run(t, func(t *kubetest.Test) {
		old, behind := t.ConnectedNode("a", nil), t.Server.Client("behind", 1)
		next := newPlanner(t, behind)
		stop := t.Start(newPlanner(t, t.Server.Client("leader", 1)).Run)
		t.Pass(time.Second)
		behind.Fail(kubetest.Faults{Lag: 1000 * time.Hour})
		t.Must(t.Admin.Delete(t.Context(), old))
		t.ConnectedNode("a", nil)
		t.Pass(time.Second)
		behind.Fail(kubetest.Faults{})
		d := deliver(t, api.ImageDeliverySpec{NodeNames: []string{"a"}}, 1)
		t.Pass(time.Second)
		succeed(t, all)
		t.Pass(time.Second)
		stop()
		t.Start(next.Run)
		t.Pass(10 * time.Second)
		if status := kubetest.Reread(t, d).Status; next.Fleet.Node("a").UID != old.UID || status.Succeeded != 1 {
			t.Errorf("it stands at %+v", status)
		}
	})
}

func TestFailedDeliveryKeepsItsCauseWhenDevicesAreReplaced(t *testing.T) {
	kubetest.Run(t, func(t *kubetest.Test) {
		t.Start(newPlanner(t, t.Server.Client("leader", 1)).Run)
		old := []*api.EdgeNode{t.ConnectedNode("a", nil), t.ConnectedNode("b", nil)}
		d := deliver(t, api.ImageDeliverySpec{NodeSelector: &metav1.LabelSelector{}, Parallelism: new(int32(1)), ActiveDeadlineSeconds: new(int64(30))}, 1)
		t.Pass(time.Second)
		succeed(t, all)
		t.Pass(time.Minute)
		cause := kubetest.Reread(t, d).Status.Message
		for _, node := range old {
			t.Must(t.Admin.Delete(t.Context(), node))
			t.ConnectedNode(node.Name, nil)
			t.Pass(time.Second)
		}
		status := kubetest.Reread(t, d).Status
		if status.Reason != reason.DeadlineExceeded || status.Message != cause+"; replaced by another device since: a; dray retry delivers to the rest" ||
			status.Failed != 2 || status.Failures[1].Reason != reason.DeadlineExceeded {
			t.Errorf("it stands at %+v", status)
		}
	})
}
