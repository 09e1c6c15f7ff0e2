package dray

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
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

// images gives those that are to go into the bundle, at least one.
func (o *bundleOptions) images(cmd *cobra.Command, f *clusterFlags, b *bundler.Bundler, args []string) (images []bundler.Wanted, err error) {
	var open []bundler.ShortName
	if o.job == "" || len(args) > 0 {
		images, open, err = o.toBundle(cmd, args)
	}
	if o.job != "" && err == nil {
		err = f.connected(func(cmd *cobra.Command, s *session, _ []string) (err error) {
			images, open, err = s.imagesOfJob(cmd, o, b, images)
			return err
		})(cmd, nil)
	}
	if err == nil {
		err = bundler.CheckShortNames(open, slices.DeleteFunc(slices.Clone(args), o.exclude.Match), "as an argument", b.Notice)
	}
	if err == nil && len(images) == 0 {
		err = errors.New("--exclude leaves out every image")
	}
	return images, err
}

// toBundle includes the images that Compose builds, since a bundle may bring those to a node. It sets Podman's short names apart.
func (f *findFlags) toBundle(cmd *cobra.Command, args []string) (images []bundler.Wanted, open []bundler.ShortName, _ error) {
	found, err := f.find(cmd, args, true)
	for _, image := range found.Images {
		name, _ := imageref.Parse(image.Image) // find has parsed it.
		if !found.OnlyForPodman(name) {
			images = append(images, bundler.Wanted{Name: name})
		}
	}
	for _, name := range slices.Sorted(maps.Keys(found.ForPodman)) {
		open = append(open, bundler.ShortName{Name: name})
	}
	return images, open, err
}

// imagesOfJob adds a job's images to those given, and sets Podman's short names apart.
func (s *session) imagesOfJob(cmd *cobra.Command, o *bundleOptions, b *bundler.Bundler, images []bundler.Wanted) (_ []bundler.Wanted, open []bundler.ShortName, _ error) {
	ctx := cmd.Context()
	j, err := s.findJob(ctx, o.job)
	if err != nil {
		return nil, nil, err
	}
	deliveries, err := s.deliveriesOf(ctx, j)
	if err != nil || j.Behind(deliveries) {
		return nil, nil, cmp.Or(err, fmt.Errorf("cloudcore has not taken %s up yet; dray status says why", j))
	}
	searches, err := s.searchingNodes(cmd)
	if err != nil {
		return nil, nil, err
	}
	var resolved []api.ResolvedImage
	for _, d := range deliveries {
		b.AnyPlatform = b.AnyPlatform || d.Spec.AnyPlatform
		parts, err := s.slicesOf(ctx, &d)
		if err != nil {
			return nil, nil, err
		}
		// An import trusts a bundle's names, so a digest that only a node has reported must stay out.
		resolved = append(resolved, readiness.Confirmed(&d, parts)...)
		unsettled := bundler.OpenShortNames(d.Spec.Images, jobs.States(&d, parts), searches)
		for _, image := range d.Spec.Images {
			name, err := imageref.Parse(string(image))
			switch short, isOpen := unsettled[string(image)]; {
			case err != nil:
				return nil, nil, err
			case o.exclude.Match(string(image)):
			case isOpen:
				open = append(open, short)
			case !slices.ContainsFunc(images, func(other bundler.Wanted) bool { return other.Name == name }):
				images = append(images, bundler.Wanted{Name: name})
			}
		}
	}
	for i, wanted := range images {
		if at := slices.IndexFunc(resolved, func(r api.ResolvedImage) bool { return imageref.Full(r.Image) == wanted.Name.String() }); at >= 0 {
			images[i].Digest = digest.Digest(resolved[at].Digest) // Confirmed has checked it.
		} else if wanted.Name.Digest == "" {
			b.Notice(fmt.Sprintf("%s has no digest for %s from the depot, so the bundle has what the tag means now, and a node will need its link to confirm that", j, wanted.Name))
		}
	}
	pause, err := s.pauseImagesOfJob(cmd, j, o.findFlags)
	return append(images, pause...), open, err
}

// searchingNodes tells those whose Podman resolves short names. To a user who may not list them, each may be one.
func (s *session) searchingNodes(cmd *cobra.Command) (func(node string) bool, error) {
	nodes, err := s.nodes(cmd.Context())
	if apierrors.IsForbidden(err) {
		return func(string) bool { return true }, nil
	}
	searching := map[string]bool{}
	for _, node := range nodes {
		searching[node.Name] = node.Runtime.Name == "podman" || (node.Runtime.Name == "cri-o" && node.Staging)
	}
	return func(node string) bool { return searching[node] }, err
}
