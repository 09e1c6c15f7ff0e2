package kube

import (
	"slices"
	"unique"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// compact makes a decoded slice take less memory, since slices are most of cloudcore's.
// The decoder leaves spare capacity in each list, and a copy of each string.
func compact(slice *api.ImageDeliverySlice) {
	spec, status := &slice.Spec, &slice.Status
	spec.Nodes, status.Nodes = slices.Clone(spec.Nodes), slices.Clone(status.Nodes)
	share(&spec.Task)
	for i := range spec.Work.Images {
		share(&spec.Work.Images[i])
	}
	for i := range spec.Digests {
		share(&spec.Digests[i])
	}
	for n := range status.Nodes {
		node := &status.Nodes[n]
		node.Images = slices.Clone(node.Images)
		share(&node.Task)
		for i := range node.Images {
			image := &node.Images[i]
			share(&image.Phase)
			share(&image.FullName)
			share(&image.Digest)
			share(&image.PulledWith)
		}
	}
}

// share finds the copies that were made since the last garbage collection.
func share[S ~string](s *S) { *s = S(unique.Make(string(*s)).Value()) }
