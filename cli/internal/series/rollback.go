package series

import (
	"fmt"
	"slices"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// Rollback takes a series from its newest release back to the one before.
type Rollback struct {
	// Newest is the delivery whose place it takes.
	Newest *api.ImageDelivery
	To     api.ReleaseRecord
	Spec   api.ImageDeliverySpec
}

// Rollback passes over the releases that were withdrawn, that never got beyond their canaries,
// or that have the newest one's content.
func (s Series) Rollback() (Rollback, error) {
	if s.Retired() {
		return Rollback{}, fmt.Errorf("the series %s is retired; deliver a release with dray pull --series", s.Name)
	}
	newest, releases := s.Deliveries[0], s.releases()
	from := releases[slices.IndexFunc(releases, func(r api.ReleaseRecord) bool { return r.Key == jobs.ReleaseKey(newest) })]
	// A rollback that has come to nothing is made again, so that a second try does not go two releases back.
	if from.Withdraws != "" && (newest.Status.Succeeded == 0 || jobs.Cancelled(newest)) {
		return Rollback{newest, from, restore(newest, from, from.Withdraws, from.Restores)}, nil
	}
	before := startOf(from)
	history := jobs.History(s.Deliveries)
	for _, to := range history {
		if to.Key >= before {
			continue
		}
		if before = startOf(to); !sameContent(to, from) && !withdrawn(to, history) {
			return Rollback{newest, to, restore(newest, to, from.Key, before)}, checkRestorable(to, releases)
		}
	}
	return Rollback{}, fmt.Errorf("the series %s has no release to go back to before %s; deliver the images that you want with dray pull --series",
		s.Name, newest.Name)
}

// checkRestorable refuses a release with a tag whose content is unknown, since the nodes would keep a later release's under it.
func checkRestorable(to api.ReleaseRecord, releases []api.ReleaseRecord) error {
	for _, image := range ownImages(to) {
		for _, later := range releases {
			moved := slices.ContainsFunc(ownImages(later), func(other api.ImageDigest) bool { return other.Image == image.Image && other.Digest != "" })
			if image.Digest == "" && later.Key > to.Key && moved {
				return fmt.Errorf("the nodes had no one digest for %s in %s, and %s has used that tag since; deliver the digest that you want with dray pull --series",
					image.Image, to.Delivery, later.Delivery)
			}
		}
	}
	return nil
}

// startOf gives the key from which on a release stands in for the others. A rollback does for all that it has undone.
func startOf(r api.ReleaseRecord) string {
	if r.Restores != "" {
		return min(r.Restores, r.Key)
	}
	return r.Key
}

// withdrawn reports whether a later rollback has withdrawn a release, or another with its content.
func withdrawn(r api.ReleaseRecord, releases []api.ReleaseRecord) bool {
	return slices.ContainsFunc(releases, func(rollback api.ReleaseRecord) bool {
		return rollback.Key > r.Key && rollback.Withdraws != "" && slices.ContainsFunc(releases, func(bad api.ReleaseRecord) bool {
			return bad.Key == rollback.Withdraws && sameContent(bad, r)
		})
	})
}

// restore gives an earlier release's images to the newest one's nodes, within its limits. Nothing makes it wait or end early.
func restore(newest *api.ImageDelivery, release api.ReleaseRecord, from, to string) api.ImageDeliverySpec {
	spec := *newest.Spec.DeepCopy()
	spec.Canary, spec.PauseAfterCanary, spec.Paused, spec.CancelRun, spec.ActiveDeadlineSeconds = nil, false, false, "", nil
	if spec.Parallelism != nil && *spec.Parallelism == 0 {
		spec.Parallelism = nil
	}
	// The digests say what to deliver, so a node that still has them needs no registry.
	spec.ImagePullPolicy, spec.RefreshInterval = api.PullIfNotPresent, nil
	spec.Images, spec.IfNotPresent, spec.Rollback = nil, nil, &api.Rollback{From: from, To: to}
	for _, image := range release.Images {
		spec.Images, spec.Rollback.Images = append(spec.Images, api.Image(image.Image)), append(spec.Rollback.Images, image.ImageDigest)
		if image.IfNotPresent {
			spec.IfNotPresent = append(spec.IfNotPresent, image.Image)
		}
	}
	for _, image := range release.FullNames {
		spec.Rollback.FullNames = append(spec.Rollback.FullNames, image.ImageDigest)
	}
	spec.RuntimeHandlers, spec.AnyPlatform, spec.PullSecrets = release.RuntimeHandlers, release.AnyPlatform, nil
	// Either release's Secrets may have been deleted since.
	for _, secret := range slices.Concat(newest.Spec.PullSecrets, release.PullSecrets) {
		if secret.Optional = true; !slices.Contains(spec.PullSecrets, secret) && len(spec.PullSecrets) < maxPullSecrets {
			spec.PullSecrets = append(spec.PullSecrets, secret)
		}
	}
	return spec
}

// maxPullSecrets is the schema's limit.
const maxPullSecrets = 32
