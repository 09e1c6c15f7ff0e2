package kubeedge

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	kubeedge "drayage.dev/drayage/pkg/apis/kubeedge/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

func jobOf(t *testing.T, template string) *kubeedge.ImagePrePullJob {
	t.Helper()
	job := Kind{}.New()
	if err := json.Unmarshal([]byte(template), &job.Spec.ImagePrePullTemplate); err != nil {
		t.Fatal(err)
	}
	return job
}

// These hold in code too, since a user's own CRD has no defaults or rules.
func TestSpec(t *testing.T) {
	for template, want := range map[string]string{
		`{"images":["a"],"nodeNames":["x"]}`: `{"images":["a"],"retries":0,"timeoutSeconds":360,"nodeNames":["x"],"selection":"Once","parallelism":1}`,
		`{"images":["a"],"labelSelector":{},"concurrency":-1,"imageSecrets":"n/s","retryTimes":2,"timeoutSecondsOnEachNode":9}`: `{"images":["a"],"pullSecrets":[{"name":"s","namespace":"n"}],"retries":2,"timeoutSeconds":9,"nodeSelector":{},"selection":"Once","parallelism":1}`,
		`{"images":["a"],"nodeNames":["x"],"timeoutSecondsOnEachNode":9,"timeoutSeconds":7,"failureTolerate":"0.3"}`:            `"timeoutSeconds":7,"nodeNames":["x"],"selection":"Once","parallelism":1,"failureTolerance":"0.3"}`,
		`{"nodeNames":["x"]}`: "images is empty",
		`{"images":["a"]}`:    "exactly one of",
		`{"images":["a"],"nodeNames":["x"],"labelSelector":{}}`: "exactly one of",
		`{"images":["a"],"nodeNames":["x"],"imageSecrets":"s"}`: "namespace/name",
	} {
		spec, err := Kind{early: true}.Spec(jobOf(t, template))
		have, _ := json.Marshal(spec)
		if err != nil {
			have = []byte(err.Error())
		}
		if !strings.Contains(string(have), want) {
			t.Errorf("%s\nhave %s\nwant %s", template, have, want)
		}
	}
}

func TestStatusOfALargeFleetFitsAndKeepsTheFailures(t *testing.T) {
	nodes := make([]jobs.NodeState, 10000)
	for i := range nodes {
		image := jobs.ImageState{Image: "registry.example.com/till:1", ImageReport: api.ImageReport{Phase: api.PhaseSucceeded}}
		nodes[i] = jobs.NodeState{Name: fmt.Sprint("shop-", i), Phase: api.PhaseSucceeded, Images: []jobs.ImageState{image}}
	}
	nodes[9999].Phase = api.PhaseFailed
	job := Kind{}.New()
	Kind{true, true, true}.SetStatus(job, api.ImageDeliveryStatus{Phase: api.PhaseFailed, Reason: "Timeout"}, nodes)
	data, _ := json.Marshal(job.Status)
	left := fmt.Sprintf("%d nodes left out", len(nodes)-len(job.Status.Status))
	if len(data) > 512<<10 || job.Status.Status[0].NodeName != "shop-9999" || !strings.Contains(job.Status.Reason, left) {
		t.Errorf("%d bytes: %.300s", len(data), data)
	}
}
