package jobs

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"drayage.dev/drayage/internal/base/imageref"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/messages"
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
		counts          bool
		naming          Naming
	}{
		{"till:1", "shop.example/apps/till:1", true, BySearch},
		{"till:1", "shop.example/payroll:1", true, ByAlias},
		{"till:1", "shop.example/old-till:1", true, ByAlias},
		{"till:1", "docker.io/library/till:1", false, ByJob},
		{"till:1", "shop.example/till:2", false, ByJob},
		{"till:1", "other/till:1", false, ByJob},
		{"till:1", "shop.example/till:1\x1b[2J", false, ByJob},
		{"a.example/till:1", "shop.example/till:1", false, ByJob},
	} {
		cloud := newCloud(1, func(s *api.ImageDeliverySpec) { s.Images = []api.Image{api.Image(c.image)} }).settle().chooses("n0000", c.fullName)
		stored := cloud.Slices[0].Status.Nodes[0].Images[0].FullName
		if (stored != "") != c.counts || cloud.fullNameOf("n0000") != stored || Lookups(cloud.Input)[0].Naming != c.naming {
			t.Errorf("%+v: the hub stores %q, and asks the depot for %v", c, stored, Lookups(cloud.Input))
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

func TestAMajorityUnderAFullNameOutlastsTheRetriesThatItCauses(t *testing.T) {
	c := newCloud(3, always).settle()
	other := api.ImageReport{Phase: api.PhaseFailed, Reason: "DigestUnavailable", Digest: content("most")}
	c.chooses("n0000", inShop).say("n0000", under(inShop, pulled("odd")))
	c.chooses("n0001", inShop).chooses("n0002", inShop).say("n0001", under(inShop, other)).say("n0002", under(inShop, other))
	c.chooses("n0000", inShop)
	if b := BindingOf(&c.Slices[0].Spec, api.ImageName{FullName: inShop}); b != (Binding{Reported: content("most")}) {
		t.Errorf("the first node is told %+v", b)
	}
}

func TestASliceListsFewNamesHoweverManyANodeTries(t *testing.T) {
	c := newCloud(1, always).settle()
	for i := range 10 {
		c.say("n0000", api.ImageReport{Phase: api.PhaseRunning, FullName: fmt.Sprintf("r%d.example/till:latest", i), Digest: content("a"), Resolved: true})
	}
	if listed := c.Slices[0].Spec.FullNames; len(listed) > 2 || c.fullNameOf("n0000") != "r9.example/till:latest" {
		t.Errorf("it lists %v", listed)
	}
}

func TestARollbackRestoresTheDigestOfEachFullName(t *testing.T) {
	c := newCloud(2, inSeries).depotSays("hub").chooses("n0001", inShop)
	c.Resolved[api.ImageName{FullName: inShop}] = content("shop")
	record := c.settle().say("n0000", pulled("hub")).say("n0001", under(inShop, pulled("shop"))).Delivery.Status.Release.History[0]
	rollback := c.successor(func(s *api.ImageDeliverySpec) {
		s.Rollback = &api.Rollback{From: "bad", Images: []api.ImageDigest{record.Images[0].ImageDigest}, FullNames: []api.ImageDigest{record.FullNames[0].ImageDigest}}
	})
	const unknown = "ship.example/till:latest"
	rollback.chooses("n0000", unknown).chooses("n0001", inShop)
	for name, want := range map[string]string{"": "hub", inShop: "shop", unknown: "hub"} {
		if b := BindingOf(&rollback.Slices[0].Spec, api.ImageName{FullName: name}); b.digest() != content(want) {
			t.Errorf("under %q the nodes are told %+v", name, b)
		}
	}
	if confirmed := ConfirmedDigests(rollback.Input); confirmed[inShop] != content("shop") || confirmed["till"] != content("hub") {
		t.Errorf("the confirmed digests are %v", confirmed)
	}
}

func TestARuleForAFullNameGivesAnEndedTaskTheDepotAgain(t *testing.T) {
	c := newCloud(1, nil).settle().chooses("n0000", inShop).say("n0000", under(inShop, pulled("shop")))
	node := c.Nodes["n0000"]
	node.SignedImages, node.Protocol = imageref.Patterns{"shop.example/*"}, messages.Version
	c.Nodes["n0000"] = node
	c.say("n0000", api.ImageReport{Phase: api.PhasePending, Reason: "SignatureUnchecked", FullName: inShop})
	if stage := Assignments(&c.Slices[0])[Assignee{"n0000", node.UID}].Stage; stage != messages.Task_STAGE_REPAIRING {
		t.Errorf("the stage is %s", stage)
	}
}

func TestAFullNameIsListedOnceTheDepotHasHadItsSay(t *testing.T) {
	c, name := newCloud(1, always).depotSays("hub"), api.ImageName{FullName: inShop}
	c.Resolving = map[api.ImageName]bool{name: true}
	if lookups := Lookups(c.chooses("n0000", inShop).Input); c.fullNameOf("n0000") != "" || !slices.Equal(lookups, []Lookup{{Name: name, Image: inShop, Naming: BySearch, Unlisted: true}}) {
		t.Fatalf("the slice lists %v, and the lookups are %v", c.Slices[0].Spec.FullNames, lookups)
	}
	c.Resolving, c.Resolved[name] = nil, content("shop")
	if b := BindingOf(&c.settle().Slices[0].Spec, name); b != (Binding{Fixed: content("shop"), InDepot: true}) {
		t.Errorf("the node is told %+v", b)
	}
}

func TestAReleaseRecordsAFullNameBeforeAnyNodeHasIt(t *testing.T) {
	c := newCloud(2, inSeries).depotSays("hub")
	c.Resolved[api.ImageName{FullName: inShop}] = content("shop")
	want := api.ImageDigest{Image: inShop, Digest: content("shop")}
	early := RecordOf(c.chooses("n0001", inShop).Delivery).FullNames
	later := c.say("n0000", pulled("hub")).Delivery.Status.Release.History[0].FullNames
	if len(early) != 1 || early[0].ImageDigest != want || len(later) != 1 || later[0].ImageDigest != want || !later[0].Confirmed {
		t.Errorf("it records %v, and then %v", early, later)
	}
}

// withLateNodes has a verdict for which all nodes but the first were away. They are back.
func withLateNodes(t *testing.T, edit func(*api.ImageDeliverySpec), first api.ImageReport) *cloud {
	t.Helper()
	c := newCloud(3, edit).settle()
	c.setAway("n0001", "NodeOffline")
	c.setAway("n0002", "NodeOffline")
	c.say("n0000", first).after(1000 * time.Hour)
	if !Finished(c.Delivery) || len(c.lookedUp()) > 0 {
		t.Fatalf("the status is %+v, and the depot is asked for %v", c.Delivery.Status, c.lookedUp())
	}
	c.setAway("n0001", "")
	c.setAway("n0002", "")
	return c.settle()
}

func TestAFullNameThatIsFirstReportedAfterTheVerdictHasOneDigest(t *testing.T) {
	name := api.ImageName{FullName: inShop}
	c := withLateNodes(t, always, pulled("hub"))
	c.Resolving = map[api.ImageName]bool{name: true}
	if have := c.chooses("n0001", inShop).lookedUp(); !slices.Equal(have, []string{inShop}) {
		t.Fatalf("the depot is asked for %v", have)
	}
	c.Resolving, c.Resolved = nil, map[api.ImageName]string{name: content("shop")}
	c.settle().Resolved = map[api.ImageName]string{name: content("moved"), {}: content("moved")}
	c.chooses("n0002", inShop)
	want := []api.ResolvedImage{{Image: "till", Digest: content("hub")}, {Image: inShop, Digest: content("shop")}}
	if b := BindingOf(&c.Slices[0].Spec, name); b.Fixed != content("shop") || !slices.Equal(c.Delivery.Status.Images, want) || len(c.lookedUp()) > 0 {
		t.Errorf("the nodes are told %+v, the status has %v, and the depot is asked for %v", b, c.Delivery.Status.Images, c.lookedUp())
	}
}

func TestAfterTheVerdictNoNodeBindsAnotherAndNoSuccessIsUndone(t *testing.T) {
	for _, fullName := range []string{"", inShop} {
		name := api.ImageName{FullName: fullName}
		c := withLateNodes(t, always, unavailable()).say("n0001", under(fullName, pulled("stale"))).chooses("n0002", fullName)
		if b := BindingOf(&c.Slices[0].Spec, name); b != (Binding{}) {
			t.Errorf("under %q the second node is told %+v", fullName, b)
		}
		c.Resolved = map[api.ImageName]string{name: content("true")}
		c.settle().Resolved[name] = content("moved")
		want := map[string]Binding{inShop: {Proposed: content("true"), InDepot: true}}[fullName]
		if b := BindingOf(&c.settle().Slices[0].Spec, name); b != want || States(c.Delivery, c.Slices)[1].Phase != api.PhaseSucceeded {
			t.Errorf("under %q it is then told %+v, and the nodes are %+v", fullName, b, States(c.Delivery, c.Slices))
		}
	}
}

func TestAfterARollbacksVerdictOnlyARestoredDigestBindsAFullName(t *testing.T) {
	for _, restored := range []string{"", content("old")} {
		c := withLateNodes(t, func(s *api.ImageDeliverySpec) {
			inSeries(s)
			s.Rollback = &api.Rollback{From: "bad", Images: []api.ImageDigest{{Image: "till", Digest: restored}}}
		}, unavailable())
		c.say("n0001", under(inShop, pulled("stale"))).chooses("n0002", inShop)
		if b := BindingOf(&c.Slices[0].Spec, api.ImageName{FullName: inShop}); b != (Binding{Reported: restored}) {
			t.Errorf("with %q restored, the second node is told %+v", restored, b)
		}
	}
}

func TestNodesAreToldOfADeniedShortNameUntilTheDepotFindsIt(t *testing.T) {
	name := api.ImageName{FullName: inShop}
	for _, c := range []*cloud{newCloud(3, always), withLateNodes(t, always, pulled("hub"))} {
		c.Denied = map[api.ImageName]bool{name: true}
		c.settle().chooses("n0001", inShop).Denied = nil // As under a new leader.
		if b := BindingOf(&c.chooses("n0002", inShop).Slices[0].Spec, name); b != (Binding{Absent: true}) {
			t.Errorf("the nodes are told %+v", b)
		}
		c.Resolved = map[api.ImageName]string{name: content("shop")}
		if b := BindingOf(&c.settle().Slices[0].Spec, name); b.Absent || b.digest() != content("shop") {
			t.Errorf("they are then told %+v", b)
		}
	}
	c := newCloud(1, func(s *api.ImageDeliverySpec) { s.Images = []api.Image{inShop} })
	if c.Denied = map[api.ImageName]bool{{}: true}; c.settle().Slices[0].Spec.Resolutions != nil {
		t.Errorf("a job's full name has %v", c.Slices[0].Spec.Resolutions)
	}
}

func TestASecondSearchPastDeniedNamesKeepsTheJobsDigest(t *testing.T) {
	const first, second = "a.example/till:latest", "b.example/till:latest"
	c, name := newCloud(1, always), api.ImageName{FullName: inShop}
	c.Denied, c.Resolved = map[api.ImageName]bool{{FullName: first}: true, {FullName: second}: true}, map[api.ImageName]string{name: content("one")}
	c.settle().chooses("n0000", first).chooses("n0000", second).chooses("n0000", inShop)
	c.chooses("n0000", first).chooses("n0000", second).Resolved[name] = content("moved")
	if b := BindingOf(&c.chooses("n0000", inShop).Slices[0].Spec, name); b.Fixed != content("one") {
		t.Errorf("the node is told %+v", b)
	}
}
