package cluster

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

// OwnerGeneration is the annotation that says which generation of its owner a delivery, or a list's child, follows.
const OwnerGeneration = "drayage.dev/owner-generation"

// Follow notes on an object that it follows its owner's present spec, and reports whether it said so already.
func Follow(owned, owner metav1.Object) (did bool) {
	annotations, generation := map[string]string{}, strconv.FormatInt(owner.GetGeneration(), 10)
	maps.Copy(annotations, owned.GetAnnotations())
	did, annotations[OwnerGeneration] = annotations[OwnerGeneration] == generation, generation
	owned.SetAnnotations(annotations)
	return did
}

// Lags reports whether an object is known to follow an earlier spec than its owner has now.
func Lags(owned, owner metav1.Object) bool {
	followed, err := strconv.ParseInt(owned.GetAnnotations()[OwnerGeneration], 10, 64)
	return err == nil && followed < owner.GetGeneration()
}

// DeliveryOf names the ImageDelivery that a job owns. The UID is part of it, so
// a job that is recreated under its old name gets a new one.
func DeliveryOf(job metav1.Object, cloudNamespace string) types.NamespacedName {
	name := strings.TrimRight(fmt.Sprintf("%.200s", job.GetName()), ".-")
	return types.NamespacedName{
		Namespace: cmp.Or(job.GetNamespace(), cloudNamespace),
		Name:      fmt.Sprintf("%s-%.8s", name, job.GetUID()),
	}
}

// Versions changes whenever a delivery or any of its slices does.
func Versions(d *api.ImageDelivery, own []api.ImageDeliverySlice) string {
	versions := []string{d.ResourceVersion}
	for i := range own {
		versions = append(versions, own[i].ResourceVersion)
	}
	slices.Sort(versions)
	return strings.Join(versions, " ")
}
