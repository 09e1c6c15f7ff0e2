package imagegc

import (
	"context"
	"maps"
	"slices"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/pkg/messages"
)

// Needs are what a node's tasks ask of its images.
type Needs struct {
	// Images and Series are those of all tasks, and the next two those of the tasks whose release is not whole.
	Images, Series                     []string
	UnfinishedImages, UnfinishedSeries []string
	// ShortNames are those of unfinished tasks that have yet to find out which images they stand for.
	ShortNames []string
	// Known is false unless the node is connected and has its set, since a job may be waiting for it at the hub.
	Known bool
}

// among takes each short name for an image of every repository on the node that ends with its own.
func (n Needs) among(images []*image) Needs {
	n.Images, n.UnfinishedImages = slices.Clone(n.Images), slices.Clone(n.UnfinishedImages)
	for _, short := range n.ShortNames {
		for _, im := range images {
			for _, name := range im.brought {
				if full := imageref.Qualify(short, name); full != "" {
					n.Images, n.UnfinishedImages = append(n.Images, full), append(n.UnfinishedImages, full)
				}
			}
		}
	}
	return n
}

// surveyed is an image, what uses it, and what may remove it.
type surveyed struct {
	*image
	use messages.NodeImage_Use
	// expired means that it may go now, and reclaimable that it may once that has lasted a while.
	expired, reclaimable bool
}

func (s surveyed) prunable() bool { return len(s.brought) > 0 && s.use == messages.NodeImage_USE_NONE }

// survey decides for each image. It takes the names and IDs of the containers' images.
func (c catalog) survey(containers []string, needs Needs) (all []surveyed) {
	running := map[string]bool{}
	for _, im := range c.images {
		// Every Pod uses the pause image, so it says nothing of which release runs.
		running[im.ID] = im.Labels[pauseLabel] == "" && isAmong(im.Listed, containers)
	}
	standings := map[string]map[string]standing{}
	for _, im := range c.images {
		inRelease, ended, reclaims := false, true, true
		for series, m := range im.series {
			if standings[series] == nil {
				standings[series] = c.standings(series, running)
			}
			standing := standings[series][im.ID]
			inRelease = inRelease || (standing == wanted && (!endsWithItsDelivery(series) || slices.Contains(needs.Series, series)))
			ended = ended && standing == expired
			reclaims = reclaims && (standing == expired || (m.Reclaim && !im.awaitsSuccessor(series, needs)))
		}
		s := surveyed{image: im, use: im.use(isAmong(im.Listed, containers), inRelease, needs)}
		mayGo := s.prunable() && !im.byJob && len(im.series) > 0
		s.expired, s.reclaimable = mayGo && ended, mayGo && reclaims && !ended
		all = append(all, s)
	}
	// What is left of a release that loses an image must not pass for one that could be deployed.
	for _, s := range all {
		if s.expired && needs.Known {
			maps.DeleteFunc(c.releases, func(_ string, r *release) bool { return slices.Contains(r.images, s.ID) })
		}
	}
	return all
}

// awaitsSuccessor spares an image from a reclaim, since the node would have neither, and no base for a delta.
func (im *image) awaitsSuccessor(series string, needs Needs) bool {
	return slices.Contains(needs.UnfinishedSeries, series) || slices.ContainsFunc(needs.UnfinishedImages, im.broughtFrom)
}

// broughtFrom reports whether Drayage has given the image a name in the same repository as another.
func (im *image) broughtFrom(name string) bool {
	return slices.ContainsFunc(im.brought, func(own string) bool { return repositoryOf(own) == repositoryOf(name) })
}

func repositoryOf(name string) string {
	ref, _ := imageref.Parse(name) // A name that does not parse is someone else's.
	return ref.Repository()
}

func (im *image) use(running, inRelease bool, needs Needs) messages.NodeImage_Use {
	foreignTag := slices.ContainsFunc(im.Tags, func(tag string) bool { return !slices.Contains(im.brought, tag) })
	foreignRepository := slices.ContainsFunc(im.RepoDigests, func(name string) bool { return !im.broughtFrom(name) })
	switch {
	case running:
		return messages.NodeImage_USE_CONTAINER
	case isAmong(im.Listed, needs.Images):
		return messages.NodeImage_USE_DELIVERY
	case inRelease:
		return messages.NodeImage_USE_RELEASE
	case im.Pinned || im.OthersPin || (len(im.brought) > 0 && (foreignTag || foreignRepository)):
		return messages.NodeImage_USE_OTHER
	}
	return messages.NodeImage_USE_NONE
}

// survey gives the node's images in the order of their IDs, and stores what it has learnt of their releases.
// With inSeries it gives none unless some image is in a series, which spares the runtime listing its containers.
func (r *Remover) survey(ctx context.Context, inSeries bool) (all []surveyed, needs Needs, err error) {
	// The tasks come first: one that ends and goes has changed its images' labels before.
	needs = r.Needs()
	decided := false
	err = r.Images.edit(ctx, func(images imagestore.Store) (catalog, error) {
		listed, err := images.List(ctx)
		c := readCatalog(listed)
		if err != nil || (inSeries && !slices.ContainsFunc(c.images, func(im *image) bool { return len(im.series) > 0 })) {
			return catalog{}, err
		}
		if images.Info().FullNames != nil {
			needs = needs.among(c.images)
		}
		containers, err := images.InUse(ctx)
		if decided = err == nil; decided {
			all = c.survey(containers, needs)
		}
		return c, err
	})
	// A disk that is too full for a label must not stop a removal.
	if err != nil && decided {
		r.Log.Debug("cannot note which releases have run", "error", err)
		err = nil
	}
	return all, needs, err
}
