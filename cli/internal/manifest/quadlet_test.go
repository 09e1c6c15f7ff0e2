package manifest

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"drayage.dev/drayage/internal/base/imageref"
)

const tillUnit = `# The till
[Unit]
Description=Image=no:1

[Container]
Image=old.example/till:1
; Image=no:2
Image = "a.example/till\
  :2"
Pull=never
Mount=type=image,source=a.example/maps:3,destination=/maps
Mount=type=bind,source=/srv,destination=/srv
`

func TestQuadletIsReadHoweverItWasSaved(t *testing.T) {
	windows := strings.ReplaceAll(tillUnit, "\n", "\r\n")
	powershell, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(windows)
	for name, text := range map[string]string{
		"clean": tillUnit, "BOM and CRLF": "\uFEFF" + windows, "UTF-16": powershell, "no last newline": strings.TrimSpace(tillUnit),
		"no-break spaces": strings.ReplaceAll(tillUnit, " ", "\u00a0"), "a fence": "```ini\n" + tillUnit + "```\n",
	} {
		for _, path := range []string{"-", dirWith(t, map[string]string{"till.container": text})} {
			if have, err := read(Wanted{}, path, text); err != nil || strings.Join(have.Images, " ") != "a.example/till:2 a.example/maps:3" {
				t.Errorf("%s, from %s: have %v: %v", name, path, have.Images, err)
			}
		}
	}
	if have, _ := imagesIn(tillUnit); have.Wanted.Images[0].Place() != "standard input:8: Container.Image" {
		t.Errorf("it stands at %s", have.Wanted.Images[0].Place())
	}
}

func TestQuadletsLeadToTheirImages(t *testing.T) {
	const pod = "{apiVersion: v1, kind: Pod, spec: {containers: [{image: 'pod:1'}]}}"
	for name, c := range map[string]struct {
		// The unit that is read is a.container, unless it is named.
		files                  map[string]string
		named, images, notices string
	}{
		"other units": {files: map[string]string{
			"a.container": "[Container]\nImage=b.image\nVolume=c.volume:/c\nVolume=plain.volume:/d", "b.image": "[Image]\nImage=b:1\nPolicy=missing", "c.volume": "[Volume]\nDriver=image\nImage=c:1",
		}, images: "b:1 c:1"},
		"a circle":  {files: map[string]string{"a.container": "[Container]\nImage=b.image", "b.image": "[Image]\nImage=b.image"}},
		"a drop-in": {files: map[string]string{"a.container": "[Container]\nImage=a:1", "a.container.d/9.conf": "[Container]\nImage=a:3", "container.d/1.conf": "[Container]\nImage=a:2"}, images: "a:3"},
		"a .kube": {
			files: map[string]string{"a.kube": "[Kube]\nYaml=/etc/on/the/device/pod.txt\nYaml=gone.yaml", "pod.txt": pod}, named: "a.kube", images: "pod:1", notices: "gone.yaml",
		},
		"an instance":  {files: map[string]string{"a@till.container": "[Container]\nImage=a.example/%i:1"}, named: "a@till.container", images: "a.example/till:1"},
		"a template":   {files: map[string]string{"a.container": "[Container]\nImage=a.example/%i:${TAG}"}, notices: "a.example/%i:${TAG}"},
		"a build":      {files: map[string]string{"a.container": "[Container]\nImage=a.build\nMount=type=image,src=localhost/maps"}, notices: "a.build localhost/maps"},
		"a lost unit":  {files: map[string]string{"a.container": "[Container]\nImage=b.image"}, notices: "b.image"},
		"always pulls": {files: map[string]string{"a.container": "[Container]\nImage=a:1\nPull=newer"}, images: "a:1", notices: "a:1"},
	} {
		dir := t.TempDir()
		for file, content := range c.files {
			path := filepath.Join(dir, file)
			if os.MkdirAll(filepath.Dir(path), 0o700) != nil || os.WriteFile(path, []byte(content), 0o600) != nil {
				t.Fatal("cannot write", path)
			}
		}
		if c.named == "" {
			c.named = "a.container"
		}
		have, err := read(Wanted{}, filepath.Join(dir, c.named), "")
		var notices []string
		for _, n := range append(have.Possible, have.Always...) {
			notices = append(notices, n.Image.Image)
		}
		if err != nil || strings.Join(have.Images, " ") != c.images || strings.Join(notices, " ") != c.notices {
			t.Errorf("%s: have %v and the notices %v: %v", name, have.Images, notices, err)
		}
	}
	if _, err := imagesIn("[Container]\nImage=till:1 # new"); err == nil || !strings.Contains(err.Error(), `standard input:2: Container.Image is "till:1 # new"`) {
		t.Errorf("a comment, which systemd takes for part of the value, gives %v", err)
	}
}

func TestOnlyAUnitsShortNamesAreForPodman(t *testing.T) {
	pod := func(image string) string {
		return "{apiVersion: v1, kind: Pod, spec: {containers: [{image: '" + image + "'}]}}"
	}
	have, err := read(Wanted{}, dirWith(t, map[string]string{
		"a.yaml": pod("played:1"), "b.kube": "[Kube]\nYaml=a.yaml", "c.container": "[Container]\nImage=till:1",
		"d.container": "[Container]\nImage=docker.io/library/full:1", "e.yaml": pod("other:1"),
		"f.container": "[Container]\nImage=full:1", "g.container": "[Container]\nImage=redis:7", "h.yaml": "services: {a: {image: 'redis:7'}}",
		"i.container": "[Container]\nImage=maps:1", "j.container": "[Container]\nImage=docker.io/library/maps:1",
	}), "")
	var only []string
	for _, image := range have.Images {
		if ref, _ := imageref.Parse(image); have.OnlyForPodman(ref) {
			only = append(only, image)
		}
	}
	if err != nil || strings.Join(slices.Sorted(maps.Keys(have.ForPodman)), " ") != "full:1 maps:1 played:1 redis:7 till:1" || strings.Join(only, " ") != "played:1 till:1" {
		t.Errorf("they are %v, and nothing else names %v: %v", have.ForPodman, only, err)
	}
}
