package cluster

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// OwnerGeneration is the annotation that says which generation of its owner a delivery follows.
const OwnerGeneration = "drayage.dev/owner-generation"

// Lags reports whether a delivery is known to follow an earlier spec than its owner has now.
func Lags(delivery, owner metav1.Object) bool {
	followed, err := strconv.ParseInt(delivery.GetAnnotations()[OwnerGeneration], 10, 64)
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
