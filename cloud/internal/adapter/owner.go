package adapter

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/internal/cluster"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

func (a *Adapter[J]) newDelivery(job J, spec api.ImageDeliverySpec) *api.ImageDelivery {
	key, kind := cluster.DeliveryOf(job, a.Cluster.Namespace), a.Kind.GroupVersionKind()
	owner := metav1.OwnerReference{
		APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Name: job.GetName(), UID: job.GetUID(), Controller: new(true),
	}
	return &api.ImageDelivery{
		ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name, OwnerReferences: []metav1.OwnerReference{owner}},
		Spec:       spec,
	}
}

// ownerOf identifies the job that owns d, if it is of this adapter's kind.
func (a *Adapter[J]) ownerOf(d *api.ImageDelivery) (client.ObjectKey, types.UID, bool) {
	owner := metav1.GetControllerOfNoCopy(d)
	if owner == nil || schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind() != a.Kind.GroupVersionKind().GroupKind() {
		return client.ObjectKey{}, "", false
	}
	key := client.ObjectKey{Name: owner.Name}
	namespaced, err := a.Cluster.Live.IsObjectNamespaced(a.Kind.New())
	if namespaced {
		key.Namespace = d.Namespace
	}
	return key, owner.UID, err == nil
}

// collect deletes a delivery that has lost its job: the cluster may have no
// garbage collector.
func (a *Adapter[J]) collect(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	d := &api.ImageDelivery{}
	if err := a.Cluster.Cache.Get(ctx, key, d); err != nil {
		return 0, client.IgnoreNotFound(err)
	}
	owner, uid, ok := a.ownerOf(d)
	job := a.Kind.New()
	if !ok || (a.Cluster.Cache.Get(ctx, owner, job, client.UnsafeDisableDeepCopy) == nil && job.GetUID() == uid && job.GetDeletionTimestamp() == nil) {
		return 0, nil
	}
	gone, err := a.Cluster.Gone(ctx, owner, uid, a.Kind.New())
	if !gone {
		return 0, err
	}
	return 0, a.Cluster.Delete(ctx, d)
}
