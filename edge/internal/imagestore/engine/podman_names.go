package engine

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pelletier/go-toml/v2"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
)

const writeInFull = "write the name with its registry"

// shortNames is the part of registries.conf that Podman's API does not give, or not before version 4.8.
type shortNames struct {
	Mode    string            `toml:"short-name-mode"`
	Aliases map[string]string `toml:"aliases"`
}

// readShortNames lays the files over each other as Podman does. The user's own registries.conf hides all of the device's.
func readShortNames(configDirs []string, cacheDir string) (shortNames, error) {
	settings := shortNames{Aliases: map[string]string{}}
	var files []string
	for _, dir := range configDirs {
		dropIns, _ := filepath.Glob(filepath.Join(dir, "registries.conf.d", "*.conf")) // A home with a stray bracket has none.
		files = append(dropIns, files...)
		if own := filepath.Join(dir, "registries.conf"); !created(own).IsZero() {
			files = slices.Insert(files, 0, own)
			break
		}
	}
	if cacheDir != "" {
		files = append(files, filepath.Join(cacheDir, "short-name-aliases.conf"))
	}
	for _, file := range files {
		var next shortNames
		data, err := os.ReadFile(file)
		if err == nil {
			err = toml.Unmarshal(bytes.TrimPrefix(data, []byte("\ufeff")), &next) // Podman's parser skips that mark too.
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return settings, fault.New(reason.InvalidImage, "edgecore cannot read %s for Podman's short names (%v)", file, err).Then("mend that file, or " + writeInFull)
		}
		settings.Mode = cmp.Or(next.Mode, settings.Mode)
		maps.Copy(settings.Aliases, next.Aliases)
	}
	return settings, nil
}

// candidates are the alias, or else the name in each registry to search.
func (s shortNames) candidates(name string, search []string) (names []string) {
	repository, _, _, _ := imageref.Written(name) // The hub has parsed it.
	if alias := s.Aliases[repository]; alias != "" {
		return []string{alias + strings.TrimPrefix(name, repository)}
	}
	for _, registry := range search {
		names = append(names, registry+"/"+name)
	}
	return names
}

// registries are those of imagestore.Info. The device's own are left out, since they would be others to the hub.
func (s shortNames) registries(search []string) []string {
	all := slices.Clone(search)
	for short, alias := range s.Aliases {
		if strings.HasSuffix(alias, "/"+short) {
			alias, _, _ = strings.Cut(alias, "/")
		}
		all = append(all, alias)
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(registry string) bool {
		host, _, _ := strings.Cut(registry, "/")
		host = (&url.URL{Host: host}).Hostname()
		address, _ := netip.ParseAddr(host)
		return host == "" || host == "localhost" || address.IsLoopback()
	})
}

// choose gives the full names to try. local are those of the image that Podman finds for the name now, if any.
// Where Podman itself would find none or would ask, Docker Hub's image is the answer if it can be.
func (s shortNames) choose(name string, candidates, local []string) ([]string, error) {
	onHub, names := imageref.Full(name), []string(nil)
	for _, candidate := range candidates {
		if full := imageref.Full(candidate); !slices.Contains(names, full) {
			names = append(names, full)
		}
	}
	// Podman goes on with the name of an image that it has, which may be any that ends with the short one.
	built := imageref.Full("localhost/" + name)
	others := slices.DeleteFunc(slices.Clone(local), func(other string) bool { return imageref.Qualify(name, other) != other || other == built })
	for _, known := range slices.Concat(names, []string{onHub}, others) {
		if slices.Contains(local, known) {
			return []string{known}, nil
		}
	}
	switch ambiguous := s.Mode == "enforcing" && len(names) > 1; {
	case slices.Contains(local, built):
		return nil, shadowed(name)
	case len(names) == 0, ambiguous && slices.Contains(names, onHub):
		return []string{onHub}, nil
	case ambiguous:
		return nil, fault.New(reason.InvalidImage, "Podman would ask whether %s is %s", name, strings.Join(names, " or ")).Then(writeInFull)
	}
	return names, nil
}

func shadowed(name string) error {
	return fault.New(reason.InvalidImage, "Podman takes %s for another image that it has, such as one under localhost", name).Then("remove that from the node, or " + writeInFull)
}

func (p podman) fullNames(ctx context.Context, name string) ([]string, error) {
	settings, err := readShortNames(p.configDirs, p.cacheDir)
	if err != nil {
		return nil, err
	}
	// Podman refuses either question if it has no answer.
	local, localErr := get[summary](ctx, p.client, libpod+"/images/"+name+"/json", nil)
	answer, err := get[struct{ Names []string }](ctx, p.client, libpod+"/images/"+name+"/resolve", nil)
	if refused, _ := errors.AsType[*refusal](localErr); localErr != nil && refused == nil {
		return nil, localErr
	}
	if err != nil {
		info, err := get[podmanInfo](ctx, p.client, libpod+"/info", nil)
		if err != nil {
			return nil, err
		}
		answer.Names = settings.candidates(name, info.search())
	}
	return settings.choose(name, answer.Names, local.listed().Names())
}

func (p podman) checkShortName(ctx context.Context, name, id string) error {
	started, err := p.client.idOf(ctx, libpod, name)
	if err == nil && started != id {
		return shadowed(name)
	}
	return err
}
