// Package series holds the rules of dray series. It does no I/O.
package series

import (
	"cmp"
	"slices"

	"drayage.dev/drayage/internal/base/imageref"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// Series is the deliveries of one namespace that have the same spec.series.
type Series struct {
	Namespace, Name string
	// Deliveries are in order, the newest first.
	Deliveries []*api.ImageDelivery
}

// Group sorts the series by namespace and name.
func Group(deliveries []api.ImageDelivery) (all []Series) {
	var members []*api.ImageDelivery
	for i := range deliveries {
		if spec := &deliveries[i].Spec; spec.Series != "" && (spec.Pulls() || spec.Retire) {
			members = append(members, &deliveries[i])
		}
	}
	slices.SortFunc(members, func(a, b *api.ImageDelivery) int {
		return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Spec.Series, b.Spec.Series), jobs.CompareReleases(b, a))
	})
	for _, d := range members {
		if last := len(all) - 1; last < 0 || all[last].Namespace != d.Namespace || all[last].Name != d.Spec.Series {
			all = append(all, Series{Namespace: d.Namespace, Name: d.Spec.Series})
		}
		all[len(all)-1].Deliveries = append(all[len(all)-1].Deliveries, d)
	}
	return all
}

// Retired reports whether no release has followed the series' end.
func (s Series) Retired() bool { return len(s.Deliveries) > 0 && s.Deliveries[0].Spec.Retire }

// delivery is nil if the release with this key has none any more.
func (s Series) delivery(key string) *api.ImageDelivery {
	if i := slices.IndexFunc(s.Deliveries, func(d *api.ImageDelivery) bool { return jobs.ReleaseKey(d) == key }); i >= 0 {
		return s.Deliveries[i]
	}
	return nil
}

// releases adds to the history those that it has not recorded, such as one that only its canaries have.
func (s Series) releases() []api.ReleaseRecord {
	all := jobs.History(s.Deliveries)
	for _, d := range s.Deliveries {
		key := jobs.ReleaseKey(d)
		if d.Spec.Pulls() && !slices.ContainsFunc(all, func(r api.ReleaseRecord) bool { return r.Key == key }) {
			all = append(all, jobs.RecordOf(d))
		}
	}
	slices.SortFunc(all, func(a, b api.ReleaseRecord) int { return cmp.Compare(b.Key, a.Key) })
	return all
}

// ownImages leaves out those that a release brings only where they are missing, such as a pause image.
func ownImages(r api.ReleaseRecord) (images []api.ImageDigest) {
	for _, image := range r.Images {
		if !image.IfNotPresent {
			images = append(images, image.ImageDigest)
		}
	}
	slices.SortFunc(images, func(a, b api.ImageDigest) int { return cmp.Compare(a.Image, b.Image) })
	return images
}

// sameContent passes over a full name that only one has, since that depends on which nodes were there.
func sameContent(a, b api.ReleaseRecord) bool {
	shared := false
	for _, x := range a.FullNames {
		for _, y := range b.FullNames {
			if x.Image == y.Image && x.Digest != y.Digest {
				return false
			}
			shared = shared || x.Image == y.Image
		}
	}
	// A short name that no node has under Docker Hub's is recorded with the digest of one of its full names.
	ofFullName := func(r api.ReleaseRecord, image api.ImageDigest) bool {
		return imageref.IsShort(image.Image) && slices.ContainsFunc(r.FullNames, func(full api.RecordedImage) bool { return full.Digest == image.Digest })
	}
	return slices.EqualFunc(ownImages(a), ownImages(b), func(x, y api.ImageDigest) bool {
		return x == y || (x.Image == y.Image && shared && (ofFullName(a, x) || ofFullName(b, y)))
	})
}
