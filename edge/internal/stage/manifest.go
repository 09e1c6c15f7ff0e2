package stage

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/images"
	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"github.com/opencontainers/image-spec/identity"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/edge/internal/registry"
	"drayage.dev/drayage/internal/reason"
)

// Limits, each well above what builders produce.
const (
	maxIndexDepth = 4
	maxLayers     = 1024
	maxLayerBytes = 1 << 40
)

// layer is one of an image's layers, and what the node has of it.
type layer struct {
	ocispec.Descriptor
	// chain names the snapshot that this layer makes on top of those before it.
	chain    digest.Digest
	have     int64
	unpacked bool
}

// layersOf stages the documents that lead from root to this node's layers, and
// notes the image's ID.
func (f *fetcher) layersOf(ctx context.Context, root ocispec.Descriptor) ([]layer, error) {
	current := root
	for depth := 0; images.IsIndexType(current.MediaType); depth++ {
		if depth == maxIndexDepth {
			return nil, invalid("indexes are nested more than %d deep", maxIndexDepth)
		}
		index, err := read[ocispec.Index](ctx, f, current, "the index")
		if err != nil {
			return nil, err
		}
		if current, err = choose(index.Manifests, platforms.DefaultSpec()); err != nil {
			return nil, err
		}
	}
	if !images.IsManifestType(current.MediaType) {
		return nil, invalid("the registry serves %q, which is no Docker or OCI image manifest", current.MediaType)
	}
	manifest, err := read[ocispec.Manifest](ctx, f, current, "the manifest")
	if err != nil {
		return nil, err
	}
	config, err := read[imageConfig](ctx, f, manifest.Config, "the config")
	if err != nil {
		return nil, err
	}
	f.imageID = manifest.Config.Digest.String()
	return stack(manifest.Layers, config.RootFS.DiffIDs)
}

type imageConfig struct {
	RootFS ocispec.RootFS `json:"rootfs"`
}

// read stages a document, where CRI will find it too, and decodes it.
func read[T ocispec.Index | ocispec.Manifest | imageConfig](ctx context.Context, f *fetcher, d ocispec.Descriptor, what string) (document T, err error) {
	switch {
	case d.Digest.Validate() != nil || d.Size <= 0:
		return document, invalid("%s has no valid digest and size", what)
	case d.Size > registry.MaxDocumentBytes:
		return document, registry.TooLarge(what)
	}
	if err := f.fetch(ctx, d); err != nil {
		return document, err
	}
	d.Data = nil // Only the stored bytes have been checked against the digest.
	data, err := content.ReadBlob(ctx, f.store.content, d)
	if err != nil {
		return document, f.store.blame(ctx, err)
	}
	if err := json.Unmarshal(data, &document); err != nil {
		return document, invalid("%s cannot be read: %v", what, err)
	}
	return document, nil
}

// choose picks the entry that containerd would: the best match for the node,
// and one that names no platform only if none does. Attestations name the
// platform unknown/unknown, so they match nothing.
func choose(entries []ocispec.Descriptor, node ocispec.Platform) (ocispec.Descriptor, error) {
	matcher := platforms.Only(node)
	var best *ocispec.Descriptor
	var offered []string
	for i, entry := range entries {
		switch p := entry.Platform; {
		case p != nil && !matcher.Match(*p):
			if name := platforms.Format(*p); p.OS != "unknown" && !slices.Contains(offered, name) && len(offered) < 32 {
				offered = append(offered, name)
			}
		case best == nil, p != nil && (best.Platform == nil || matcher.Less(*p, *best.Platform)):
			best = &entries[i]
		}
	}
	if best == nil {
		return ocispec.Descriptor{}, fault.Pull(reason.PlatformMismatch,
			fmt.Sprintf("the node is %s and the image is built for [%s]", platforms.Format(node), strings.Join(offered, ", ")))
	}
	return *best, nil
}

// stack pairs a manifest's layers with the snapshots that they make.
func stack(descriptors []ocispec.Descriptor, diffIDs []digest.Digest) ([]layer, error) {
	descriptors = slices.DeleteFunc(slices.Clone(descriptors), func(d ocispec.Descriptor) bool { return !images.IsLayerType(d.MediaType) })
	switch {
	case len(descriptors) == 0:
		return nil, invalid("the manifest lists no image layers, so this may be a chart or another artifact")
	case len(descriptors) > maxLayers:
		return nil, invalid("the manifest lists %d layers, and the limit is %d", len(descriptors), maxLayers)
	case len(descriptors) != len(diffIDs):
		return nil, invalid("the manifest lists %d layers and the config %d", len(descriptors), len(diffIDs))
	}
	layers := make([]layer, len(descriptors))
	for i, chain := range identity.ChainIDs(slices.Clone(diffIDs)) {
		d := descriptors[i]
		if d.Digest.Validate() != nil || chain.Validate() != nil || d.Size < 0 || d.Size > maxLayerBytes {
			return nil, invalid("layer %d has no valid digest, or no size from 0 to 1 TiB", i+1)
		}
		layers[i] = layer{Descriptor: d, chain: chain}
	}
	return layers, nil
}

func invalid(format string, args ...any) error {
	return fault.Pull(reason.InvalidImage, fmt.Sprintf(format, args...))
}
