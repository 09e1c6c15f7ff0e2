package jobs

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

func TestPlace(t *testing.T) {
	nodes := map[string]Node{
		"away":  {Taints: []corev1.Taint{{Key: corev1.TaintNodeUnreachable, Effect: "NoExecute"}, {Key: "spare", Effect: "PreferNoSchedule"}}},
		"gpu":   {Labels: map[string]string{"zone": "north"}, Taints: []corev1.Taint{{Key: "gpu", Effect: "NoSchedule"}}},
		"north": {Labels: map[string]string{"zone": "north"}},
	}
	for given, want := range map[string]string{
		`{}`:                                "away north",
		`{"nodeName":"gpu"}`:                "gpu",
		`{"nodeName":"in-the-cloud"}`:       "",
		`{"nodeSelector":{"zone":"north"}}`: "north",
		`{"nodeSelector":{"zone":"north"},"tolerations":[{"key":"gpu","operator":"Exists"}]}`:                                   "gpu north",
		`{"nodeAffinity":{"nodeSelectorTerms":[{"matchExpressions":[{"key":"zone","operator":"DoesNotExist"}]}]}}`:              "away",
		`{"nodeAffinity":{"nodeSelectorTerms":[{"matchFields":[{"key":"metadata.name","operator":"In","values":["north"]}]}]}}`: "north",
	} {
		var p api.Placement
		if err := json.Unmarshal([]byte(given), &p); err != nil {
			t.Fatal(err)
		}
		if have := strings.Join(place(&p, nodes), " "); have != want {
			t.Errorf("%s gives %q, want %q", given, have, want)
		}
	}
}
