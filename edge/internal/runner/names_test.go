package runner

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/pkg/messages"
)

const onHub, inShop, onShip = "docker.io/library/till:1", "shop.example/till:1", "ship.example/till:1"

// sendShort gives the node the task for till:1 under some name, and returns its report a minute later.
func (n *fakeNode) sendShort(image *messages.TaskImage) *messages.ImageReport {
	image.ShortName = "till:1"
	n.Replace([]*messages.Task{{Id: "t", Retries: 1, Images: []*messages.TaskImage{image}}}, false)
	return n.after(time.Minute).GetImages()[0]
}

func TestAShortNameIsTriedInEachRegistryUnderTheHubsDigestForThat(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(t)
		n.fullNames = []string{inShop, onShip, onHub}
		n.pullErr = func(name string, _ *messages.Credential) error {
			return map[string]error{inShop: fault.New(reason.ImageNotFound, "no"), onShip: fault.New(reason.RegistryUnreachable, "no")}[name]
		}
		hubs := &messages.TaskImage{Reference: onHub, Digest: content("hub")}
		if report := n.sendShort(hubs); report.GetFullName() != inShop || len(n.pulls) > 0 {
			t.Fatalf("it reports %v after the pulls %v", report, n.pulls)
		}
		n.stop()
		n.start(t)
		n.sendShort(&messages.TaskImage{Reference: inShop})
		n.sendShort(&messages.TaskImage{Reference: onShip})
		report := n.sendShort(hubs)
		if report.GetPhase() != messages.Phase_PHASE_SUCCEEDED || report.GetDigest() != content("hub") || !slices.Equal(n.pulls, []string{inShop, onShip, onShip, onHub}) {
			t.Errorf("it reports %v after the pulls %v", report, n.pulls)
		}
	})
}

func TestAShortNameStaysWithARegistryThatHasIt(t *testing.T) {
	for _, c := range []struct{ digest, reported, reason string }{
		{content("shop"), "", reason.RegistryUnreachable}, {"", content("one"), reason.RegistryUnreachable}, {"", "", reason.SignatureMissing},
	} {
		synctest.Test(t, func(t *testing.T) {
			n := newFakeNode(t)
			n.fullNames, n.pullErr = []string{inShop, onHub}, failWith(c.reason)
			if report := n.sendShort(&messages.TaskImage{Reference: inShop, Digest: c.digest, ReportedDigest: c.reported}); report.GetPhase() != messages.Phase_PHASE_FAILED || report.GetFullName() != inShop {
				t.Errorf("after %s it reports %v", c.reason, report)
			}
		})
	}
}

func TestARuleForAShortNameHoldsInAnyRegistry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(t)
		n.fullNames, n.rules = []string{inShop}, []*messages.SignatureRule{{Images: []string{"docker.io/library/*"}}}
		if report := n.sendShort(&messages.TaskImage{Reference: inShop}); report.GetReason() != reason.SignatureUnchecked {
			t.Errorf("it reports %v", report)
		}
	})
}

func TestADeliveredImageKeepsItsNameWhenAHubIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(t)
		n.fullNames = []string{inShop}
		n.sendShort(&messages.TaskImage{Reference: inShop})
		report := n.sendShort(&messages.TaskImage{Reference: onHub, Digest: content("hub")})
		if report.GetPhase() != messages.Phase_PHASE_SUCCEEDED || !slices.Equal(n.pulls, []string{inShop}) || !slices.Contains(n.Needs().Images, inShop) {
			t.Errorf("it reports %v after the pulls %v", report, n.pulls)
		}
	})
}

func TestARollbacksDigestDoesNotEndTheSearch(t *testing.T) {
	for _, why := range []string{reason.ImageNotFound, reason.RegistryUnreachable} {
		synctest.Test(t, func(t *testing.T) {
			n := newFakeNode(t)
			n.fullNames, n.pullErr = []string{inShop, onShip}, failWith(why)
			n.Replace([]*messages.Task{{Id: "t", Withdraws: "bad", Images: []*messages.TaskImage{{Reference: inShop, ShortName: "till:1", ReportedDigest: n.tag}}}}, false)
			if report := n.after(time.Minute).GetImages()[0]; report.GetFullName() != onShip {
				t.Errorf("after %s it reports %v", why, report)
			}
		})
	}
}

func TestOnlyATaskThatHasYetToSearchNeedsItsShortNames(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(t)
		images := []*messages.TaskImage{{Reference: onHub, ShortName: "till:1"}}
		n.Replace([]*messages.Task{{Id: "queued", Suspended: true, Images: images}}, false)
		n.after(time.Minute)
		prune := Record{Task: &messages.Task{Prune: true, Images: images}, Report: &messages.Report{Images: []*messages.ImageReport{{}}}}
		if needs := n.Needs(); !slices.Equal(needs.ShortNames, []string{"till:1"}) || prune.searches(0) {
			t.Errorf("it needs %+v", needs)
		}
	})
}
