package jobs

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// Each release copies the records of those before it into its status, so that they outlast their own deliveries.
const (
	maxHistory      = 10
	maxHistoryBytes = 128 << 10
	// minHistory is a release and the one before it, which are kept whatever their size.
	minHistory = 2
)

// History joins the records in a series' deliveries, the newest first.
func History(deliveries []*api.ImageDelivery) (history []api.ReleaseRecord) {
	known := map[string]bool{}
	// The oldest delivery that has a record is its source, or the nearest to that.
	for _, d := range slices.SortedFunc(slices.Values(deliveries), CompareReleases) {
		for _, record := range cmp.Or(d.Status.Release, &api.ReleaseStatus{}).History {
			if !known[record.Key] && record.Series == d.Spec.Series {
				known[record.Key], history = true, append(history, record)
			}
		}
	}
	slices.SortFunc(history, func(a, b api.ReleaseRecord) int { return cmp.Compare(b.Key, a.Key) })
	return history
}

// knownHistory is what a delivery's series has recorded up to that delivery.
func knownHistory(in Input) []api.ReleaseRecord {
	key, sources := releaseKeyAt(in.Delivery, in.Now), []*api.ImageDelivery{in.Delivery}
	for _, other := range in.Series {
		if ReleaseKey(other.Delivery) < key {
			sources = append(sources, other.Delivery)
		}
	}
	return History(sources)
}

// historyOf gives a delivery's status.release.history.
func historyOf(in Input) []api.ReleaseRecord {
	d := in.Delivery
	if d.Spec.Series == "" || !d.Spec.Pulls() {
		return nil
	}
	history := knownHistory(in)
	own, delivered := ownRecord(in, history)
	if delivered || Cancelled(d) {
		history = slices.DeleteFunc(history, func(r api.ReleaseRecord) bool { return r.Key == own.Key })
	}
	// A rollback counts from its start, since it withdraws a release and stands for one that was delivered.
	if own.Withdraws != "" || (delivered && !Cancelled(d)) {
		history = append([]api.ReleaseRecord{own}, history...)
	}
	bytes := 0
	for i, record := range history {
		data, _ := json.Marshal(record) // Strings and lists of them always encode.
		if bytes += len(data); i == maxHistory || (i >= minHistory && bytes > maxHistoryBytes) {
			return history[:i]
		}
	}
	return history
}

// ownRecord also reports whether the release has been delivered: to some node, and beyond its canaries.
func ownRecord(in Input, history []api.ReleaseRecord) (_ api.ReleaseRecord, delivered bool) {
	d := in.Delivery
	record := RecordOf(withRelease(d, in.Now))
	if record.Withdraws != "" {
		for _, images := range [][]api.RecordedImage{record.Images, record.FullNames} {
			for i, image := range images {
				images[i].Confirmed = confirmedIn(history, image.ImageDigest)
			}
		}
		return record, true
	}
	states := States(d, in.Slices)
	succeeded := slices.DeleteFunc(slices.Clone(states), func(node NodeState) bool { return node.Phase != api.PhaseSucceeded })
	if len(succeeded) == 0 || (len(succeeded) < len(states) && onlyCanaries(in, succeeded)) {
		return record, false
	}
	contents, common := storedContents(currentSlices(in)), commonDigests(succeeded)
	record.FullNames = nil
	for i := range record.Images {
		record.Images[i].Digest = ""
	}
	for _, name := range slices.SortedFunc(maps.Keys(common), api.ImageName.Compare) {
		own := &record.Images[name.Image]
		b, digest := bindingOf(own.Image, contents[name]), fitting(own.Image, common[name])
		confirmed := digest != "" && digest == cmp.Or(b.Fixed, b.Proposed)
		if name.FullName == "" {
			own.Digest, own.Confirmed = digest, confirmed
			continue
		}
		// With no digest at all, a node under yet another name would keep a later release's content.
		if _, anyOwn := common[api.ImageName{Image: name.Image}]; !anyOwn {
			own.Digest = cmp.Or(own.Digest, digest)
		}
		if digest != "" {
			record.FullNames = append(record.FullNames, api.RecordedImage{ImageDigest: api.ImageDigest{Image: name.FullName, Digest: digest}, Confirmed: confirmed})
		}
	}
	// A full name under which no node has succeeded yet has its digest all the same.
	for _, name := range slices.SortedFunc(maps.Keys(contents), api.ImageName.Compare) {
		b := bindingOf(name.FullName, contents[name])
		if _, delivered := common[name]; !delivered && name.FullName != "" && b.digest() != "" {
			record.FullNames = append(record.FullNames, api.RecordedImage{ImageDigest: api.ImageDigest{Image: name.FullName, Digest: b.digest()}, Confirmed: b.Reported == ""})
		}
	}
	record.FullNames = record.FullNames[:min(len(record.FullNames), maxFullNames)]
	return record, true
}

func onlyCanaries(in Input, nodes []NodeState) bool {
	canary, err := metav1.LabelSelectorAsSelector(in.Delivery.Spec.Canary)
	return err == nil && !slices.ContainsFunc(nodes, func(node NodeState) bool { return !canary.Matches(in.Nodes[node.Name].Labels) })
}

// commonDigests has "" for a name under which the nodes have different content.
func commonDigests(succeeded []NodeState) map[api.ImageName]string {
	common, differs := map[api.ImageName]string{}, map[api.ImageName]bool{}
	for _, node := range succeeded {
		for i, image := range node.Images {
			name := api.ImageName{Image: i, FullName: image.FullName}
			if common[name] = cmp.Or(common[name], image.Digest); differs[name] || (image.Digest != "" && image.Digest != common[name]) {
				common[name], differs[name] = "", true
			}
		}
	}
	return common
}

// RecordOf describes a delivery by its spec and the digests in its status. It confirms none of them.
func RecordOf(d *api.ImageDelivery) api.ReleaseRecord {
	work := workOf(d)
	record := api.ReleaseRecord{
		Key: ReleaseKey(d), Series: work.Series, Delivery: d.Name,
		PullSecrets: d.Spec.PullSecrets, RuntimeHandlers: work.RuntimeHandlers, AnyPlatform: work.AnyPlatform,
	}
	digests := map[string]string{}
	for _, resolved := range d.Status.Images {
		if digests[resolved.Image] = resolved.Digest; rollbackOf(d) == nil && !slices.Contains(work.Images, api.Image(resolved.Image)) {
			record.FullNames = append(record.FullNames, api.RecordedImage{ImageDigest: api.ImageDigest(resolved)})
		}
	}
	if rollback := rollbackOf(d); rollback != nil {
		record.Withdraws, record.Restores, digests = rollback.From, rollback.To, restoredDigests(d)
		for _, image := range rollback.FullNames {
			record.FullNames = append(record.FullNames, api.RecordedImage{ImageDigest: image})
		}
	}
	for _, image := range work.Images {
		name := string(image)
		record.Images = append(record.Images, api.RecordedImage{
			ImageDigest: api.ImageDigest{Image: name, Digest: digests[name]}, IfNotPresent: slices.Contains(work.IfNotPresent, name),
		})
	}
	return record
}

// rollbackOf is nil once an edit has given a rollback other images, which makes it a release like any other.
func rollbackOf(d *api.ImageDelivery) *api.Rollback {
	rollback := d.Spec.Rollback
	if rollback == nil || !slices.EqualFunc(rollback.Images, d.Spec.Images, func(a api.ImageDigest, b api.Image) bool { return a.Image == string(b) }) {
		return nil
	}
	return rollback
}

// restoredDigests gives the digests that a rollback asks for, by image and by full name.
func restoredDigests(d *api.ImageDelivery) map[string]string {
	digests, rollback := map[string]string{}, cmp.Or(rollbackOf(d), &api.Rollback{})
	for _, image := range slices.Concat(rollback.FullNames, rollback.Images) {
		digests[image.Image] = fitting(image.Image, image.Digest)
	}
	return digests
}

// ConfirmedDigests gives, by image, those of a rollback's digests that a registry has once given the depot for
// that name in this series. Anyone who may create a delivery can write others, and so must not get to move a tag.
func ConfirmedDigests(in Input) map[string]string {
	digests := restoredDigests(in.Delivery)
	if len(digests) > 0 {
		history := knownHistory(in)
		maps.DeleteFunc(digests, func(image, digest string) bool {
			return !confirmedIn(history, api.ImageDigest{Image: image, Digest: digest})
		})
	}
	return digests
}

func confirmedIn(history []api.ReleaseRecord, wanted api.ImageDigest) bool {
	return slices.ContainsFunc(history, func(record api.ReleaseRecord) bool {
		return slices.ContainsFunc(slices.Concat(record.Images, record.FullNames), func(image api.RecordedImage) bool { return image.Confirmed && image.ImageDigest == wanted })
	})
}
