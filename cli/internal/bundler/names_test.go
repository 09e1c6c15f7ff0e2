package bundler

import (
	"fmt"
	"strings"
	"testing"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

func TestAShortNameIsOpenUnlessAllNodesTakeItForDockerHubs(t *testing.T) {
	const onHub, inShop = "docker.io/library/till:1", "shop.example/till:1"
	begun := func(name, fullName string) jobs.NodeState {
		return jobs.NodeState{Name: name, Images: []jobs.ImageState{
			{Image: "other:1", ImageReport: api.ImageReport{Phase: api.PhaseRunning, Reason: "OutsideWindow"}},
			{Image: "till:1", ImageReport: api.ImageReport{Phase: api.PhasePending, FullName: fullName}},
		}}
	}
	reporting := func(report api.ImageReport) []jobs.NodeState {
		return []jobs.NodeState{{Name: "podman", Images: []jobs.ImageState{{Image: "till:1", ImageReport: report}}}}
	}
	for i, c := range []struct {
		image    api.Image
		nodes    []jobs.NodeState
		open     bool
		reported string
	}{
		{"till:1", []jobs.NodeState{{Name: "docker"}}, false, ""},
		{"till:1", []jobs.NodeState{begun("podman", "")}, false, ""},
		{"till:1", []jobs.NodeState{{Name: "podman"}}, true, ""},
		{"till:1", []jobs.NodeState{{Name: "podman"}, begun("podman", ""), begun("docker", "")}, true, onHub},
		{"till:1", []jobs.NodeState{begun("unknown", inShop), begun("podman", "")}, true, onHub + " " + inShop},
		{"till:1", reporting(api.ImageReport{Phase: api.PhaseRunning, Digest: "a"}), false, ""},
		{"till:1", reporting(api.ImageReport{Phase: api.PhaseSucceeded}), false, ""},
		{"till:1", reporting(api.ImageReport{Phase: api.PhaseRunning, Reason: "RuntimeUnavailable"}), true, ""},
		{"till:1", reporting(api.ImageReport{Phase: api.PhaseFailed, Reason: "InvalidImage"}), true, ""},
		{inShop, []jobs.NodeState{{Name: "podman"}}, false, ""},
	} {
		short, open := OpenShortNames([]api.Image{c.image}, c.nodes, func(node string) bool { return node == "podman" })[string(c.image)]
		if open != c.open || strings.Join(short.Reported, " ") != c.reported {
			t.Errorf("%d: %+v is open: %t", i, short, open)
		}
	}
}

func TestOnlyAFullNameFromTheUserSettlesAShortOne(t *testing.T) {
	const alias = "shop.example/alias:1"
	open := []ShortName{{Name: "till:1", Reported: []string{alias}}}
	for given, settles := range map[string]bool{
		"docker.io/library/till:1": true, "ship.example/apps/till:1": true, alias: true,
		"": false, "till:1": false, "shop/till:1": false, "shop.example/till:2": false, "shop.example/old-till:1": false,
	} {
		var said string
		err := CheckShortNames(open, strings.Fields(given), "", func(line string) { said = line })
		if names := strings.Contains(fmt.Sprint(err, said), alias); (err == nil) != settles || names == (given == alias) {
			t.Errorf("with %q: %v, %q", given, err, said)
		}
	}
}
