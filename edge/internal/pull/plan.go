package pull

import (
	"slices"
	"strings"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/deltas"
	"drayage.dev/drayage/edge/internal/precheck"
	"drayage.dev/drayage/internal/delta"
	"drayage.dev/drayage/internal/oci"
)

// action is what a layer takes to be on the node.
type action int

const (
	// present layers are unpacked already. Their blobs may be gone, and are not needed.
	present action = iota
	// unpackBlob layers are fetched, whole or as a delta, and unpacked.
	unpackBlob
	// keepBlob layers are no tar, and are used as the blobs that they are.
	keepBlob
)

// holdings are what a node has of an image.
type holdings struct {
	// unpacked counts the tar layers, from the lowest up.
	unpacked int
	// stored is the bytes of each blob, whole or in part.
	stored map[digest.Digest]int64
	// copies and flat are the store's LoadCopies and Flat.
	copies int64
	flat   bool
	// spares are as an imagestore.Sparer gives them.
	spares map[digest.Digest]int64
}

// step is one layer's part of a plan.
type step struct {
	layer  oci.Layer
	action action
	// stored is how much of the step's blob need not be fetched.
	stored int64
	// counted means that the job's figures have the layer already, from another image or lower in this one.
	counted bool
	// nearby means that a peer or a local source is to give the blob, in place of a delta.
	nearby bool
	// delta is nil unless one comes in the layer's place. abandoned is then what had come of the layer's own blob.
	delta     *deltas.Offer
	abandoned int64
	// spare is the size of the layer's tar, if the node has that and so needs no blob.
	spare int64
	// copies of the layer are on the disk while it is unpacked.
	copies int64
	// below is the size of the lower layers, if the store copies them into this one.
	below int64
}

// blob is what the step fetches.
func (s step) blob() ocispec.Descriptor {
	if s.delta != nil {
		return s.delta.Blob
	}
	return s.layer.Descriptor
}

func (s step) left() int64 { return s.blob().Size - s.stored }

// withDelta keeps to the whole layer unless the rest of the delta is well below the rest of that.
func (s step) withDelta(offer deltas.Offer) step {
	next := s
	next.delta, next.stored, next.abandoned = &offer, offer.Stored, s.stored
	if s.action == unpackBlob && s.left() > 0 && next.left() <= delta.MaxUseful(s.left()) {
		return next
	}
	return s
}

// saving is what has not had to come, once a step's delta is rebuilt.
func (s step) saving() int64 {
	if s.counted {
		return 0
	}
	return max(s.layer.Size-s.abandoned-s.delta.Blob.Size, 0)
}

// plan has a step for each layer, in the manifest's order.
type plan []step

// planFor says what each layer takes, given what the node has.
func planFor(image oci.Image, have holdings) plan {
	steps, tars, below := make(plan, len(image.Layers)), 0, int64(0)
	for i, layer := range image.Layers {
		steps[i] = step{layer: layer, action: keepBlob, stored: min(have.stored[layer.Digest], layer.Size), copies: have.copies}
		if layer.Chain == "" {
			continue
		}
		tars++
		steps[i].action, steps[i].below = unpackBlob, below
		if have.flat {
			below += unpackedSize(layer)
		}
		if tars <= have.unpacked {
			steps[i].action, steps[i].stored = present, layer.Size
		} else if size := have.spares[layer.DiffID]; size > 0 && steps[i].left() > 0 {
			steps[i].spare, steps[i].stored = size, layer.Size
		}
	}
	return steps
}

// with takes offers by the indexes of their layers.
func (p plan) with(offers map[uint32]deltas.Offer) plan {
	steps := slices.Clone(p)
	for i, offer := range offers {
		steps[i] = steps[i].withDelta(offer)
	}
	return steps
}

// writes reports whether the plan takes any room.
func (p plan) writes() bool {
	return slices.ContainsFunc(p, func(s step) bool { return s.action != present })
}

// fetchBytes are those that have yet to come.
func (p plan) fetchBytes() (bytes int64) {
	for _, s := range p {
		bytes += s.left()
	}
	return bytes
}

// lacking gives, by their indexes, the layers that a delta could stand in for, with their bytes that have yet to come.
func (p plan) lacking() map[uint32]int64 {
	layers := map[uint32]int64{}
	for i, s := range p {
		if s.action == unpackBlob && s.left() >= delta.MinLayerBytes && !s.nearby {
			layers[uint32(i)] = s.left()
		}
	}
	return layers
}

func (p plan) hasDeltas() bool {
	return slices.ContainsFunc(p, func(s step) bool { return s.delta != nil })
}

// countOnce marks the layers that are repeated, or that one of the job's finished images has already counted.
func (p plan) countOnce(others map[digest.Digest]bool) plan {
	own := map[digest.Digest]bool{}
	for i, s := range p {
		p[i].counted = own[s.layer.Digest] || (others[s.layer.Digest] && s.left() == 0)
		own[s.layer.Digest] = true
	}
	return p
}

// size is that of the layers as the registry has them.
func (p plan) size() (total int64) {
	for _, s := range p {
		if !s.counted {
			total += s.layer.Size
		}
	}
	return total
}

// needs are the bytes that a plan has yet to put on the disk, by blob and by
// snapshot, so that what two layers or two images share counts once.
type needs struct{ download, unpacked map[digest.Digest]int64 }

// These stand for the largest tar that is rebuilt from a delta, and for the runtime's copies of the largest layer.
// Only those of one layer are on the disk at a time.
const rebuiltTar, loadCopies digest.Digest = "tar", "copies"

func (p plan) needs() needs {
	n := needs{map[digest.Digest]int64{}, map[digest.Digest]int64{}}
	for _, s := range p {
		if s.action != present {
			n.download[s.blob().Digest] = s.left()
		}
		switch {
		case s.action != unpackBlob:
		case s.spare > 0:
			n.unpacked[s.layer.Chain], n.unpacked[loadCopies] = s.spare, max(n.unpacked[loadCopies], s.copies*s.spare)
		case s.delta == nil:
			n.unpacked[s.layer.Chain], n.unpacked[loadCopies] = unpackedSize(s.layer), max(n.unpacked[loadCopies], s.copies*s.layer.Size)
		default:
			n.unpacked[loadCopies] = max(n.unpacked[loadCopies], s.copies*s.layer.Size, min(s.copies, 1)*s.delta.TarSize)
			n.unpacked[s.layer.Chain], n.unpacked[rebuiltTar] = s.delta.TarSize, max(n.unpacked[rebuiltTar], s.delta.TarSize)
			if s.delta.MakesBlob() {
				n.download[s.layer.Digest] = s.layer.Size - s.abandoned
			}
		}
		if s.action == unpackBlob {
			n.unpacked[s.layer.Chain] += s.below
		}
	}
	return n
}

// inSpool leaves those that a spool takes.
func (n needs) inSpool() needs {
	return needs{n.download, map[digest.Digest]int64{rebuiltTar: n.unpacked[rebuiltTar]}}
}

// inCopyDir leaves the runtime's copies.
func (n needs) inCopyDir() needs {
	return needs{unpacked: map[digest.Digest]int64{loadCopies: n.unpacked[loadCopies]}}
}

// beyond sums up the needs that are not among other's too.
func (n needs) beyond(other needs) precheck.Need {
	sum := func(sizes, except map[digest.Digest]int64) (total int64) {
		for d, size := range sizes {
			if _, shared := except[d]; !shared {
				total += size
			}
		}
		return total
	}
	return precheck.Need{Download: sum(n.download, other.download), Unpacked: sum(n.unpacked, other.unpacked)}
}

// unpackedSize is an estimate, since a manifest does not say. The ceiling is
// watched during the unpacking too.
func unpackedSize(layer oci.Layer) int64 {
	// A label may be wrong, so it counts only where the depot has listed the layer, which is without its diff ID.
	if layer.Digest == layer.DiffID || (layer.DiffID == "" && strings.HasSuffix(layer.MediaType, ".tar")) {
		return layer.Size
	}
	return layer.Size * 5 / 2
}
