package series

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"drayage.dev/drayage/cli/internal/state"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

const repository = "example.com/till"

// fakeCluster plans each delivery of one series with the real rules.
type fakeCluster struct {
	deliveries []api.ImageDelivery
	created    int64
}

func (c *fakeCluster) series() Series { return Group(c.deliveries)[0] }

// deliver has the one node end in this phase. An image's digest is that of its name.
func (c *fakeCluster) deliver(name string, spec api.ImageDeliverySpec, phase api.Phase) {
	c.created++
	d := &api.ImageDelivery{Spec: spec}
	d.Namespace, d.Name, d.UID, d.CreationTimestamp = "shop", name, types.UID(name), metav1.Unix(c.created, 0)
	in := jobs.Input{Delivery: d, Nodes: map[string]jobs.Node{"a": {UID: "a"}}, Now: time.Unix(c.created, 0), OfflineTimeout: time.Hour}
	for i := range c.deliveries {
		in.Series = append(in.Series, jobs.Release{Delivery: &c.deliveries[i]})
	}
	out := jobs.Plan(in)
	report := api.NodeReport{Name: "a", UID: "a", Task: jobs.TaskID(d), Revision: 1}
	for _, image := range spec.Images {
		report.Images = append(report.Images, api.ImageReport{Phase: phase, Digest: digest.FromString(string(image)).String()})
	}
	d.Status, in.Slices = out.Status, out.Create
	in.Slices[0].Status.Nodes = []api.NodeReport{report}
	d.Status = jobs.Plan(in).Status
	for i := 0; i < len(c.deliveries) && phase == api.PhaseSucceeded; i++ {
		c.deliveries[i].Status.Release.Current = false
	}
	c.deliveries = append(c.deliveries, *d)
}

// play takes steps: a tag is a release and "back" a rollback, either with ! if it fails.
// "cancel" cancels the newest delivery, and "expire" deletes all others.
func (c *fakeCluster) play(t *testing.T, steps string) *fakeCluster {
	for i, step := range strings.Fields(steps) {
		phase, last := api.PhaseSucceeded, len(c.deliveries)-1
		if strings.HasSuffix(step, "!") {
			phase, step = api.PhaseFailed, strings.TrimSuffix(step, "!")
		}
		switch step {
		case "cancel":
			c.deliveries[last].Spec.CancelRun = jobs.RunID(&c.deliveries[last])
		case "expire":
			c.deliveries = c.deliveries[last:]
		case "back":
			rollback, err := c.series().Rollback()
			if err != nil {
				t.Fatalf("%s: %v", steps, err)
			}
			c.deliver(fmt.Sprint("back-", i), rollback.Spec, phase)
		default:
			work := api.Work{Series: "till", Images: []api.Image{api.Image(repository + ":" + step), repository + ":shared"}}
			c.deliver(fmt.Sprint(step, "-", i), api.ImageDeliverySpec{Work: work, NodeNames: []string{"a"}}, phase)
		}
	}
	return c
}

func TestRollbackGoesToTheLastReleaseThatWasDeliveredAndNotWithdrawn(t *testing.T) {
	for steps, want := range map[string]string{
		"v1":                              "",
		"v1 v2":                           "v1",
		"v1 expire v2 expire v3 expire":   "v2",
		"v1 v2 v3 expire back expire":     "v1",
		"v1 v2 back":                      "",
		"v1 v2 back expire v3 expire":     "v1",
		"v1 v2 v3 back v4 back":           "v1",
		"v1 v2! v3":                       "v1",
		"v1 v2 v3!":                       "v2",
		"v1 v2 v3 cancel":                 "v2",
		"v1 v2 v2":                        "v1",
		"v1 v3 v2 v3 back":                "v1",
		"v1 v2 back v2 v3":                "v2",
		"v1 v2 v3 back!":                  "v2",
		"v1 v2 v3 back cancel":            "v2",
		"v1 v2 v3 back! back":             "v1",
		"v1 v2 v3 back! cancel v4 expire": "v2",
	} {
		rollback, err := new(fakeCluster).play(t, steps).series().Rollback()
		if want == "" {
			if err == nil {
				t.Errorf("%s: it goes back to %v", steps, rollback.Spec.Images)
			}
			continue
		}
		image := repository + ":" + want
		if err != nil || rollback.Spec.Rollback.Images[0] != (api.ImageDigest{Image: image, Digest: digest.FromString(image).String()}) {
			t.Errorf("%s: want %s, have %v: %v", steps, want, rollback.Spec.Rollback, err)
		}
	}
}

func TestRollbackRefusesAReusedTagWhoseContentIsUnknown(t *testing.T) {
	for image, refused := range []bool{false, true} {
		c := new(fakeCluster).play(t, "v1 v2")
		c.deliveries[0].Status.Release.History[0].Images[image].Digest = ""
		if _, err := c.series().Rollback(); (err != nil) != refused {
			t.Errorf("with no digest for %s: %v", c.deliveries[0].Spec.Images[image], err)
		}
	}
}

func TestRollbackKeepsTheNewestReleasesNodesAndLimitsAndWaitsForNothing(t *testing.T) {
	c := new(fakeCluster)
	c.deliver("old", api.ImageDeliverySpec{
		Work: api.Work{Series: "till", Images: []api.Image{"till:1"}, PullSecrets: []api.PullSecret{{Name: "old"}}, AnyPlatform: true}, NodeSelector: &metav1.LabelSelector{},
	}, api.PhaseSucceeded)
	c.deliver("bad", api.ImageDeliverySpec{
		Work:      api.Work{Series: "till", Images: []api.Image{"till:2"}, PullSecrets: []api.PullSecret{{Name: "new"}}, ImagePullPolicy: api.PullAlways},
		NodeNames: []string{"a"}, MaxSites: new(int32(3)), Canary: &metav1.LabelSelector{}, PauseAfterCanary: true, ActiveDeadlineSeconds: new(int64(9)),
	}, api.PhaseSucceeded)
	rollback, err := c.series().Rollback()
	s := rollback.Spec
	if err != nil || s.Canary != nil || s.PauseAfterCanary || s.ActiveDeadlineSeconds != nil || s.PullsAlways("till:1") || *s.MaxSites != 3 || !s.AnyPlatform ||
		fmt.Sprint(s.NodeNames, s.PullSecrets) != "[a] [{new  true} {old  true}]" || s.Rollback.From != jobs.ReleaseKey(&c.deliveries[1]) {
		t.Errorf("have %+v: %v", s, err)
	}
}

// listing takes tags, with * for one that a container uses.
func listing(node, tags string) state.NodeImages {
	list := state.NodeImages{Name: node}
	for tag := range strings.FieldsSeq(tags) {
		name, used := strings.CutSuffix(repository+":"+tag, "*")
		image := state.Image{Names: []string{repository + "@" + digest.FromString(name).String()}, Series: "shop/till"}
		if used {
			image.UsedBy = "container"
		}
		list.Images = append(list.Images, image)
	}
	return list
}

func TestNodeRunsTheReleaseThatItsContainersTellApart(t *testing.T) {
	var tasks []jobs.NodeState
	nodes := map[string]string{"old": "v2* v3 shared*", "new": "v2 v3* shared*", "doubt": "v2 v3 shared*", "idle": "v1 shared", "part": "v3"}
	for name := range nodes {
		tasks = append(tasks, jobs.NodeState{Name: name, UID: "uid"})
	}
	nodes["stranger"] = "v3* shared*"
	for steps, want := range map[string]string{
		"v1 v2 v3":      "5 v3-2: v3-2 Current 3 1, v2-1 Previous 3 2, v1-0 Earlier 1 0,",
		"v1 v2 v3 back": "5 back-3: back-3 Current 3 1, v3-2 Withdrawn 3 2, v1-0 Previous 1 0,",
	} {
		status := new(fakeCluster).play(t, steps).series().Status(tasks)
		for name, tags := range nodes {
			status.Count(listing(name, tags))
		}
		have := fmt.Sprint(status.Nodes, " ", status.Current, ":")
		for _, r := range status.Releases {
			have += fmt.Sprintf(" %s %s %d %d,", r.Name, r.State, r.Have, r.Run)
		}
		if have != want {
			t.Errorf("%s: have %s", steps, have)
		}
	}
}

func TestRetirementFindsNodesWhoseDeliveriesAreGoneAndOnlyInItsNamespace(t *testing.T) {
	ours, theirs := Series{Namespace: "shop", Name: "till"}.Retire(), Series{Namespace: "lab", Name: "till"}.Retire()
	ours.AddTasks([]jobs.NodeState{{Name: "b", UID: "b"}, {Name: "never-joined"}})
	ours.AddImages(listing("a", "v1"))
	theirs.AddImages(listing("a", "v1"))
	d := &api.ImageDelivery{Spec: ours.Spec()}
	if err := jobs.Validate(d, ""); err != nil || !slices.Equal(d.Spec.NodeNames, []string{"a", "b"}) || len(theirs.Nodes) > 0 {
		t.Errorf("have %+v and %v: %v", d.Spec, theirs.Nodes, err)
	}
}

func TestReleasesOfAShortNameAreComparedUnderTheFullNamesThatBothHave(t *testing.T) {
	// A record is written as the short name's digest, and then as NAME=DIGEST for each full name.
	recordOf := func(text string) api.ReleaseRecord {
		words := strings.Fields(text)
		record := api.ReleaseRecord{Images: []api.RecordedImage{{ImageDigest: api.ImageDigest{Image: "till:1", Digest: words[0]}}}}
		for _, word := range words[1:] {
			name, digest, _ := strings.Cut(word, "=")
			record.FullNames = append(record.FullNames, api.RecordedImage{ImageDigest: api.ImageDigest{Image: name, Digest: digest}})
		}
		return record
	}
	for pair, want := range map[[2]string]bool{
		{"1 a=1 b=2", "2 b=2"}: true, {"hub a=1", "hub"}: true, {"1 a=1", "1 b=1"}: true,
		{"hub a=1", "hub a=2"}: false, {"hub a=1", "moved a=1"}: false, {"1 a=1", "2 b=2"}: false,
	} {
		if sameContent(recordOf(pair[0]), recordOf(pair[1])) != want {
			t.Errorf("%q are the same: %t", pair, !want)
		}
	}
}
