package kruise

import (
	"encoding/json"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// These hold in code too, since a user's own CRD has no defaults or rules.
func TestSpec(t *testing.T) {
	for given, want := range map[string]string{
		`{"image":"a"}`: `{"images":["a"],"retries":3,"attemptTimeoutSeconds":600,"nodeSelector":{},"parallelism":1}`,
		`{"image":"a","pullSecrets":["s"],"selector":{"names":["x"]},"parallelism":"4","pullPolicy":{"backoffLimit":0,"timeoutSeconds":5}}`: `{"images":["a"],"pullSecrets":[{"name":"s","optional":true}],"retries":0,"attemptTimeoutSeconds":5,"nodeNames":["x"],"parallelism":4}`,
		`{"image":"a","completionPolicy":{"type":"Never"}}`:                             `"keep":true`,
		`{"image":"a","completionPolicy":{"type":"Never","ttlSecondsAfterFinished":1}}`: "takes neither",
		`{"image":"a","selector":{}}`:                                                   `"nodeSelector":{}`,
		`{"image":"a","selector":{"matchLabels":{"a":"b"}}}`:                            `"nodeSelector":{"matchLabels":{"a":"b"}}`,
		`{"image":"a","parallelism":-1}`:                                                "0 or more",
		`{"image":"a","imagePullPolicy":"Always"}`:                                      `"imagePullPolicy":"Always"`,
		`{"image":"a","completionPolicy":{"activeDeadlineSeconds":600}}`:                `"activeDeadlineSeconds":600`,
		`{"image":"a","completionPolicy":{"type":"Never","activeDeadlineSeconds":600}}`: "takes neither",
		`{"image":"a","parallelism":0}`:                                                 `"parallelism":0`,
		`{"image":"a","parallelism":"10%"}`:                                             "percentages",
		`{"image":"a","selector":{"names":["x"],"matchLabels":{"a":"b"}}}`:              "not both",
		`{"image":"a","podSelector":{"matchLabels":{"a":"b"}}}`:                         `"podSelector":{"matchLabels":{"a":"b"},"allNamespaces":true}`,
		`{"image":"a","podSelector":{},"selector":{}}`:                                  "selector or podSelector",
		`{"image":"a","sandboxConfig":{"labels":{"a":"b"}}}`:                            `{"labels":{"a":"b"},"annotations":{"apps.kruise.io/pulling-image-by":"kruise-daemon"}}`,
		`{"image":"a","completionPolicy":{"activeDeadlineSeconds":599}}`:                "at least pullPolicy.timeoutSeconds",
		`{"image":"a","completionPolicy":{"type":"Sometimes"}}`:                         "completionPolicy.type",
	} {
		job := Kind{}.New()
		if err := json.Unmarshal([]byte(given), &job.Spec); err != nil {
			t.Fatal(err)
		}
		spec, err := Kind{}.Spec(job)
		have, _ := json.Marshal(spec)
		if err != nil {
			have = []byte(err.Error())
		}
		if !strings.Contains(string(have), want) {
			t.Errorf("%s\nhave %s\nwant %s", given, have, want)
		}
	}
}

func TestMessageIsUpstreams(t *testing.T) {
	for want, status := range map[string]api.ImageDeliveryStatus{
		"job is running, no progress":       {Phase: api.PhaseRunning},
		"job is running, progress 33.3%":    {Phase: api.PhaseRunning, Desired: 3, Failed: 1},
		"job has completed":                 {Phase: api.PhaseFailed, Reason: "Timeout", Desired: 1, Failed: 1},
		"job exceeds activeDeadlineSeconds": {Phase: api.PhaseFailed, Reason: "DeadlineExceeded"},
	} {
		if have := message(status); have != want {
			t.Errorf("have %q, want %q", have, want)
		}
	}
}

func TestTTLCountsFromCompletion(t *testing.T) {
	job, end := Kind{}.New(), metav1.Unix(100, 0)
	job.Status.CompletionTime = &end
	kept := Kind{}.Expiry(job)
	job.Spec.CompletionPolicy.TTLSecondsAfterFinished = new(int32(5))
	due := Kind{}.Expiry(job)
	job.Status.CompletionTime = nil
	if running := (Kind{}).Expiry(job); !kept.IsZero() || !due.Equal(time.Unix(105, 0)) || !running.IsZero() {
		t.Errorf("with no TTL %v, with one %v, and while it runs %v", kept, due, running)
	}
}
