package manifest

import (
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

const rendered = `---
# Source: shop/templates/unused.yaml
---
# Source: shop/templates/config.yaml
apiVersion: v1
kind: ConfigMap
data: {image: logo}
---
apiVersion: batch/v1
kind: CronJob
metadata: {annotations: {image: note}}
spec:
  jobTemplate: {spec: {template: {spec: {
    imagePullSecrets: [{name: login}],
    initContainers: [{image: "busybox"}],
    containers: [{image: "docker.io/library/busybox:latest"}, {image: local, imagePullPolicy: Never}],
    volumes: [{image: {reference: "registry.example.com/maps:3"}}]}}}}
--- # A custom kind
apiVersion: v1
kind: List
items:
  - {kind: Prometheus, spec: {image: "registry.example.com/prometheus:3", dashboard: {image: "Not An Image"}}}
  - {kind: ImagePrePullJob, spec: {imagePrePullTemplate: {images: [till]}}, status: {image: stale}}
`

func imagesIn(text string) (Wanted, error) {
	var wanted Wanted
	documents, err := parse("f", strings.NewReader(text))
	if err == nil {
		_, err = wanted.AddFrom(documents)
	}
	return wanted, err
}

func TestImagesAreFoundHoweverTheFileWasSaved(t *testing.T) {
	want := []string{"docker.io/library/busybox:latest", "registry.example.com/maps:3", "registry.example.com/prometheus:3", "till"}
	windows := strings.ReplaceAll(rendered, "\n", "\r\n")
	powershell, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	for name, text := range map[string]string{"clean": rendered, "BOM and CRLF": "\uFEFF" + windows, "UTF-16": powershell, "no last newline": strings.TrimSpace(rendered)} {
		if have, err := imagesIn(text); err != nil || !slices.Equal(have.Images, want) || !slices.Equal(have.Secrets, []string{"login"}) {
			t.Errorf("%s: have %v and %v: %v", name, have.Images, have.Secrets, err)
		}
	}
	pod := func(image string) string {
		return "{\n\t\"kind\": \"Pod\", \"spec\": {\"containers\": [{\"image\": \"" + image + "\"}]}}\n"
	}
	for _, text := range []string{pod("a") + pod("b"), "[" + pod("a") + "," + pod("b") + "]", pod("a") + "---\n" + pod("b")} {
		if have, err := imagesIn(text); err != nil || !slices.Equal(have.Images, []string{"a", "b"}) {
			t.Errorf("%s: have %v: %v", text, have.Images, err)
		}
	}
}

func TestNoImageIsPassedOverInSilence(t *testing.T) {
	const text = `kind: PodList
items: [{spec: {containers: [{image: a}, {image: local, imagePullPolicy: Never}]}}]
---
kind: Database
spec: {main: {image: {repository: db, tag: "1"}}, proxy: {image: proxy, tag: "2"}}`
	if have, err := imagesIn(text); err != nil || !slices.Equal(have.Images, []string{"a"}) || len(have.Skipped) != 3 {
		t.Errorf("have %v, and skipped %q: %v", have.Images, have.Skipped, err)
	}
	documents, _ := parse("f", strings.NewReader(text))
	all := Wanted{EvenNever: true}
	if _, err := all.AddFrom(documents); err != nil || !slices.Equal(all.Images, []string{"a", "local"}) {
		t.Errorf("a check would ask for %v: %v", all.Images, err)
	}
}

func TestErrorsNameTheLineInTheFile(t *testing.T) {
	for last, want := range map[string]string{
		"kind: Pod\nspec:\n  containers:\n    - image: \"till:\"\n": `f:28: spec.containers[0].image is "till:"`,
		"kind: Pod\nspec:\n\tcontainers: []\n":                      "line 27",
	} {
		if _, err := imagesIn(rendered + "---\n" + last); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %s in %v", want, err)
		}
	}
}
