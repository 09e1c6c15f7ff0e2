package e2e

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	kruise "drayage.dev/drayage/pkg/apis/kruise/v1alpha1"
	kubeedge "drayage.dev/drayage/pkg/apis/kubeedge/v1alpha1"
)

func TestBadSpecsAreRefusedAtApply(t *testing.T) {
	w := newWorld(t)
	for template, want := range map[string]string{
		"images: [a]": "exactly one of nodeNames and labelSelector",
		"images: [a], nodeNames: [x], labelSelector: {}":            "exactly one of nodeNames and labelSelector",
		"images: [], nodeNames: [x]":                                "at least 1 items",
		"images: ['https://example.com/a'], nodeNames: [x]":         "must be an image reference",
		"images: [Shop/Till], nodeNames: [x]":                       "must be an image reference",
		"images: [a], nodeNames: [x], imageSecrets: login":          "namespace/name",
		"images: [a], nodeNames: [x], checkItems: [gpu]":            `"disk", "cpu", "mem"`,
		"images: [a], nodeNames: [x], failureTolerate: some":        "decimal from 0 to 1",
		"images: [a], nodeNames: [x], retryTimes: -1":               "greater than or equal to 0",
		"images: [a], nodeNames: [x], timeoutSecondsOnEachNode: -1": "greater than or equal to 0",
	} {
		w.refused(w.Apply(prePullManifest, w.name("j"), template), want)
	}
	for spec, want := range map[string]string{
		"parallelism: 1": "spec.image: Required",
		"image: a, selector: {names: [x], matchLabels: {a: b}}":                 "not both",
		"image: a, selector: {names: [x, x]}":                                   "Duplicate",
		"image: a, parallelism: 50%":                                            "percentages are not allowed",
		"image: a, completionPolicy: {type: Never, ttlSecondsAfterFinished: 1}": "takes neither",
		"image: a, parallelism: -1":                                             "0 or more",
		"image: a, podSelector: {}, selector: {}":                               "selector or podSelector, not both",
		"image: a, imagePullPolicy: Sometimes":                                  `"IfNotPresent", "Always"`,
		"image: a, completionPolicy: {activeDeadlineSeconds: 60}":               "at least pullPolicy.timeoutSeconds",
	} {
		w.refused(w.Apply(pullManifest, w.name("j"), w.id, spec), want)
	}
	for spec, want := range map[string]string{
		"images: [a]": "exactly one of nodeNames and nodeSelector",
		"images: [a], nodeNames: [x], failureTolerance: '5%'":               "decimal from 0 to 1",
		"images: [a], nodeNames: [x], keep: true, activeDeadlineSeconds: 9": "never ends",
		"images: [a], nodeNames: [x], reclaim: true":                        "needs keep",
		"images: [a], nodeNames: [x], offlineTimeout: 2d":                   "duration of at least 1s",
	} {
		w.refused(w.Apply(deliveryManifest, w.name("j"), w.id, spec), want)
	}
}

func TestDefaults(t *testing.T) {
	w := newWorld(t)
	var prePull kubeedge.ImagePrePullJob
	w.must(w.prePull("j", "images: [a], nodeNames: [x]").read(&prePull))
	if s := prePull.Spec.ImagePrePullTemplate; s.Concurrency != 1 || len(s.CheckItems) != 1 || s.CheckItems[0] != "disk" {
		t.Errorf("ImagePrePullJob has %+v", s)
	}
	var pull kruise.ImagePullJob
	w.must(w.pull("k", "image: a, selector: {names: [x]}").read(&pull))
	if s := pull.Spec; *s.PullPolicy.TimeoutSeconds != 600 || *s.PullPolicy.BackoffLimit != 3 ||
		s.ImagePullPolicy != "IfNotPresent" || s.CompletionPolicy.Type != "Always" {
		t.Errorf("ImagePullJob has %+v", s)
	}
}

func TestBadSpecThatPassesTheSchemaFailsTheJobUntilItIsMended(t *testing.T) {
	w := newWorld(t)
	node, image := w.node("a"), w.registry.Push("till:1", small)
	const template = "images: [%q], labelSelector: {matchExpressions: [{key: test, operator: %s, values: [%s]}]}"

	j := w.prePull("j", template, image.Ref, "Equals", w.id)
	w.contains(j.fails("InvalidSpec").Reason, `"Equals" is not a valid label selector operator`)
	j.awaitEvent(corev1.EventTypeWarning, "InvalidSpec")
	w.contains(w.pull("k", "image: 'till@sha256:abc', selector: {names: [x]}").completes(0, 0).Message, "InvalidSpec", "till@sha256:abc")

	w.prePull("j", template, image.Ref, "In", w.id)
	j.awaitView(func(v view) bool { return v.Phase == api.PhaseSucceeded })
	w.holds(node, image)
}
