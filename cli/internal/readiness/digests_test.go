package readiness

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"drayage.dev/drayage/cli/internal/state"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

func TestOnlyOneContentPassesUnderATag(t *testing.T) {
	one, two := []string{"a"}, []string{"b", "c"}
	for name, c := range map[string]struct {
		tag  Tag
		want string
	}{
		"the delivery's":    {Tag{Wanted: "x", Nodes: map[string][]string{"x": one, "y": two}}, "x"},
		"that of most":      {Tag{Nodes: map[string][]string{"x": one, "y": two}}, "y"},
		"none in a tie":     {Tag{Nodes: map[string][]string{"x": one, "y": one}}, ""},
		"beside an unknown": {Tag{Nodes: map[string][]string{"x": one, "": two}}, ",x"},
	} {
		passed := slices.DeleteFunc(slices.Sorted(maps.Keys(c.tag.Nodes)), func(held string) bool { return !c.tag.passes(held) })
		if have := strings.Join(passed, ","); have != c.want {
			t.Errorf("%s: %q pass, want %q", name, have, c.want)
		}
	}
	if held := (Tag{Nodes: map[string][]string{"y": one}}).bestOf([]string{"x", "y"}); held != "y" {
		t.Errorf("an image with two digests counts as %s, which no other node has", held)
	}
}

func TestAShortNameIsComparedOnlyAmongTheNodesThatMeanTheSame(t *testing.T) {
	const inShop = "shop.example/till:1"
	check := state.View{}
	check.Images = []api.Image{"till:1"}
	for name, answer := range map[string]api.ImageReport{"a": {Digest: "hub"}, "b": {Digest: "hub"}, "c": {FullName: inShop, Digest: "shop"}} {
		answer.Phase = api.PhaseSucceeded
		check.Nodes = append(check.Nodes, jobs.NodeState{Name: name, Images: []jobs.ImageState{{ImageReport: answer}}})
	}
	if tags := CompareDigests(check, map[string]Tag{"docker.io/library/till:1": {Wanted: "hub"}}, nil); len(tags) > 0 {
		t.Errorf("it objects to %+v", tags)
	}
	if tags := CompareDigests(check, map[string]Tag{inShop: {Wanted: "newer"}}, nil); len(tags) != 1 || len(rejectedDigests(tags)) != 1 || tags[0].FullName != inShop {
		t.Errorf("after a newer delivery it objects to %+v", tags)
	}
}
