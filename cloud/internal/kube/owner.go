package kube

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
	return err == nil && (into.GetUID() != uid || into.GetDeletionTimestamp() != nil), err
}

// Delete removes this very object, and not a successor of the same name.
func (c *Cluster) Delete(ctx context.Context, o client.Object) error {
	return client.IgnoreNotFound(c.Live.Delete(ctx, o, client.Preconditions{UID: new(o.GetUID())}))
}
