package engine

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"drayage.dev/drayage/internal/base/imageref"
)

func TestAShortNameMeansWhatPodmanWouldPull(t *testing.T) {
	at := "@sha256:" + strings.Repeat("a", 64)
	for _, c := range []struct{ name, mode, search, local, want string }{
		{"till", "", "", "", "[docker.io/library/till:latest]"},
		{"maps:2", "enforcing", "a.example b.example", "", "[shop.example/geo/maps:2]"},
		{"maps:2" + at, "", "", "", "[shop.example/geo/maps" + at + "]"},
		{"x/till:1", "", "a.example docker.io", "", "[a.example/x/till:1 docker.io/x/till:1]"},
		{"till:1", "", "a.example docker.io a.example index.docker.io", "", "[a.example/till:1 docker.io/library/till:1]"},
		{"till:1", "enforcing", "a.example", "", "[a.example/till:1]"},
		{"till:1", "enforcing", "a.example docker.io", "", "[docker.io/library/till:1]"},
		{"till:1", "enforcing", "a.example b.example", "", "Podman would ask"},
		{"till:1", "enforcing", "a.example b.example", "c.example/till:1 b.example/till:1", "[b.example/till:1]"},
		{"till:1", "", "a.example", "c.example/till:2 c.example/x/till:1", "[c.example/x/till:1]"},
		{"till:1", "", "a.example", "localhost/till:1 a.example/till:1", "[a.example/till:1]"},
		{"till:1", "", "a.example", "localhost/till:1", "under localhost"},
		{"cafe", "", "a.example", "a.example/one-whose-id-begins-so:1", "[a.example/cafe:latest]"},
	} {
		settings := shortNames{c.mode, map[string]string{"maps": "shop.example/geo/maps", "till": ""}}
		names, err := settings.choose(c.name, settings.candidates(c.name, strings.Fields(c.search)), strings.Fields(c.local))
		if have := fmt.Sprint(names, err); !strings.Contains(have, c.want) || (err == nil && imageref.Full(names[0]) != names[0]) {
			t.Errorf("%+v gives %s", c, have)
		}
	}
}

func TestPodmansFilesAreLaidOverEachOther(t *testing.T) {
	dir := t.TempDir()
	read := func(files map[string]string) string {
		for name, content := range files {
			path := filepath.Join(dir, name)
			if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil || os.WriteFile(path, []byte(content), 0o600) != nil {
				t.Fatal(name, err)
			}
		}
		return fmt.Sprint(readShortNames([]string{filepath.Join(dir, "user"), filepath.Join(dir, "etc")}, filepath.Join(dir, "cache")))
	}
	if have := read(map[string]string{
		"etc/registries.conf":           "short-name-mode = 'enforcing'\naliases = {a = 'etc', b = 'etc', c = 'etc', d = 'etc'}",
		"etc/registries.conf.d/1.conf":  "\ufeff[aliases]\r\n'b' = 'drop-in'\r\nc = 'drop-in'",
		"user/registries.conf.d/0.conf": "aliases = {c = 'user'}",
		"cache/short-name-aliases.conf": "aliases = {d = 'chosen'}",
	}); have != "{enforcing map[a:etc b:drop-in c:user d:chosen]} <nil>" {
		t.Error("it reads", have)
	}
	if have := read(map[string]string{"user/registries.conf": ""}); have != "{ map[c:user d:chosen]} <nil>" {
		t.Error("with the user's own file it reads", have)
	}
	if have := read(map[string]string{"user/registries.conf": "["}); !strings.Contains(have, "user/registries.conf") {
		t.Error("with a broken file it reads", have)
	}
}

func TestANodeJoinsWithTheRegistriesOfItsSearchAndAliases(t *testing.T) {
	settings := shortNames{Aliases: map[string]string{
		"maps": "geo.example/apps/maps", "ui": "shop.example/ui", "till": "shop.example/old-till", "gone": "", "own": "localhost/other",
	}}
	have := settings.registries([]string{"shop.example", "10.0.0.1:5000", "localhost:5000", "127.0.0.1", "[::1]:5000"})
	if want := "10.0.0.1:5000 geo.example shop.example shop.example/old-till"; strings.Join(have, " ") != want {
		t.Errorf("they are %v", have)
	}
}

func TestPodmansOwnLoginsAreFoundUnderEachSpelling(t *testing.T) {
	file := filepath.Join(t.TempDir(), "auth.json")
	const logins = `{"auths": {"https://index.docker.io/v1/": {}, "shop.example/apps": {}, "ship.example:5000": {}}, "credHelpers": {"ecr.example": "ecr"}}`
	if err := os.WriteFile(file, []byte(logins), 0o600); err != nil {
		t.Fatal(err)
	}
	for registry, want := range map[string]bool{
		"docker.io": true, "shop.example": true, "ship.example:5000": true, "ecr.example": true, "ship.example": false, "hop.example": false,
	} {
		if hasLogin([]string{file + ".gone", file}, registry) != want {
			t.Errorf("for %s it is not %t", registry, want)
		}
	}
}
