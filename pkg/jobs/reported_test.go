package jobs

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/labels"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// finds is the failure of a node whose registry has other content than the job delivers.
func finds(word string) api.ImageReport {
	report := unavailable()
	report.Digest = content(word)
	return report
}

func (c *cloud) bound(t *testing.T, want Binding) {
	t.Helper()
	if have := BindingOf(&c.Slices[0].Spec, api.ImageName{}); have != want {
		t.Fatalf("nodes are told %+v, want %+v", have, want)
	}
}

func TestNodesWordIsOnlyReportedUntilTheDepotGivesTheSame(t *testing.T) {
	c := newCloud(3, nil).settle().say("n0000", pulled("x")).say("n0001", finds("mirrored"))
	c.bound(t, Binding{Reported: content("x")})
	c.depotSays("x").bound(t, Binding{Fixed: content("x"), InDepot: true})
	c.want(t, "Running: Succeeded Pending/Starting Pending/Starting")
}

func TestMostSitesOverruleTheFirstNodeAndOneSiteOverrulesNobody(t *testing.T) {
	c := newCloud(3, nil).settle().say("n0000", pulled("made up")).say("n0001", finds("true"))
	c.fixed(t, "made up")
	c.say("n0002", finds("true")).say("n0000", pulled("made up")).bound(t, Binding{Reported: content("true")})
	c.say("n0001", pulled("true")).say("n0002", pulled("true"))
	c.want(t, "Failed/DigestUnavailable: Failed/DigestUnavailable Succeeded Succeeded")
	if message := c.Delivery.Status.Message; !strings.Contains(message, content("made up")) || !strings.Contains(message, content("true")) {
		t.Errorf("the message is %q", message)
	}

	c = newCloud(4, nil)
	site := []string{"n0001", "n0002", "n0003"}
	for _, name := range site {
		c.Nodes[name] = Node{UID: c.Nodes[name].UID, Labels: labels.Set{api.SiteLabel: "mirrored"}}
	}
	c.settle().say("n0000", pulled("true"))
	for _, name := range site {
		c.say(name, finds("mirrored")).fixed(t, "true")
	}
}

// A node of protocol 1 does not read a reported digest, and so answers the same again.
func TestNodeThatKeepsOtherContentIsAskedOnceMoreAndThenFails(t *testing.T) {
	stale := api.ImageReport{Phase: api.PhaseSucceeded, Digest: content("stale")}
	c := newCloud(2, nil).settle().say("n0000", pulled("x")).say("n0001", stale)
	c.want(t, "Running: Succeeded Pending/Starting")
	c.say("n0001", stale).want(t, "Failed/DigestUnavailable: Succeeded Failed/DigestUnavailable")
}

func TestNameWithADigestGetsNoOther(t *testing.T) {
	c := newCloud(2, func(s *api.ImageDeliverySpec) { s.Images = []api.Image{api.Image("till@" + content("named"))} })
	c.depotSays("made up").say("n0000", pulled("made up")).bound(t, Binding{})
	c.want(t, "Running: Failed/DigestUnavailable Pending/Starting")

	c.Slices[0].Spec.Digests = []string{content("stored")}
	c.bound(t, Binding{})
	c.say("n0001", pulled("named")).bound(t, Binding{Fixed: content("named")})
}

func TestDigestsThatAnEarlierPlannerHasStoredAreCheckedAgain(t *testing.T) {
	md5 := "md5:" + strings.Repeat("0", 32)
	c := newCloud(2, nil).settle().say("n0000", pulled(md5))
	c.Slices[0].Spec.Digests, c.Slices[0].Spec.Resolutions = []string{md5}, []api.Resolution{{Digest: md5, Revision: 1}}
	c.bound(t, Binding{})
	c.settle().fixed(t, "")

	c.Slices[0].Spec.Digests = []string{content("made up")}
	c.Slices[0].Spec.Resolutions = []api.Resolution{{Digest: content("true"), State: "Withdrawn", Revision: 2}}
	c.bound(t, Binding{Reported: content("made up")})
	c.settle().bound(t, Binding{Fixed: content("true"), InDepot: true})
}
