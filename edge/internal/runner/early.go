package runner

import (
	"cmp"
	"errors"
	"slices"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/source"
)

// root is the digest by which the local source would have an image, if one is known.
func (r Record) root(image int) digest.Digest {
	named := r.taskImage(image)
	root := cmp.Or(imageref.DigestIn(named.GetReference()), r.wanted(image), named.GetProposedDigest())
	if !imageref.IsDigest(root) {
		return ""
	}
	return digest.Digest(root)
}

func (r Record) isIn(local source.Local, image int) bool {
	return r.root(image) != "" && local.Has(ocispec.Descriptor{Digest: r.root(image), Size: -1})
}

// earlyTries gives images one try ahead of their turn. One that the local source has is due, since whoever has
// plugged that in is waiting. Under a hold all are due, since they may come from off the link, or have deltas made.
type earlyTries struct {
	local source.Local
	// tried are the images that have had theirs, until changed is closed.
	tried   []int
	changed <-chan struct{}
}

// next gives the first of some images that is due a try, or -1.
func (e *earlyTries) next(record Record, images []int, held bool) int {
	select {
	case <-e.changed:
		e.tried, e.changed = nil, e.local.Changed()
	default:
	}
	for _, i := range images {
		if !slices.Contains(e.tried, i) && (held || record.isIn(e.local, i)) {
			return i
		}
	}
	return -1
}

func (w *worker) isLocal(record Record, image int) bool { return record.isIn(w.early.local, image) }

var errMakeWay = errors.New("the local source has another of the task's images")

// shouldMakeWay reports whether an image that is coming over the link keeps a local one waiting.
func (w *worker) shouldMakeWay(record Record, image int) bool {
	return !w.isLocal(record, image) && w.early.next(record, record.runnable(w.runner.held()), false) >= 0
}

// Awaited lists the digests of the images that tasks are at work on, or have yet to try.
func Awaited(records []store.Record) (digests []string) {
	for _, record := range records {
		for _, i := range Record(record).runnable(true) {
			if why := record.Report.GetImages()[i].GetReason(); why == "" || why == reason.Queued {
				digests = append(digests, Record(record).root(i).String())
			}
		}
	}
	return digests
}
