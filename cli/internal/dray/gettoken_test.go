package dray

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestGuessHub(t *testing.T) {
	const ports = "spec: {ports: [{port: 443, nodePort: 30100}]}"
	for manifest, want := range map[string]string{
		"":                             "api.example.com:10100",
		"spec: {ports: [{port: 443}]}": "api.example.com:10100",
		ports:                          "api.example.com:30100",
		ports + "\nstatus: {loadBalancer: {ingress: [{ip: '2001:db8::1'}]}}":        "[2001:db8::1]:443",
		ports + "\nstatus: {loadBalancer: {ingress: [{hostname: lb.example.com}]}}": "lb.example.com:443",
	} {
		var service corev1.Service
		if err := yaml.Unmarshal([]byte(manifest), &service); err != nil {
			t.Fatal(err)
		}
		if have, _ := guessHub(&service, "api.example.com", "10100"); have != want {
			t.Errorf("%q gives %s, want %s", manifest, have, want)
		}
	}
}
