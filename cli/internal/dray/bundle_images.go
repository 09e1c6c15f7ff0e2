package dray

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/opencontainers/go-digest"
	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"drayage.dev/drayage/cli/internal/bundler"
	"drayage.dev/drayage/cli/internal/readiness"
	"drayage.dev/drayage/internal/base/imageref"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// toBundle includes the images that Compose builds, since a bundle may bring those to a node.
func (f *findFlags) toBundle(cmd *cobra.Command, args []string) (images []bundler.Wanted, _ error) {
	found, err := f.find(cmd, args, true)
	if err != nil {
		return nil, err
	}
	var open []bundler.ShortName
	for _, image := range found.Images {
		if found.ForPodman && imageref.IsShort(image.Image) && image.File != "" {
			open = append(open, bundler.ShortName{Name: image.Image})
			continue
		}
		name, _ := imageref.Parse(image.Image) // find has parsed it.
		images = append(images, bundler.Wanted{Name: name})
	}
	return images, bundler.CheckShortNames(open, args)
}

// imagesOfJob adds the arguments to a job's images.
func (s *session) imagesOfJob(cmd *cobra.Command, o *bundleOptions, b *bundler.Bundler, args []string) (images []bundler.Wanted, err error) {
	ctx := cmd.Context()
	if len(args) > 0 {
		if images, err = o.toBundle(cmd, args); err != nil {
			return nil, err
		}
	}
	j, err := s.findJob(ctx, o.job)
	if err != nil {
		return nil, err
	}
	deliveries, err := s.deliveriesOf(ctx, j)
	if err != nil || j.Behind(deliveries) {
		return nil, cmp.Or(err, fmt.Errorf("cloudcore has not taken %s up yet; dray status says why", j))
	}
	searching, err := s.searchingNodes(cmd)
	if err != nil {
		return nil, err
	}
	var resolved []api.ResolvedImage
	var open []bundler.ShortName
	for _, d := range deliveries {
		b.AnyPlatform = b.AnyPlatform || d.Spec.AnyPlatform
		parts, err := s.slicesOf(ctx, &d)
		if err != nil {
			return nil, err
		}
		// An import trusts a bundle's names, so a digest that only a node has reported must stay out.
		resolved = append(resolved, readiness.Confirmed(&d, parts)...)
		states := jobs.States(&d, parts)
		for i, image := range d.Spec.Images {
			name, err := imageref.Parse(string(image))
			switch short, isOpen := bundler.ShortNameOf(string(image), i, states, searching); {
			case err != nil:
				return nil, err
			case isOpen && !o.exclude.Match(short.Name):
				open = append(open, short)
			case !isOpen && !slices.ContainsFunc(images, func(other bundler.Wanted) bool { return other.Name == name }):
				images = append(images, bundler.Wanted{Name: name})
			}
		}
	}
	if err := bundler.CheckShortNames(open, args); err != nil {
		return nil, err
	}
	for i, wanted := range images {
		if at := slices.IndexFunc(resolved, func(r api.ResolvedImage) bool { return imageref.Full(r.Image) == wanted.Name.String() }); at >= 0 {
			images[i].Digest = digest.Digest(resolved[at].Digest) // Confirmed has checked it.
		} else if wanted.Name.Digest == "" {
			b.Notice(fmt.Sprintf("%s has no digest for %s from the depot, so the bundle has what the tag means now, and a node will need its link to confirm that", j, wanted.Name))
		}
	}
	pause, err := s.pauseImagesOfJob(cmd, j, o.findFlags)
	return append(images, pause...), err
}

// searchingNodes gives those whose Podman resolves short names, or none if the user may not list them.
func (s *session) searchingNodes(cmd *cobra.Command) (map[string]bool, error) {
	nodes, err := s.labelledNodes(cmd.Context())
	if apierrors.IsForbidden(err) {
		return nil, nil
	}
	searching := map[string]bool{}
	for _, node := range nodes {
		searching[node.Name] = node.Runtime.Name == "podman" || (node.Runtime.Name == "cri-o" && node.Staging)
	}
	return searching, err
}
