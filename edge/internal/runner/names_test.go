package runner

import (
	"cmp"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/protobuf/proto"

	"drayage.dev/drayage/internal/base/imageref"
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

// fakeHub answers a node's full names for a while, with what its depot has had for each. Any other has been denied.
func (n *fakeNode) fakeHub(d time.Duration, depot map[string]*messages.TaskImage, shortNames ...string) []*messages.ImageReport {
	for end := time.Now().Add(d); time.Now().Before(end); n.after(time.Second) {
		task, reports := &messages.Task{Id: "t"}, n.after(0).GetImages()
		for i, short := range shortNames {
			name := imageref.Full(short)
			if i < len(reports) {
				name = cmp.Or(reports[i].GetFullName(), name)
			}
			image := proto.CloneOf(cmp.Or(depot[name], &messages.TaskImage{Absent: true}))
			if image.Reference = name; imageref.IsShort(short) {
				image.ShortName = short
			}
			task.Images = append(task.Images, image)
		}
		if had, _ := n.Held(); len(had) == 0 || !proto.Equal(had[0], task) {
			n.Replace([]*messages.Task{task}, false)
		}
	}
	return n.after(0).GetImages()
}

// heldNode searches three registries, and gets only what its stick has until its window opens.
func heldNode(t *testing.T) *fakeNode {
	n := newFakeNode(t)
	n.fullNames, n.hold = []string{inShop, onShip, onHub}, &fault.Error{Reason: reason.OutsideWindow, RetryAfter: 24 * time.Hour}
	n.pullErr = func(name string, _ *messages.Credential) error {
		if name == onShip && n.bundles.Local.Has(ocispec.Descriptor{}) {
			return nil
		}
		return n.hold
	}
	return n
}

func (n *fakeNode) openWindow() {
	n.set(func() { n.hold = nil })
	n.config.Unheld.Notify()
}

var bundledOnShip = map[string]*messages.TaskImage{onShip: {Digest: content("bundled")}}

func TestAStickServesAShortNameWhereTheNodeCannotSearch(t *testing.T) {
	for _, opens := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			n := heldNode(t)
			n.fakeHub(time.Minute, bundledOnShip, "till:1")
			n.set(func() { n.connected, n.pulls = time.Time{}, nil })
			if opens {
				n.openWindow()
			}
			if n.after(time.Hour); len(n.pulls) > 0 {
				t.Errorf("with no hub and no stick it pulls %v", n.pulls)
			}
			n.bundles.Plug()
			if report := n.after(time.Minute).GetImages()[0]; report.GetPhase() != messages.Phase_PHASE_SUCCEEDED || n.images[onShip] != content("bundled") {
				t.Errorf("it reports %v after the pulls %v", report, n.pulls)
			}
		})
	}
}

func TestANodeSearchesByItselfOnceItCan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := heldNode(t)
		if report := n.fakeHub(time.Minute, bundledOnShip, "till:1")[0]; report.GetFullName() != onShip {
			t.Fatalf("it reports %v", report)
		}
		n.stop()
		n.openWindow()
		n.bundles.Plug()
		n.start(t)
		if report := n.fakeHub(time.Minute, bundledOnShip, "till:1")[0]; report.GetFullName() != inShop || len(n.images) != 1 || n.images[inShop] == "" {
			t.Errorf("it reports %v, and has %v", report, n.images)
		}
	})
}

func TestNoStickMakesANodePassOverARegistryThatMayHaveTheImage(t *testing.T) {
	for _, first := range []*messages.TaskImage{{}, {Absent: true, ReportedDigest: content("one")}, {ProposedDigest: content("shop")}} {
		synctest.Test(t, func(t *testing.T) {
			n := heldNode(t)
			n.bundles.Plug()
			depot := map[string]*messages.TaskImage{inShop: first, onShip: bundledOnShip[onShip]}
			if report := n.fakeHub(time.Minute, depot, "till:1")[0]; report.GetFullName() != inShop || report.GetReason() != reason.OutsideWindow {
				t.Errorf("with %v it reports %v", first, report)
			}
		})
	}
}

func TestAStickServesAShortNameThatWaitsBehindAnotherImage(t *testing.T) {
	for _, first := range []string{"registry.example/slow:1", "till:2"} {
		synctest.Test(t, func(t *testing.T) {
			n := newFakeNode(t)
			n.fullNames, n.gain = []string{inShop, onShip}, 1
			n.pullErr = func(name string, _ *messages.Credential) error {
				return map[bool]error{false: fault.New(reason.HubBusy, "")}[name == onShip]
			}
			n.fakeHub(10*time.Second, bundledOnShip, first, "till:1")
			n.set(func() { n.connected = time.Time{} })
			n.bundles.Plug()
			if report := n.after(time.Hour).GetImages()[1]; report.GetPhase() != messages.Phase_PHASE_SUCCEEDED {
				t.Errorf("behind %s it reports %v", first, report)
			}
		})
	}
}

func TestAnImageThatWaitsForItsNameKeepsNoStickWaiting(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(t)
		n.fullNames, n.connected = []string{inShop}, time.Time{}
		n.Replace([]*messages.Task{{Id: "t", Images: []*messages.TaskImage{{Reference: onHub, ShortName: "till:1"}, {Reference: "large", Digest: content("bundled")}}}}, false)
		n.after(time.Minute)
		n.bundles.Plug()
		if n.after(time.Minute); !slices.Equal(n.pulls, []string{"large"}) {
			t.Errorf("the pulls are %v", n.pulls)
		}
	})
}

func TestANodeWithItsOwnLoginDoesNotGoByTheDepotsWord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := heldNode(t)
		n.ownAccess = inShop
		n.bundles.Plug()
		if report := n.fakeHub(time.Minute, bundledOnShip, "till:1")[0]; report.GetFullName() != inShop || len(n.images) > 0 {
			t.Errorf("it reports %v, and has %v", report, n.images)
		}
	})
}

func TestASearchBeginsAfterAMissedProbeAndAfterPartOfAStick(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := heldNode(t)
		n.gain = 1
		if report := n.fakeHub(time.Minute, bundledOnShip, "till:1")[0]; report.GetFullName() != onShip || report.GetBytesTotal() == 0 {
			t.Fatalf("it reports %v", report)
		}
		n.set(func() { n.silent = time.Now() })
		n.openWindow()
		n.after(time.Minute)
		n.set(func() { n.silent = time.Time{} })
		if report := n.after(time.Minute).GetImages()[0]; report.GetFullName() != inShop {
			t.Errorf("it reports %v", report)
		}
	})
}

func TestAllImagesAreNamedOnceTheRuntimeIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := newFakeNode(t)
		n.fullNames, n.namesErr, n.pullErr = []string{inShop}, fault.New(reason.RuntimeUnavailable, ""), failWith(reason.HubBusy)
		n.fakeHub(5*time.Second, nil, "registry.example/slow:1", "till:1")
		n.set(func() { n.namesErr = nil })
		if report := n.after(time.Minute).GetImages()[1]; report.GetFullName() != inShop {
			t.Errorf("it reports %v", report)
		}
	})
}
