package main

import (
	"os/exec"
	"strings"
	"testing"
)

// Devices are small, and a node has no business with the Kubernetes API.
func TestEdgecoreLinksNoKubernetesClient(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".").Output()
	if err != nil || !strings.Contains(string(out), "k8s.io/cri-api") {
		t.Fatalf("go list gives %v:\n%s", err, out)
	}
	for _, banned := range []string{"k8s.io/client-go", "k8s.io/apimachinery", "sigs.k8s.io/controller-runtime", "drayage.dev/drayage/pkg/apis"} {
		if strings.Contains(string(out), banned) {
			t.Errorf("edgecore imports %s", banned)
		}
	}
}
