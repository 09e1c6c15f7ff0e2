package chart

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"drayage.dev/drayage/build"
)

// Values are the chart's settings, in the shape of its values.yaml.
type Values = map[string]any

// Defaults reads the chart's values.yaml.
func Defaults() (values Values, _ error) {
	text, err := build.Manifests.ReadFile("chart/values.yaml")
	if err != nil {
		return nil, err
	}
	err = yaml.Unmarshal(text, &values)
	return values, err
}

// Merge lays given over values as Helm does, but refuses what the chart would
// ignore or misread.
func Merge(values, given Values) error { return merge(values, given, "") }

func merge(values, given Values, prefix string) error {
	// Kubernetes knows the keys of these, and the chart does not.
	open := len(values) == 0 || strings.Contains(prefix, ".resources.")
	for _, key := range slices.Sorted(maps.Keys(given)) {
		value := given[key]
		old, known := values[key]
		oldSection, wasSection := old.(Values)
		section, isSection := value.(Values)
		switch {
		case wasSection && isSection:
			if err := merge(oldSection, section, prefix+key+"."); err != nil {
				return err
			}
		case open && value == nil:
			delete(values, key)
		case !open && !known:
			return fmt.Errorf("the chart has no value %s; beside it are %s", prefix+key, strings.Join(slices.Sorted(maps.Keys(values)), ", "))
		case !open && reflect.TypeOf(old) != reflect.TypeOf(value):
			return fmt.Errorf("%s must be %s", prefix+key, kindOf(old))
		default:
			values[key] = value
		}
	}
	return nil
}

func kindOf(value any) string {
	switch value.(type) {
	case string:
		return "a string; quote it"
	case bool:
		return "true or false"
	case float64:
		return "a number"
	case Values:
		return "a map"
	}
	return "a list"
}
