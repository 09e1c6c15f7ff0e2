package engine

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/opencontainers/go-digest"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/oci"
)

func (s *store) Bases(imagestore.Image) imagestore.Bases {
	if !s.info.Flat && !strings.Contains(s.driver, "overlay") {
		return nil
	}
	return bases{s}
}

// bases are each kept by a stage, which only a prune takes.
type bases struct{ *store }

func (b bases) Flat() bool                  { return b.info.Flat }
func (b bases) BlobUse() imagestore.BlobUse { return b.blobUse() }

func (b bases) List(ctx context.Context, registry string) (found []imagestore.Base) {
	images, _, _ := b.survey(ctx)
	for _, image := range images {
		noted := b.record(image.ID)
		listed, repositories := noted.add(image.listed()), map[string]bool{}
		for _, written := range listed.RepoDigests {
			// Any of an image's digests in a repository leads the depot to the same layers.
			name, _ := imageref.Parse(written)
			if name.Registry != registry || repositories[name.Path] {
				continue
			}
			repositories[name.Path] = true
			if base, usable := b.describe(ctx, listed, noted, name); usable {
				found = append(found, base)
			}
		}
	}
	return found
}

func (b bases) describe(ctx context.Context, listed imagestore.Listed, noted record, name imageref.Ref) (base imagestore.Base, usable bool) {
	image, _ := b.inspect(ctx, listed.ID)
	layers, chains := b.layersOf(image), image.chains()
	if len(layers) == 0 {
		return base, false
	}
	base = imagestore.Base{Name: name, Top: chains[len(chains)-1], Unpacked: created(layers[len(layers)-1].listing)}
	if root, content := b.loadRecorded(ctx, noted, name.Repository()); root != "" {
		base.Name, base.Layers = name.At(root), content.Layers
	} else {
		for _, chain := range chains {
			base.Layers = append(base.Layers, oci.Layer{Chain: chain})
		}
	}
	for _, written := range listed.Tags {
		if tag, _ := imageref.Parse(written); tag.Repository() == name.Repository() {
			base.Tags = append(base.Tags, tag.Tag)
		}
	}
	return base, true
}

// created is for a file that is written once. It is zero if that is not there.
func created(path string) time.Time {
	info, err := os.Stat(path)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

func (b bases) Keep(ctx context.Context, root digest.Digest, base imagestore.Base) bool {
	image, count, err := b.find(ctx, base)
	if err != nil || root == "" {
		return err == nil
	}
	// Under its diff ID, an engine finds a layer whichever blob it has come from.
	layers, chains := make([]oci.Layer, count), image.chains()
	for n := range layers {
		layers[n].Digest, layers[n].DiffID, layers[n].Chain = image.RootFS.Layers[n], image.RootFS.Layers[n], chains[n]
	}
	if _, err := b.loadStage(ctx, root, ofBase, layers, nil); err != nil {
		b.log.Warn("a delta's base is kept by its own image alone", "base", base.Name, "error", err)
	}
	return true
}

// Release leaves what it cannot remove to the import's end.
func (b bases) Release(ctx context.Context, root digest.Digest, base imagestore.Base) {
	_, stages, _ := b.survey(ctx)
	for _, stage := range stages {
		if stage.Labels[stageLabel] != root.String()+" "+ofBase {
			continue
		}
		if chains, _ := b.chainsOf(ctx, stage.ID); len(chains) > 0 && chains[len(chains)-1] == base.Top {
			_ = b.removeStage(ctx, stage.ID)
		}
	}
}

func (b bases) Dirs(ctx context.Context, base imagestore.Base) (dirs []string, _ error) {
	image, count, err := b.find(ctx, base)
	for n, layer := range b.layersOf(image) {
		if n == count-1 || (n < count && !b.Flat()) {
			dirs = append(dirs, layer.dir)
		}
	}
	return dirs, err
}

// find gives an image or a stage whose lowest layers are a base's, and counts those.
func (b bases) find(ctx context.Context, base imagestore.Base) (_ details, count int, _ error) {
	images, stages, err := b.survey(ctx)
	for _, listed := range slices.Concat(images, stages) {
		chains, _ := b.chainsOf(ctx, listed.ID)
		if n := slices.Index(chains, base.Top); n >= 0 {
			if image, _ := b.inspect(ctx, listed.ID); len(b.layersOf(image)) > n {
				return image, n + 1, nil
			}
		}
	}
	return details{}, 0, cmp.Or(err, errors.New("it has left the node"))
}
