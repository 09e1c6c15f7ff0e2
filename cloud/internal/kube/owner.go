package kube

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Gone reports whether a live read shows that the object with this key and UID
// no longer exists, or is on its way out. It overwrites into.
func (c *Cluster) Gone(ctx context.Context, key client.ObjectKey, uid types.UID, into client.Object) (bool, error) {
	err := c.Live.Get(ctx, key, into)
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	return err == nil && departed(into, uid), err
}

// departed spares an owner that is being deleted with its dependents orphaned.
func departed(o metav1.Object, uid types.UID) bool {
	return o.GetUID() != uid || (o.GetDeletionTimestamp() != nil && !slices.Contains(o.GetFinalizers(), metav1.FinalizerOrphanDependents))
}

// Delete removes this very object, and not a successor of the same name.
func (c *Cluster) Delete(ctx context.Context, o client.Object) error {
	return client.IgnoreNotFound(c.Live.Delete(ctx, o, client.Preconditions{UID: new(o.GetUID())}))
}

// OwnedBy gives the owner references of an object that owner controls. They do
// not block its deletion, which would take a right to its finalizers.
func OwnedBy(owner *unstructured.Unstructured) []metav1.OwnerReference {
	return []metav1.OwnerReference{{
		APIVersion: owner.GetAPIVersion(), Kind: owner.GetKind(), Name: owner.GetName(), UID: owner.GetUID(), Controller: new(true),
	}}
}

// OwnerOf identifies the object that controls o, if it is of this kind.
func (s Served) OwnerOf(o metav1.Object) (client.ObjectKey, types.UID, bool) {
	owner := metav1.GetControllerOfNoCopy(o)
	if owner == nil || owner.Kind != s.Kind || schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).Group != s.Resource.Group {
		return client.ObjectKey{}, "", false
	}
	key := client.ObjectKey{Name: owner.Name}
	if s.Namespaced {
		key.Namespace = o.GetNamespace()
	}
	return key, owner.UID, true
}
