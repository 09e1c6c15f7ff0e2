package stage

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/containerd/v2/core/content"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/registry"
	"drayage.dev/drayage/pkg/messages"
)

var errNotOnShelf = errors.New("the node has no such blob of the image")

// Have implements peer.Shelf.
func (s *Stager) Have(ctx context.Context, query *messages.PeerQuery) int64 {
	ctx, blob := inNamespace(ctx), digest.Digest(query.GetBlob())
	if !s.belongs(ctx, query) {
		return 0
	}
	have, _ := s.store.stored(ctx, blob) // A runtime that is down has nothing to give.
	if have == 0 {
		// The commit may have come between the two questions that stored asks.
		have, _ = s.store.stored(ctx, blob)
	}
	return have
}

// Open implements peer.Shelf.
func (s *Stager) Open(ctx context.Context, query *messages.PeerQuery) (io.ReadCloser, error) {
	ctx, blob := inNamespace(ctx), digest.Digest(query.GetBlob())
	if !s.belongs(ctx, query) {
		return nil, errNotOnShelf
	}
	whole, err := s.store.content.ReaderAt(ctx, ocispec.Descriptor{Digest: blob})
	if err == nil {
		return struct {
			io.Reader
			io.Closer
		}{io.NewSectionReader(whole, query.GetOffset(), max(whole.Size()-query.GetOffset(), 0)), whole}, nil
	}
	setup, err := s.setup(ctx)
	if err != nil {
		return nil, err
	}
	return openIngest(setup.contentDir, blob, query.GetOffset())
}

// openIngest reads a blob that is still arriving, for which containerd has no
// call. If its layout should change, peers wait for the whole blob instead.
func openIngest(contentDir string, blob digest.Digest, offset int64) (io.ReadCloser, error) {
	ingests, err := os.ReadDir(filepath.Join(contentDir, "ingest"))
	if err != nil {
		return nil, err
	}
	for _, ingest := range ingests {
		dir := filepath.Join(contentDir, "ingest", ingest.Name())
		ref, _ := os.ReadFile(filepath.Join(dir, "ref")) // It may have ended meanwhile.
		if !strings.HasPrefix(string(ref), criNamespace+"/") || !strings.HasSuffix(string(ref), "/"+ownName(blob)) {
			continue
		}
		data, err := os.Open(filepath.Join(dir, "data"))
		if err != nil {
			return nil, err
		}
		if _, err := data.Seek(offset, io.SeekStart); err != nil {
			return nil, errors.Join(err, data.Close())
		}
		return data, nil
	}
	return nil, errNotOnShelf
}

// belongs reports whether the query's root is what this node has or fetches
// under the image's name, and its blob is part of that.
func (s *Stager) belongs(ctx context.Context, query *messages.PeerQuery) bool {
	root, blob := digest.Digest(query.GetRoot()), digest.Digest(query.GetBlob())
	if root.Validate() != nil || blob.Validate() != nil {
		return false
	}
	if staged, _ := s.ledger.rootOf(query.GetImage()); staged.Digest != root {
		if digests, _, _ := s.Lookup(ctx, query.GetImage()); !slices.Contains(digests, root.String()) {
			return false
		}
	}
	documents := []digest.Digest{root}
	for depth := 0; depth <= maxIndexDepth && !slices.Contains(documents, blob); depth++ {
		var next []digest.Digest
		for _, d := range documents[:min(len(documents), maxLayers)] {
			manifests, blobs := s.childrenOf(ctx, d)
			if slices.Contains(blobs, blob) {
				return true
			}
			next = append(next, manifests...)
		}
		documents = next
	}
	return slices.Contains(documents, blob)
}

// childrenOf gives none for a document that the node lacks, such as another platform's.
func (s *Stager) childrenOf(ctx context.Context, d digest.Digest) (manifests, blobs []digest.Digest) {
	info, err := s.store.content.Info(ctx, d)
	if err != nil || info.Size > registry.MaxDocumentBytes {
		return nil, nil
	}
	var document struct {
		Manifests, Layers []ocispec.Descriptor
		Config            ocispec.Descriptor
	}
	data, err := content.ReadBlob(ctx, s.store.content, ocispec.Descriptor{Digest: d, Size: info.Size})
	if err != nil || json.Unmarshal(data, &document) != nil {
		return nil, nil
	}
	for _, m := range document.Manifests {
		manifests = append(manifests, m.Digest)
	}
	for _, b := range append(document.Layers, document.Config) {
		blobs = append(blobs, b.Digest)
	}
	return manifests, blobs
}
