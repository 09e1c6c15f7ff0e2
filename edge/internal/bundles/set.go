// Package bundles finds the bundles that are plugged into a node, and is the source that reads them.
// A bundle is asked only for digests, so it cannot choose what the node takes.
package bundles

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/internal/bundle"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/oci"
	"drayage.dev/drayage/internal/wake"
)

const (
	// lingerTime covers the pauses between a pull's reads.
	lingerTime = 5 * time.Second
	// A file that could not be read is left alone for retryTime, since each try at a bad block may take minutes.
	retryTime = 10 * time.Minute
	// inspectTime bounds the reading of a bundle's manifests, which serves only for messages.
	inspectTime = 5 * time.Second
	// maxProblemLength bounds what is kept for each image that cannot be read.
	maxProblemLength = 250
)

// Set is safe for any goroutine.
type Set struct {
	platform ocispec.Platform
	log      *slog.Logger
	// gained is for this node's bundles, and changed for its peers' too.
	gained, changed wake.Broadcast

	mu sync.Mutex
	// known are in the order in which they are asked. mu guards their fields too.
	known    []*known
	cutShort string
}

// known is one bundle.
type known struct {
	path string
	// imported means that the watcher has not found it, and leaves it alone.
	imported bool
	contents
	blobs    map[digest.Digest]blobState
	readers  int
	lastUsed time.Time
	// refusals say why images were not imported from it.
	refusals []string
}

// contents are one reading of a bundle.
type contents struct {
	*bundle.Bundle
	// indexProblem says why the bundle lists no images, and problems why one, by its root, is of no use here.
	indexProblem string
	problems     map[digest.Digest]string
}

// NewSet gives an empty one.
func NewSet(platform ocispec.Platform, log *slog.Logger) *Set {
	return &Set{platform: platform, log: log}
}

// Gained is closed when the bundles next have more to give.
func (s *Set) Gained() <-chan struct{} { return s.gained.Next() }

// Changed is Gained for the bundles of the whole site.
func (s *Set) Changed() <-chan struct{} { return s.changed.Next() }

// PeerHasGained takes a peer's word that its bundles have more to give.
func (s *Set) PeerHasGained() { s.changed.Notify() }

func (s *Set) notify() {
	s.gained.Notify()
	s.changed.Notify()
}

func (s *Set) inspect(b *bundle.Bundle, indexErr error) contents {
	c := contents{Bundle: b, problems: map[digest.Digest]string{}}
	if indexErr != nil {
		c.indexProblem = indexErr.Error()
	}
	for i, began := 0, time.Now(); i < len(b.Images) && time.Since(began) < inspectTime; i++ {
		root := b.Images[i].Root
		if _, err := b.Load(root, oci.Platform{Node: s.platform}); err != nil {
			c.problems[root.Digest] = fmt.Sprintf("%.*s", maxProblemLength, fault.Of(err).Cause())
		}
	}
	return c
}

// Add makes a bundle one of the set until remove is called.
func (s *Set) Add(path string, b *bundle.Bundle) (remove func()) {
	k := &known{path: path, imported: true, contents: s.inspect(b, nil), blobs: map[digest.Digest]blobState{}}
	clear(k.problems) // The import tells them itself.
	s.locked(func() { s.known = slices.Insert(s.known, 0, k) })
	s.notify()
	return func() {
		s.locked(func() { s.known = slices.DeleteFunc(s.known, func(other *known) bool { return other == k }) })
	}
}

func (s *Set) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

// update reads the layouts that the watcher has found, and forgets those that have gone.
func (s *Set) update(paths []string) {
	s.locked(func() {
		s.known = slices.DeleteFunc(s.known, func(k *known) bool {
			gone := !k.imported && !slices.Contains(paths, k.path)
			if gone {
				s.log.Info("a bundle has gone", "path", k.path)
			}
			return gone
		})
	})
	gained := false
	for _, path := range paths {
		gained = s.refresh(path) || gained
	}
	if gained {
		s.notify()
	}
}

// refresh reports whether the bundle may have more to give than before.
func (s *Set) refresh(path string) (gained bool) {
	var k *known
	var now contents
	s.locked(func() {
		if i := slices.IndexFunc(s.known, func(k *known) bool { return !k.imported && k.path == path }); i >= 0 {
			k, now = s.known[i], s.known[i].contents
		}
	})
	if b, err := bundle.OpenLayout(path); k == nil || !b.Same(now.Bundle) {
		// An idle node keeps this for as long as the stick is in, and needs none of the annotations.
		for i, image := range b.Images {
			b.Images[i].Root = bare(image.Root)
		}
		for i, attachment := range b.Attachments {
			b.Attachments[i].Root = bare(attachment.Root)
		}
		now, gained = s.inspect(b, err), true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if k == nil {
		s.log.Info("found a bundle", "path", path, "images", len(now.Images))
		k = &known{path: path, blobs: map[digest.Digest]blobState{}}
		s.known = append(s.known, k)
	}
	maps.DeleteFunc(k.blobs, func(blob digest.Digest, state blobState) bool {
		unreadable := state.failure != nil && !errors.Is(state.failure, bundle.ErrDamaged) && time.Since(state.failed) > retryTime
		gained = gained || unreadable
		return unreadable || !now.SameFile(k.Bundle, blob)
	})
	k.contents = now
	if gained {
		k.lastUsed = time.Now()
	}
	return gained
}

func bare(d ocispec.Descriptor) ocispec.Descriptor {
	return ocispec.Descriptor{MediaType: d.MediaType, Digest: d.Digest, Size: d.Size}
}

// Use calls take with each bundle that the watcher has found, and shows the problems that it gives.
func (s *Set) Use(take func(path string, b *bundle.Bundle) (problems []string)) {
	var found []*known
	s.locked(func() { found = slices.DeleteFunc(slices.Clone(s.known), func(k *known) bool { return k.imported }) })
	for _, k := range found {
		var b *bundle.Bundle
		s.locked(func() { b, k.readers = k.Bundle, k.readers+1 })
		problems := take(k.path, b)
		s.locked(func() { k.readers, k.refusals = k.readers-1, problems })
	}
}

// Unreadable gives the error of a bundle whose files have stopped answering, as when its stick is pulled out.
func (s *Set) Unreadable(b *bundle.Bundle) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, k := range s.known {
		for _, state := range k.blobs {
			if k.Bundle == b && state.failure != nil && !errors.Is(state.failure, bundle.ErrDamaged) {
				return state.failure
			}
		}
	}
	return nil
}

// Lists reports whether a bundle gives this root for an image's name.
func (s *Set) Lists(name string, root digest.Digest) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.ContainsFunc(s.known, func(k *known) bool {
		return slices.ContainsFunc(k.Images, func(image bundle.Image) bool { return image.Name == name && image.Root.Digest == root })
	})
}

// Problem implements source.Local.
func (s *Set) Problem(root digest.Digest) string {
	var all []known
	s.locked(func() {
		for _, k := range s.known {
			all = append(all, known{path: k.path, contents: k.contents, blobs: maps.Clone(k.blobs)})
		}
	})
	for _, k := range all {
		if why := cmp.Or(k.problems[root], k.failureOf(root, s.platform)); why != "" {
			return fmt.Sprintf("the bundle at %s falls short: %s", k.path, why)
		}
	}
	return ""
}

// failureOf is that of one of an image's blobs. It reads the manifests again, which are too many to keep.
func (k *known) failureOf(root digest.Digest, platform ocispec.Platform) string {
	i := slices.IndexFunc(k.Images, func(image bundle.Image) bool { return image.Root.Digest == root })
	if i < 0 || k.failure(anyBlob) == "" {
		return ""
	}
	image, err := oci.Load(k.Images[i].Root, oci.Platform{Node: platform, Any: true}, func(d ocispec.Descriptor) ([]byte, error) {
		if err := k.blobs[d.Digest].failure; err != nil {
			return nil, err
		}
		return k.Document(d)
	})
	if err != nil {
		return fault.Of(err).Cause()
	}
	return k.failure(image.Has)
}

func anyBlob(digest.Digest) bool { return true }

// failure is that of one of some blobs, and the same each time, so that a report does not change.
func (k *known) failure(among func(digest.Digest) bool) string {
	for _, blob := range slices.Sorted(maps.Keys(k.blobs)) {
		if err := k.blobs[blob].failure; err != nil && among(blob) {
			return err.Error()
		}
	}
	return ""
}
