package stage

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/precheck"
)

// ledger knows what the pulls under way have in common: blobs, which only one
// of them fetches, and room on the disk.
type ledger struct {
	mu     sync.Mutex
	claims []*claim
	// spoiled holds blobs that arrived with a wrong digest the last time.
	spoiled map[digest.Digest]bool
	// roots holds what each image was last staged as, while that has a lease.
	roots map[string]ocispec.Descriptor
	// lent holds the images that are whole, and leased only for peers.
	lent map[digest.Digest]string
}

// claim is one pull's entry in the ledger.
type claim struct {
	ledger *ledger
	image  digest.Digest
	blobs  map[digest.Digest]*blob
	// layers and total are set when the disk has admitted the pull.
	layers []layer
	total  int64
}

// blob is shared by all claims that need it.
type blob struct {
	// turn is held by the one that writes it.
	turn chan struct{}
	have atomic.Int64
}

func newLedger() *ledger {
	return &ledger{spoiled: map[digest.Digest]bool{}, roots: map[string]ocispec.Descriptor{}, lent: map[digest.Digest]string{}}
}

func (l *ledger) name(image string, root ocispec.Descriptor) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.roots[image] = root
	delete(l.lent, root.Digest)
}

func (l *ledger) rootOf(image string) (ocispec.Descriptor, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	root, known := l.roots[image]
	return root, known
}

func (l *ledger) lend(root digest.Digest, image string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lent[root] = image
}

// returned forgets the images that have no lease, and gives those that are lent to nobody any more.
func (l *ledger) returned(leased []digest.Digest, shared func(image string) bool) (roots []digest.Digest) {
	l.mu.Lock()
	defer l.mu.Unlock()
	maps.DeleteFunc(l.roots, func(_ string, root ocispec.Descriptor) bool {
		return !slices.Contains(leased, root.Digest) && !l.active(root.Digest)
	})
	for root, image := range l.lent {
		if !shared(image) {
			roots = append(roots, root)
			delete(l.lent, root)
		}
	}
	return roots
}

func (l *ledger) active(image digest.Digest) bool {
	return slices.ContainsFunc(l.claims, func(c *claim) bool { return c.image == image })
}

func (l *ledger) open(image digest.Digest) *claim {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := &claim{ledger: l, image: image, blobs: map[digest.Digest]*blob{}}
	l.claims = append(l.claims, c)
	return c
}

// unlessActive runs do unless a pull of the image is under way, and lets none
// start meanwhile.
func (l *ledger) unlessActive(image digest.Digest, do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.active(image) {
		do()
	}
}

// spoil notes whether a blob arrived wrong, and reports whether it had before.
// A second time clears the note, so that each attempt has two goes.
func (l *ledger) spoil(d digest.Digest, wrong bool) (again bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	again = l.spoiled[d]
	if delete(l.spoiled, d); wrong && !again {
		l.spoiled[d] = true
	}
	return again
}

func (c *claim) close() {
	c.ledger.mu.Lock()
	defer c.ledger.mu.Unlock()
	c.ledger.claims = slices.DeleteFunc(c.ledger.claims, func(other *claim) bool { return other == c })
}

func (c *claim) blob(d digest.Digest) *blob {
	c.ledger.mu.Lock()
	defer c.ledger.mu.Unlock()
	return c.share(d, 0)
}

// share finds the blob in any claim, or else starts it with the bytes that are there.
func (c *claim) share(d digest.Digest, have int64) *blob {
	for _, other := range c.ledger.claims {
		if b := other.blobs[d]; b != nil {
			c.blobs[d] = b
			return b
		}
	}
	b := &blob{turn: make(chan struct{}, 1)}
	b.have.Store(have)
	c.blobs[d] = b
	return b
}

// reserve records the pull's need of the disk if fit allows it. The ledger
// stays locked meanwhile, so two pulls cannot both count on the same room.
func (c *claim) reserve(layers []layer, fit func(precheck.Need) error) error {
	c.ledger.mu.Lock()
	defer c.ledger.mu.Unlock()
	var total int64
	for _, l := range layers {
		if total += l.Size; !l.unpacked {
			c.share(l.Digest, l.have)
		}
	}
	own, others := c.needs(layers), needs{map[digest.Digest]int64{}, map[digest.Digest]int64{}}
	for _, other := range c.ledger.claims {
		theirs := other.needs(other.layers)
		maps.Copy(others.download, theirs.download)
		maps.Copy(others.unpacked, theirs.unpacked)
	}
	err := fit(precheck.Need{
		Download: sum(own.download, nil), Unpacked: sum(own.unpacked, nil),
		Others: sum(others.download, own.download) + sum(others.unpacked, own.unpacked),
	})
	if err == nil {
		c.layers, c.total = layers, total
	}
	return err
}

// needs are bytes to come, by blob and by snapshot, so that what two images
// share counts once.
type needs struct {
	download, unpacked map[digest.Digest]int64
}

func (c *claim) needs(layers []layer) needs {
	n := needs{map[digest.Digest]int64{}, map[digest.Digest]int64{}}
	for _, l := range layers {
		if !l.unpacked {
			n.download[l.Digest], n.unpacked[l.chain] = max(l.Size-c.blobs[l.Digest].have.Load(), 0), unpackedSize(l)
		}
	}
	return n
}

// unpackedSize is an estimate, since a manifest does not say. The ceiling is
// watched during the unpacking too.
func unpackedSize(l layer) int64 {
	if strings.HasSuffix(l.MediaType, ".tar") {
		return l.Size
	}
	return l.Size * 5 / 2
}

func sum(sizes, except map[digest.Digest]int64) (total int64) {
	for d, size := range sizes {
		if _, skip := except[d]; !skip {
			total += size
		}
	}
	return total
}

// done is how much of the image's layers the node has.
func (c *claim) done() (bytes int64) {
	c.ledger.mu.Lock()
	defer c.ledger.mu.Unlock()
	for _, l := range c.layers {
		if l.unpacked {
			bytes += l.Size
		} else {
			bytes += min(c.blobs[l.Digest].have.Load(), l.Size)
		}
	}
	return bytes
}
