package jobs

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

const inShop = "shop.example/till:latest"

func under(fullName string, image api.ImageReport) api.ImageReport {
	image.FullName = fullName
	return image
}

func (c *cloud) chooses(node, fullName string) *cloud {
	return c.say(node, api.ImageReport{Phase: api.PhaseRunning, FullName: fullName})
}

func (c *cloud) fullNameOf(node string) string {
	for i := range c.Slices {
		if names := FullNames(&c.Slices[i])[Assignee{node, c.Nodes[node].UID}]; names != nil {
			return names[0]
		}
	}
	return ""
}

func (c *cloud) lookedUp() (names []string) {
	for _, lookup := range Lookups(c.Input) {
		names = append(names, lookup.Image)
	}
	return names
}

func always(s *api.ImageDeliverySpec) { s.ImagePullPolicy = api.PullAlways }

func TestEachFullNameOfAShortOneHasItsOwnDigest(t *testing.T) {
	c := newCloud(3, always).depotSays("hub").chooses("n0001", inShop).chooses("n0002", inShop)
	if have := c.lookedUp(); c.fullNameOf("n0001") != inShop || c.fullNameOf("n0000") != "" || !slices.Equal(have, []string{inShop}) {
		t.Fatalf("the slice is %+v, and the depot is asked for %v", c.Slices[0].Spec, have)
	}
	c.Resolved[api.ImageName{FullName: inShop}] = content("shop")
	c.settle().say("n0000", pulled("hub")).say("n0001", under(inShop, pulled("shop"))).say("n0002", under(inShop, pulled("hub")))
	c.want(t, "Running: Succeeded Succeeded Running")
	c.say("n0002", under(inShop, pulled("shop"))).want(t, "Succeeded: Succeeded Succeeded Succeeded")
	if want := []api.ResolvedImage{{Image: "till", Digest: content("hub")}, {Image: inShop, Digest: content("shop")}}; !slices.Equal(c.Delivery.Status.Images, want) {
		t.Errorf("the status has %v", c.Delivery.Status.Images)
	}
}

func TestATagIsFollowedOnlyUnderTheNamesThatNodesHave(t *testing.T) {
	c := newCloud(1, following).depotSays("hub").chooses("n0000", inShop)
	c.Resolved[api.ImageName{FullName: inShop}] = content("one")
	c.settle().say("n0000", under(inShop, pulled("one")))
	if have := c.lookedUp(); !slices.Equal(have, []string{inShop}) || c.Delivery.Status.Ready != 1 || len(c.Delivery.Status.Images) != 1 {
		t.Fatalf("the depot is asked for %v, and the status is %+v", have, c.Delivery.Status)
	}
	c.Resolved[api.ImageName{FullName: inShop}] = content("two")
	if c.settle(); c.Delivery.Status.Ready != 0 || c.fullNameOf("n0000") != inShop {
		t.Errorf("after the move the status is %+v", c.Delivery.Status)
	}
}

func TestOnlyAnotherNameForTheSameShortNameAndTagCounts(t *testing.T) {
	for _, c := range []struct {
		image, fullName string
		counts, inReach bool
	}{
		{"till:1", "shop.example/apps/till:1", true, true},
		{"till:1", "shop.example/payroll:1", true, false},
		{"till:1", "shop.example/untill:1", true, false},
		{"till:1", "docker.io/library/till:1", false, false},
		{"till:1", "shop.example/till:2", false, false},
		{"till:1", "other/till:1", false, false},
		{"till:1", "shop.example/till:1\x1b[2J", false, false},
		{"a.example/till:1", "shop.example/till:1", false, false},
	} {
		cloud := newCloud(1, func(s *api.ImageDeliverySpec) { s.Images = []api.Image{api.Image(c.image)} }).settle().chooses("n0000", c.fullName)
		stored := cloud.Slices[0].Status.Nodes[0].Images[0].FullName
		if (stored != "") != c.counts || cloud.fullNameOf("n0000") != stored || slices.Contains(cloud.lookedUp(), c.fullName) != c.inReach {
			t.Errorf("%+v: the hub stores %q, and asks the depot for %v", c, stored, cloud.lookedUp())
		}
	}
}

func TestNoNodeChangesTheDigestOfANameThatItDoesNotHave(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		c := newCloud(4, always).settle().say("n0000", pulled("hub"))
		names := rapid.SampledFrom([]string{inShop, "ship.example/till:latest"})
		for range rapid.IntRange(1, 8).Draw(t, "reports") {
			report := rapid.SampledFrom([]api.ImageReport{pulled("a"), pulled("b"), unavailable(), {Phase: api.PhaseRunning}}).Draw(t, "report")
			c.say(nodeName(rapid.IntRange(1, 3).Draw(t, "node")), under(names.Draw(t, "name"), report))
			own := BindingOf(&c.Slices[0].Spec, api.ImageName{})
			if own != (Binding{Reported: content("hub")}) || States(c.Delivery, c.Slices)[0].Phase != api.PhaseSucceeded {
				t.Fatalf("the job's own name has %+v", own)
			}
		}
	})
}
