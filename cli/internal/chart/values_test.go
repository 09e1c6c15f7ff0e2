package chart

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func TestMerge(t *testing.T) {
	for given, want := range map[string]string{
		"cloudcore: {replicas: 3}":                    `"replicas":3`,
		"cloudcore: {nodeSelector: {a: b, c: d}}":     `"nodeSelector":{"a":"b","c":"d"}`,
		"cloudcore: {resources: {limits: {cpu: 2}}}":  `"limits":{"cpu":2,"memory":"3Gi"}`,
		"cloudcore: {resources: {limits: null}}":      `"resources":{"requests":{"cpu":"100m"`,
		"cloudcore: {replica: 3}":                     "no value cloudcore.replica; beside it are advertiseAddress, ",
		"cloudcore: {image: registry.example.com/cc}": "cloudcore.image must be a map",
		"cloudcore: {image: {tag: 1.10}}":             "cloudcore.image.tag must be a string",
		"edgecore: {flags: --log-level=debug}":        "edgecore.flags must be a list",
		"edgecore: {enabled: 'false'}":                "edgecore.enabled must be true or false",
	} {
		var overrides Values
		values, err := Defaults()
		if err := errors.Join(err, yaml.Unmarshal([]byte(given), &overrides)); err != nil {
			t.Fatal(err)
		}
		err = Merge(values, overrides)
		merged, _ := json.Marshal(values)
		if have := fmt.Sprintf("%v %s", err, merged); !strings.Contains(have, want) {
			t.Errorf("%s gives %s, want %s", given, have, want)
		}
	}
}
