package jobs

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// successor plans the next release for c's nodes. It knows of c's delivery alone, as if the earlier ones had expired.
func (c *cloud) successor(edit func(*api.ImageDeliverySpec)) *cloud {
	next, second := newCloud(0, inSeries), max(c.Delivery.CreationTimestamp.Unix(), 0)+1
	d := next.Delivery
	d.Name, d.UID, d.CreationTimestamp = fmt.Sprint("v", second), types.UID(fmt.Sprint("uid", second)), metav1.Unix(second, 0)
	next.Nodes, next.Series = c.Nodes, []Release{{Delivery: c.Delivery}}
	next.edit(edit)
	return next
}

func (c *cloud) history() (names []string) {
	for _, record := range c.Delivery.Status.Release.History {
		names = append(names, record.Delivery)
	}
	return names
}

func rollbackTo(digest string) func(*api.ImageDeliverySpec) {
	return func(s *api.ImageDeliverySpec) {
		s.Rollback = &api.Rollback{From: "bad", Images: []api.ImageDigest{{Image: "till", Digest: content(digest)}}}
	}
}

func TestHistoryOutlastsItsDeliveriesAndIsBounded(t *testing.T) {
	c := newCloud(1, inSeries).settle()
	for range 12 {
		c = c.successor(inSeries).say("n0000", pulled("one"))
	}
	c.Series = nil
	if have := strings.Join(c.settle().history(), " "); have != "v12 v11 v10 v9 v8 v7 v6 v5 v4 v3" {
		t.Errorf("the history is %s", have)
	}
	for range 3 {
		c = c.successor(func(s *api.ImageDeliverySpec) {
			for i := range 255 {
				s.Images = append(s.Images, api.Image(fmt.Sprint(strings.Repeat("long/", 40), i)))
			}
		})
		c.report("n0000", api.PhaseSucceeded)
	}
	if data, _ := json.Marshal(c.Delivery.Status.Release); !slices.Equal(c.history(), []string{"v15", "v14"}) || len(data) > maxHistoryBytes {
		t.Errorf("the history is %v, in %d bytes", c.history(), len(data))
	}
}

func TestReleaseEntersTheHistoryBeyondItsCanariesAndLeavesItWhenCancelled(t *testing.T) {
	c := newCloud(2, func(s *api.ImageDeliverySpec) { inSeries(s); withCanary(s) })
	c.makeCanaries("n0000")
	if have := c.settle().say("n0000", pulled("one")).history(); have != nil {
		t.Fatalf("with only the canary, the history is %v", have)
	}
	if have := c.say("n0001", pulled("one")).history(); !slices.Equal(have, []string{"d"}) {
		t.Fatalf("the history is %v", have)
	}
	if c.edit(func(s *api.ImageDeliverySpec) { s.CancelRun = RunID(c.Delivery) }); c.history() != nil {
		t.Fatalf("after a cancel, the history is %v", c.history())
	}
}

func TestEachEditOfAKeptReleaseIsRecorded(t *testing.T) {
	c := newCloud(1, func(s *api.ImageDeliverySpec) { s.Series, s.Keep = "till", true }).settle().say("n0000", pulled("one"))
	c.edit(func(s *api.ImageDeliverySpec) { s.Images = []api.Image{"till:2"} })
	history := c.say("n0000", pulled("two")).Delivery.Status.Release.History
	if len(history) != 2 || history[0].Images[0].Digest != content("two") || history[1].Images[0].Digest != content("one") {
		t.Fatalf("the history is %+v", history)
	}
	if c.edit(func(s *api.ImageDeliverySpec) { s.Series = "stock" }); c.history() != nil {
		t.Errorf("another series has %v", c.history())
	}
}

func TestRollbackIsTrustedOnlyWithADigestThatTheDepotHasHadForTheName(t *testing.T) {
	for name, c := range map[string]struct {
		depot, asked string
		trusted      bool
	}{"recorded": {"one", "one", true}, "made up": {"one", "other", false}, "only a node's word": {"", "one", false}} {
		rollback := newCloud(1, inSeries).depotSays(c.depot).say("n0000", pulled("one")).successor(rollbackTo(c.asked))
		rollback.Series = nil
		if confirmed := ConfirmedDigests(rollback.settle().Input); (confirmed["till"] == content(c.asked)) != c.trusted {
			t.Errorf("%s: the confirmed digests are %v", name, confirmed)
		}
	}
}

func TestRollbackDeliversItsDigestWhateverTheTagMeansNow(t *testing.T) {
	c := newCloud(2, func(s *api.ImageDeliverySpec) { inSeries(s); rollbackTo("old")(s) }).depotSays("moved")
	if b := BindingOf(&c.Slices[0].Spec, api.ImageName{}); b != (Binding{Reported: content("old")}) {
		t.Fatalf("without the depot's word, the nodes are told %+v", b)
	}
	moved := api.ImageReport{Phase: api.PhaseFailed, Reason: "DigestUnavailable", Digest: content("moved")}
	c.say("n0000", moved).say("n0001", api.ImageReport{Phase: api.PhaseRunning, Digest: content("moved"), Resolved: true}).fixed(t, "old")
	if b := BindingOf(&c.depotSays("old").Slices[0].Spec, api.ImageName{}); b != (Binding{Fixed: content("old"), InDepot: true}) {
		t.Fatalf("with it, the nodes are told %+v", b)
	}
	c.say("n0000", pulled("old")).say("n0001", pulled("old")).want(t, "Succeeded: Succeeded Succeeded")
}
