package planner

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drayage.dev/drayage/cloud/internal/depot"
	"drayage.dev/drayage/cloud/internal/kube/kubetest"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/wake"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/messages"
)

// planWith counts the lookups.
func planWith(t *kubetest.Test, resolve func(context.Context) (string, error)) *atomic.Int64 {
	var lookups atomic.Int64
	planner := newPlanner(t, t.Server.Client("leader", 1))
	planner.Resolve = func(ctx context.Context, _ depot.Image, _ string) (string, error) {
		lookups.Add(1)
		return resolve(ctx)
	}
	t.Start(planner.Run)
	t.ConnectedNode("a", nil)
	t.Pass(time.Second)
	return &lookups
}

func TestJobWaitsSecondsForASilentRegistryAndAsksItEverMoreRarely(t *testing.T) {
	kubetest.Run(t, func(t *kubetest.Test) {
		lookups := planWith(t, func(ctx context.Context) (string, error) {
			wake.Sleep(ctx, 25*time.Second)
			return "", errors.New("stalled")
		})
		deliver(t, api.ImageDeliverySpec{NodeNames: []string{"a"}, Work: api.Work{Keep: true}}, 1)
		t.Pass(lookupPatience - time.Second)
		early := len(allSlices(t))
		t.Pass(2 * time.Second)
		if early != 0 || len(allSlices(t)) != 1 {
			t.Fatalf("there were %d slices, and then %d", early, len(allSlices(t)))
		}
		t.Pass(30 * time.Minute)
		succeed(t, all)
		t.Pass(time.Minute)
		busy := lookups.Load()
		t.Pass(time.Hour)
		if busy < 5 || busy > 12 || lookups.Load() != busy {
			t.Errorf("it asked %d times while a node had work, and %d times in all", busy, lookups.Load())
		}
	})
}

func TestTagIsResolvedOnceUnlessItIsFollowed(t *testing.T) {
	for _, want := range []struct {
		policy  api.PullPolicy
		refresh time.Duration
		lookups int64
		digest  string
	}{{api.PullIfNotPresent, time.Minute, 1, "one"}, {api.PullAlways, time.Minute, 11, "two"}, {api.PullAlways, 0, 1, "one"}} {
		kubetest.Run(t, func(t *kubetest.Test) {
			moves := time.Now().Add(5 * time.Minute)
			lookups := planWith(t, func(context.Context) (string, error) {
				return digest.FromString(map[bool]string{false: "one", true: "two"}[time.Now().After(moves)]).String(), nil
			})
			d := deliver(t, api.ImageDeliverySpec{
				NodeNames: []string{"a"}, Work: api.Work{Keep: true, ImagePullPolicy: want.policy}, RefreshInterval: &metav1.Duration{Duration: want.refresh},
			}, 1)
			t.Pass(10*time.Minute + 30*time.Second)
			if images := kubetest.Reread(t, d).Status.Images; lookups.Load() != want.lookups || images[0].Digest != digest.FromString(want.digest).String() {
				t.Errorf("%s: after %d lookups it has %v", want.policy, lookups.Load(), images)
			}
		})
	}
}

func TestAFullNameWaitsSecondsForASilentRegistry(t *testing.T) {
	kubetest.Run(t, func(t *kubetest.Test) {
		lookups := planWith(t, func(ctx context.Context) (string, error) {
			wake.Sleep(ctx, time.Minute)
			return "", errors.New("stalled")
		})
		kubetest.Create(t, "shop", "release", &api.ImageDelivery{Spec: api.ImageDeliverySpec{NodeNames: []string{"a"}, Work: api.Work{Images: []api.Image{"till:1"}}}})
		t.Pass(2 * lookupPatience)
		slice := allSlices(t)[0]
		images := []api.ImageReport{{Phase: api.PhaseRunning, FullName: "shop.example/till:1"}}
		slice.Status.Nodes = []api.NodeReport{{Name: "a", UID: slice.Spec.Nodes[0].UID, Task: slice.Spec.Task, Revision: 1, Images: images}}
		t.Must(t.Admin.Status().Update(t.Context(), &slice))
		t.Pass(lookupPatience - time.Second)
		early := len(allSlices(t)[0].Spec.FullNames)
		t.Pass(2 * time.Second)
		if listed := allSlices(t)[0].Spec.FullNames; early != 0 || len(listed) != 1 || lookups.Load() != 2 {
			t.Errorf("it listed %d names, and after %d lookups %v", early, lookups.Load(), listed)
		}
	})
}

func TestPanicInALookupLeavesTheTagToTheNodes(t *testing.T) {
	kubetest.Run(t, func(t *kubetest.Test) {
		planWith(t, func(context.Context) (string, error) { panic("as the test asks") })
		deliver(t, api.ImageDeliverySpec{NodeNames: []string{"a"}}, 1)
		t.Pass(time.Second)
		if len(allSlices(t)) != 1 {
			t.Error("the delivery has not begun")
		}
	})
}

func TestRollbackGetsItsDigestOnlyIfItsOwnCredentialsMayReadTheRepository(t *testing.T) {
	old := digest.FromString("old").String()
	for readable, want := range map[string]bool{"till:1@" + old: true, "till:1": true, "": false} {
		resolve := restoring(func(_ context.Context, image depot.Image, _ string) (string, error) {
			if image.Name != readable {
				return "", errors.New("refused")
			}
			return digest.FromString("moved").String(), nil
		}, map[string]string{"till:1": old})
		if have, err := resolve(t.Context(), depot.Image{Name: "till:1"}, ""); (err == nil) != want || (want && have != old) {
			t.Errorf("with %q readable: %s, %v", readable, have, err)
		}
	}
}

func TestALateNodesFullNameIsLookedUp(t *testing.T) {
	kubetest.Run(t, func(t *kubetest.Test) {
		content := digest.FromString("one").String()
		var down atomic.Bool
		lookups := planWith(t, func(context.Context) (string, error) {
			if down.Swap(false) {
				return "", errors.New("down")
			}
			return content, nil
		})
		node := kubetest.Create(t, "", "late", &api.EdgeNode{})
		d := kubetest.Create(t, "shop", "release", &api.ImageDelivery{Spec: api.ImageDeliverySpec{
			NodeNames: []string{"late"}, OfflineTimeout: &metav1.Duration{Duration: time.Minute}, Work: api.Work{Images: []api.Image{"till:1"}},
		}})
		t.Pass(time.Hour)
		if phase := kubetest.Reread(t, d).Status.Phase; !phase.Ended() {
			t.Fatalf("it is %s", phase)
		}
		meta.SetStatusCondition(&node.Status.Conditions, metav1.Condition{Type: api.ConditionConnected, Status: metav1.ConditionTrue, Reason: "Connected"})
		t.Must(t.Admin.Status().Update(t.Context(), node))
		t.Pass(time.Minute)
		slice := allSlices(t)[0]
		images := []api.ImageReport{{Phase: api.PhaseRunning, FullName: "shop.example/till:1"}}
		slice.Status.Nodes = []api.NodeReport{{Name: "late", UID: slice.Spec.Nodes[0].UID, Task: slice.Spec.Task, Revision: 1, Images: images}}
		down.Store(true)
		t.Must(t.Admin.Status().Update(t.Context(), &slice))
		t.Pass(time.Minute)
		if listed := allSlices(t)[0].Spec.FullNames; len(listed) != 1 || listed[0].Resolution.Digest != content || lookups.Load() != 3 {
			t.Errorf("after %d lookups it lists %v", lookups.Load(), listed)
		}
	})
}

func TestAShortNamesTagIsCalledUnfollowedOnlyOnceANodeHasDockerHubsImage(t *testing.T) {
	kubetest.Run(t, func(t *kubetest.Test) {
		planWith(t, func(context.Context) (string, error) { return "", errors.New("not found") })
		kubetest.Create(t, "shop", "release", &api.ImageDelivery{Spec: api.ImageDeliverySpec{
			NodeNames: []string{"a"}, Work: api.Work{Images: []api.Image{"till:1"}, Keep: true, ImagePullPolicy: api.PullAlways},
		}})
		warned := func() bool {
			t.Pass(time.Hour)
			var events corev1.EventList
			t.Must(t.Admin.List(t.Context(), &events))
			return slices.ContainsFunc(events.Items, func(e corev1.Event) bool { return e.Reason == reason.DepotUnavailable })
		}
		early, slice := warned(), allSlices(t)[0]
		images := []api.ImageReport{{Phase: api.PhaseSucceeded, Digest: digest.FromString("one").String(), Resolved: true}}
		slice.Status.Nodes = []api.NodeReport{{Name: "a", UID: slice.Spec.Nodes[0].UID, Task: slice.Spec.Task, Revision: 1, Images: images}}
		t.Must(t.Admin.Status().Update(t.Context(), &slice))
		if late := warned(); early || !late {
			t.Errorf("it has warned at first %t, and then %t", early, late)
		}
	})
}

func TestOnlyARegistrysOwnDenialMakesAShortNameAbsent(t *testing.T) {
	for why, want := range map[string]bool{reason.ImageNotFound: true, reason.Unauthorized: true, reason.RegistryUnreachable: false, reason.DepotUnavailable: false} {
		kubetest.Run(t, func(t *kubetest.Test) {
			planWith(t, func(context.Context) (string, error) { return "", &messages.Refusal{Reason: why} })
			kubetest.Create(t, "shop", "release", &api.ImageDelivery{Spec: api.ImageDeliverySpec{NodeNames: []string{"a"}, Work: api.Work{Images: []api.Image{"till:1"}}}})
			t.Pass(time.Minute)
			if content, _ := allSlices(t)[0].Spec.ContentOf(api.ImageName{}); content.Resolution.Absent != want {
				t.Errorf("after %s it has %+v", why, content)
			}
		})
	}
}
