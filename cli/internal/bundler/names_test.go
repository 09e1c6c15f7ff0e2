package bundler

import (
	"fmt"
	"strings"
	"testing"

	"drayage.dev/drayage/internal/base/imageref"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

func TestAShortNameIsOpenUnlessAllNodesTakeItForDockerHubs(t *testing.T) {
	const onHub, inShop = "docker.io/library/till:1", "shop.example/till:1"
	node := func(name string, reports ...api.ImageReport) jobs.NodeState {
		state := jobs.NodeState{Name: name, Images: []jobs.ImageState{{Image: "other:1", ImageReport: api.ImageReport{Digest: "b"}}}}
		for _, report := range reports {
			state.Images = append(state.Images, jobs.ImageState{Image: "till:1", ImageReport: report})
		}
		return state
	}
	for i, c := range []struct {
		image    string
		nodes    []jobs.NodeState
		open     bool
		reported string
	}{
		{"till:1", []jobs.NodeState{node("docker")}, false, onHub},
		{"till:1", []jobs.NodeState{node("podman")}, true, ""},
		{"till:1", []jobs.NodeState{node("podman"), node("docker", api.ImageReport{Digest: "a"})}, true, onHub},
		{"till:1", []jobs.NodeState{node("podman"), node("podman", api.ImageReport{Digest: "a"})}, false, onHub},
		{"till:1", []jobs.NodeState{node("unknown", api.ImageReport{FullName: inShop}), node("podman", api.ImageReport{Digest: "a"})}, true, onHub + " " + inShop},
		{inShop, []jobs.NodeState{node("podman")}, false, ""},
	} {
		if short, open := ShortNameOf(c.image, c.nodes, map[string]bool{"podman": true}); open != c.open || strings.Join(short.Reported, " ") != c.reported {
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
		err := CheckShortNames(open, strings.Fields(given), func(line string) { said = line })
		if names := strings.Contains(fmt.Sprint(err, said), alias); (err == nil) != settles || names == (given == alias) {
			t.Errorf("with %q: %v, %q", given, err, said)
		}
	}
}

func TestAnEarlierShortNameCountsOnlyWhereOneRepositoryFits(t *testing.T) {
	for bundled, want := range map[string]string{
		"a.example/till:2 a.example/till:3 a.example/maps:1": "a.example/till:1",
		"a.example/till:2 b.example/till:2":                  "",
		"a.example/maps:1":                                   "",
	} {
		var images []Wanted
		for image := range strings.FieldsSeq(bundled) {
			name, _ := imageref.Parse(image)
			images = append(images, Wanted{Name: name})
		}
		if earlier, ok := (ShortName{Name: "till:1"}).Beside(images); ok != (want != "") || (ok && earlier.Name.String() != want) {
			t.Errorf("beside %s it is %v: %t", bundled, earlier.Name, ok)
		}
	}
}
