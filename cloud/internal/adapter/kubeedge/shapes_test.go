package kubeedge

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// Each of upstream's fields, under KubeEdge 1.23's schema.
func TestEachField(t *testing.T) {
	for _, tc := range []struct{ given, want string }{
		{`"images":["b","a"]`, `"images":["b","a"]`},
		{`"nodeNames":["y","x"]`, `"nodeNames":["y","x"],"selection":"Once"`},
		{`"nodeNames":[],"labelSelector":{"matchLabels":{"a":"b"}}`, `"nodeSelector":{"matchLabels":{"a":"b"}},"selection":"Once"`},
		{`"checkItems":["cpu","mem"]`, `"checks":["cpu","mem"]`},
		{`"checkItems":["gpu"]`, `check "gpu" is unknown`},
		{`"failureTolerate":""`, `"parallelism":1}`},
		{`"failureTolerate":"0.1"`, `"failureTolerance":"0.1"`},
		{`"failureTolerate":"a tenth"`, "not a decimal"},
		{`"concurrency":0`, `"parallelism":1`},
		{`"concurrency":7`, `"parallelism":7`},
		{`"timeoutSeconds":0`, `"retries":0,"nodeNames"`},
		{`"timeoutSeconds":180`, `"timeoutSeconds":180`},
		{`"retryTimes":2`, `"retries":2`},
		{`"imageSecrets":"shop/login"`, `"pullSecrets":[{"name":"login","namespace":"shop"}]`},
	} {
		spec, err := Kind{nested: true, phases: true}.Spec(jobOf(t, `{"images":["a"],"nodeNames":["x"],`+tc.given+`}`))
		if err == nil {
			err = jobs.Validate(&api.ImageDelivery{Spec: spec}, "")
		}
		have, _ := json.Marshal(spec)
		if err != nil {
			have = []byte(err.Error())
		}
		if !strings.Contains(string(have), tc.want) {
			t.Errorf("%s\nhave %s\nwant %s", tc.given, have, tc.want)
		}
	}
}

func TestEachStateInTheLaterShapes(t *testing.T) {
	for _, tc := range []struct {
		phase        api.Phase
		reason, want string
	}{
		{api.PhasePending, "Queued", "/Init/ Pending []"},
		{api.PhaseRunning, "", "Pulling/Pull/ InProgress [Check=True]"},
		{api.PhaseSucceeded, "", "Successful/Pull/Success Successful [Check=True Pull=True]"},
		{api.PhaseFailed, "InsufficientDisk", "Failed/Check/Failure Failure [Check=False]"},
		{api.PhaseFailed, "Timeout", "Failed/TimeOut/Failure Failure [Check=True Pull=False]"},
	} {
		node, k := jobs.NodeState{Name: "x", Phase: tc.phase, Reason: tc.reason}, Kind{nested: true, phases: true}
		if tc.phase != api.PhasePending {
			node.Images = []jobs.ImageState{{Image: "a", ImageReport: api.ImageReport{Phase: tc.phase}}}
		}
		job := k.New()
		k.SetStatus(job, api.ImageDeliveryStatus{Phase: tc.phase}, []jobs.NodeState{node})
		one, two := job.Status.Status[0].NodeStatus, job.Status.NodeStatus[0]
		var flow []string
		for _, step := range two.ActionFlow {
			flow = append(flow, step.Action+"="+string(step.Status))
		}
		ended, _ := k.Verdict(job)
		if have := fmt.Sprintf("%s/%s/%s %s %v", one.State, one.Event, one.Action, two.Phase, flow); have != tc.want || ended != tc.phase.Ended() {
			t.Errorf("%+v gives %q, and ended is %t", tc, have, ended)
		}
	}
}
