package cluster

import (
	"cmp"
	"fmt"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// DeliveryOf names the ImageDelivery that a job owns. The UID is part of it, so
// a job that is recreated under its old name gets a new one.
func DeliveryOf(job metav1.Object, cloudNamespace string) types.NamespacedName {
	name := strings.TrimRight(fmt.Sprintf("%.200s", job.GetName()), ".-")
	return types.NamespacedName{
		Namespace: cmp.Or(job.GetNamespace(), cloudNamespace),
		Name:      fmt.Sprintf("%s-%.8s", name, job.GetUID()),
	}
}
