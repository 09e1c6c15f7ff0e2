package jobs

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"github.com/opencontainers/go-digest"
	"pgregory.net/rapid"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// content makes a digest of a word, and leaves a digest or "" as it is.
func content(word string) string {
	if word == "" || strings.Contains(word, ":") {
		return word
	}
	return digest.FromString(word).String()
}

func (c *cloud) depotSays(digest string) *cloud {
	c.Resolved = map[api.ImageName]string{{}: content(digest)}
	return c.settle()
}

// say reports on the task that the node has now, in whichever round.
func (c *cloud) say(name string, image api.ImageReport) *cloud {
	for i := range c.Slices {
		if assigned, ok := Assignments(&c.Slices[i])[Assignee{name, c.Nodes[name].UID}]; ok {
			r := c.reportImage(name, assigned.Revision+1, image)
			r.Task = assigned.Task
			c.store(r)
		}
	}
	return c.settle()
}

func pulled(digest string) api.ImageReport {
	return api.ImageReport{Phase: api.PhaseSucceeded, Digest: content(digest), Resolved: true, Sources: api.Sources{BytesFromRegistry: 1}}
}

func unavailable() api.ImageReport {
	return api.ImageReport{Phase: api.PhaseFailed, Reason: "DigestUnavailable"}
}

func (c *cloud) fixed(t *testing.T, want string) {
	t.Helper()
	if have := contentOf(&c.Slices[0].Spec, api.ImageName{}).Digest; have != content(want) {
		t.Fatalf("the fleet's digest is %q, want %q", have, want)
	}
}

func following(s *api.ImageDeliverySpec) {
	s.Keep, s.ImagePullPolicy, s.Parallelism = true, api.PullAlways, new(int32(1))
}

func TestDepotsDigestLeavesAFleetAloneThatHasTheTag(t *testing.T) {
	c := newCloud(1, nil).depotSays("new")
	if images := c.Delivery.Status.Images; len(images) != 1 || len(Lookups(c.Input)) > 0 {
		t.Fatalf("the status has %v, and the lookups are %v", images, Lookups(c.Input))
	}
	c.say("n0000", api.ImageReport{Phase: api.PhaseSucceeded, Digest: content("old")}).want(t, "Succeeded: Succeeded")
	if images := c.Delivery.Status.Images; len(images) > 0 {
		t.Fatalf("the status claims %v", images)
	}
}

func TestDepotsDigestBeatsANodesWordAndALateOneSettlesOnlyADispute(t *testing.T) {
	c := newCloud(2, nil).depotSays("true").say("n0000", pulled("made up"))
	c.fixed(t, "true")
	c.want(t, "Running: Running Pending/Starting")

	newCloud(2, nil).settle().say("n0000", pulled("first")).depotSays("late").fixed(t, "first")

	c = newCloud(2, nil).settle().say("n0000", pulled("made up")).say("n0001", finds("true"))
	c.Delivery.Status.Phase = api.PhaseRunning // The planner looks up before it gives a verdict.
	if lookups := Lookups(c.Input); len(lookups) != 1 || !lookups[0].Doubted {
		t.Fatalf("the lookups are %v", lookups)
	}
	c.depotSays("true").bound(t, Binding{Fixed: content("true"), InDepot: true})
	c.want(t, "Running: Running Pending/Starting")
}

func TestNodeThatIsKeptToTheHubFixesNoDigestOfItsOwn(t *testing.T) {
	c := newCloud(2, nil)
	c.Nodes["n0000"] = Node{UID: c.Nodes["n0000"].UID, HubOnly: true}
	c.settle().say("n0000", pulled("made up")).fixed(t, "")
	c.depotSays("true").fixed(t, "true")
}

func throughHub(digest string) api.ImageReport {
	return api.ImageReport{Phase: api.PhaseSucceeded, Digest: content(digest), Resolved: true, Sources: api.Sources{BytesFromHub: 1}}
}

func TestMirrorWithOtherContentFailsThereAndSwitchesNoOtherNode(t *testing.T) {
	c := newCloud(3, nil).depotSays("upstream").say("n0002", throughHub("upstream"))
	c.say("n0000", finds("mirrored")).say("n0000", pulled("mirrored")).say("n0001", finds("mirrored"))
	c.bound(t, Binding{Fixed: content("upstream"), InDepot: true})
	c.want(t, "Failed/DigestUnavailable: Failed/DigestUnavailable Failed/DigestUnavailable Succeeded")
}

func TestDepotLooksAgainAtADigestThatNoNodeCouldGet(t *testing.T) {
	c := newCloud(1, nil)
	c.Nodes["n0000"] = Node{UID: c.Nodes["n0000"].UID, HubOnly: true}
	c.depotSays("gone").store(c.reportImage("n0000", 1, unavailable()))
	if lookups := Lookups(c.Input); len(lookups) != 1 || !lookups[0].Doubted {
		t.Fatalf("the lookups are %v", lookups)
	}
	c.depotSays("still broken").say("n0000", api.ImageReport{Phase: api.PhaseFailed, Reason: "PlatformMismatch"}).want(t, "Failed/PlatformMismatch: Failed/PlatformMismatch")
	c.Resolved = map[api.ImageName]string{{}: content("mended")}
	c.edit(func(s *api.ImageDeliverySpec) { s.RetryFailed++ })
	c.say("n0000", throughHub("mended")).want(t, "Succeeded: Succeeded")
}

func TestDigestThatANodeHasPulledStands(t *testing.T) {
	newCloud(2, nil).depotSays("x").say("n0000", pulled("x")).say("n0001", unavailable()).want(t, "Failed/DigestUnavailable: Succeeded Failed/DigestUnavailable")

	kept, failedRepair := newCloud(1, func(s *api.ImageDeliverySpec) { s.Keep = true }).depotSays("x"), unavailable()
	failedRepair.BytesTotal = 1
	kept.say("n0000", throughHub("x")).say("n0000", failedRepair).depotSays("moved").fixed(t, "x")
	kept.want(t, "Running/DigestUnavailable: Failed/DigestUnavailable")
}

func TestMovedTagRollsOutInTurnAndReachesNodesThatHadFailed(t *testing.T) {
	c := newCloud(3, following).depotSays("one").say("n0000", pulled("one")).say("n0001", pulled("one"))
	c.say("n0002", api.ImageReport{Phase: api.PhaseFailed, Reason: "InvalidImage"}).depotSays("two")
	for _, name := range []string{"n0000", "n0001", "n0002"} {
		if working := slices.DeleteFunc(c.working(), func(done string) bool { return done < name }); !slices.Equal(working, []string{name}) {
			t.Fatalf("%v work, want %s", working, name)
		}
		c.say(name, pulled("two"))
	}
	c.want(t, "Running: Succeeded Succeeded Succeeded")
	if lookups := Lookups(c.Input); !slices.Equal(lookups, []Lookup{{Image: "till", Known: content("two")}}) {
		t.Errorf("the lookups are %v", lookups)
	}
}

func TestSliceThatMissedAMoveDoesNotTakeItBack(t *testing.T) {
	c := newCloud(maxSliceNodes+1, following).depotSays("one")
	slices.SortFunc(c.Slices, compareSlices)
	behind := c.Slices[0]
	c.depotSays("two")
	slices.SortFunc(c.Slices, compareSlices)
	c.Slices[0], c.Resolved = behind, nil
	for _, slice := range c.settle().Slices {
		if contentOf(&slice.Spec, api.ImageName{}).Digest != content("two") {
			t.Errorf("%s has %v", slice.Name, slice.Spec.Digests)
		}
	}
}

func TestParallelismAndOneDigestHoldWhileATagMoves(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c, digests := newCloud(4, following).settle(), rapid.SampledFrom([]string{"one", "two", "three"})
		for range rapid.IntRange(1, 30).Draw(t, "steps") {
			switch name := nodeName(rapid.IntRange(0, 3).Draw(t, "node")); rapid.IntRange(0, 3).Draw(t, "step") {
			case 0:
				c.depotSays(digests.Draw(t, "tag"))
			case 1:
				c.say(name, unavailable())
			default:
				c.say(name, pulled(cmp.Or(contentOf(&c.Slices[0].Spec, api.ImageName{}).Digest, digests.Draw(t, "content"))))
			}
			if c.Delivery.Status.Active > 1 {
				t.Fatalf("%d nodes work", c.Delivery.Status.Active)
			}
			for _, node := range States(c.Delivery, c.Slices) {
				if fixed := contentOf(&c.Slices[0].Spec, api.ImageName{}).Digest; node.Phase == api.PhaseSucceeded && node.Images[0].Digest != fixed && fixed != "" {
					t.Fatalf("the fleet has %s, and %+v", fixed, node)
				}
			}
		}
	})
}
