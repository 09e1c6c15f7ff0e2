package engine

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
)

// layersOf go from the lowest up. There are none under a driver that is neither an overlay nor vfs.
func (s *store) layersOf(image details) (layers []unpacked) {
	if s.info.Flat {
		return s.vfsLayers(s.info.Dir, image)
	}
	chains := image.chains()
	for n, dir := range image.overlayDirs() {
		layers = append(layers, unpacked{dir, s.listing(dir, chains[n])})
	}
	return layers
}

// sound reports whether an image's files are all there. The engines do not sync, so a power cut
// soon after their own pull leaves files that are empty or cut short. synced rules that out.
func (s *store) sound(ctx context.Context, image details, synced bool) (bool, error) {
	if there, err := s.hasDirs(image); !there || synced {
		return there, err
	}
	// What is synced now stays as it is for this run of edgecore, which no power cut outlasts.
	if slices.ContainsFunc(s.layersOf(image), s.unchecked) {
		if err := imagestore.Sync(s.info.Dir); err != nil {
			return false, err
		}
	}
	return s.intact(ctx, image)
}

func (s *store) hasDirs(image details) (bool, error) {
	for _, layer := range s.layersOf(image) {
		if _, err := os.Stat(layer.dir); err != nil {
			return false, s.checkInSight(layer.dir, err)
		}
	}
	return !image.torn, nil
}

// unchecked goes by the time too, since Podman gives a layer the same directory when it is made again.
func (s *store) unchecked(layer unpacked) bool {
	made, _ := s.checked.Get(layer)
	return made != created(layer.listing).UnixNano()
}

// intact is for an image whose files have been synced.
func (s *store) intact(ctx context.Context, image details) (bool, error) {
	if there, err := s.hasDirs(image); !there {
		return false, err
	}
	layers := s.layersOf(image)
	for n, layer := range layers {
		if !s.unchecked(layer) {
			continue
		}
		if intact, err := layer.intact(ctx, s.copied(layers, n)...); !intact {
			return false, err
		}
		s.checked.Add(layer, created(layer.listing).UnixNano())
	}
	return true, nil
}

// copied gives the lower layers whose files are in a layer's directory too.
func (s *store) copied(layers []unpacked, layer int) []unpacked {
	if s.info.Flat {
		return layers[:layer]
	}
	return nil
}

// diffIDs reads them from the engine's copy of an image's config, for an image that it cannot inspect.
func (s *store) diffIDs(id string) []digest.Digest {
	var config ocispec.Image
	data, _ := os.ReadFile(filepath.Join(s.info.Dir, s.configFile(digest.Digest(id))))
	_ = json.Unmarshal(data, &config) // With no config, it shares no layer.
	return config.RootFS.DiffIDs
}

// checkInSight keeps sound layers from being taken for lost where edgecore cannot see the engine's directory.
func (s *store) checkInSight(layerDir string, err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(filepath.Dir(filepath.Dir(layerDir)))
	}
	if err != nil {
		return fault.New(reason.RuntimeUnusable, "edgecore cannot see the runtime's layers (%v)", err).Then("run it as root, with %s in sight", s.info.Dir)
	}
	return nil
}

// measure gives zero for a layer that has gone.
func (s *store) measure(ctx context.Context, layer unpacked) usage {
	if cached, found := s.measured.Get(layer); found {
		return cached.(usage)
	}
	files, err := layer.measure(ctx)
	if err != nil {
		return usage{}
	}
	s.measured.Add(layer, files)
	return files
}

// ImageSizes counts an image whose layers have no directories as it is listed.
func (s *store) ImageSizes(ctx context.Context, ids []string) ([]int64, error) {
	images, _, err := s.survey(ctx)
	if err != nil {
		return nil, err
	}
	// The images that stay come first, so that the layers which they share are counted before.
	order := slices.Clone(ids)
	for _, image := range images {
		if !slices.Contains(ids, image.ID) {
			order = slices.Insert(order, 0, image.ID)
		}
	}
	sizes, counted := make([]int64, len(ids)), map[unpacked]bool{}
	for _, id := range order {
		image, err := s.inspect(ctx, id)
		if err != nil {
			return nil, err
		}
		i, layers := slices.Index(ids, id), s.layersOf(image)
		if i >= 0 && len(layers) == 0 {
			sizes[i] = image.Size
		}
		for n, layer := range layers {
			if i >= 0 && !counted[layer] {
				sizes[i] += s.measure(ctx, layer).bytes
				for _, lower := range s.copied(layers, n) {
					sizes[i] += s.measure(ctx, lower).bytes
				}
			}
			counted[layer] = true
		}
	}
	return sizes, nil
}
