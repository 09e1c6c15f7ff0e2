package kube

import (
	"context"
	"maps"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Resource is a kind whose version and scope are known only at run time. Its
// objects stay untyped until they are used, so that one which does not decode
// spoils no other.
type Resource struct {
	live  dynamic.NamespaceableResourceInterface
	store toolscache.Store
	// only is the selector of the objects that count.
	only labels.Selector
}

// WatchResource is Watch for a Resource, narrowed by the selectors in only.
// Its cache lasts until ctx is done.
func (c *Cluster) WatchResource(ctx context.Context, gvr schema.GroupVersionResource, only metav1.ListOptions,
	changed func(before, after *unstructured.Unstructured),
) (*Resource, error) {
	narrow := func(o metav1.ListOptions) metav1.ListOptions {
		o.LabelSelector, o.FieldSelector = only.LabelSelector, only.FieldSelector
		return o
	}
	selector, err := labels.Parse(only.LabelSelector)
	if err != nil {
		return nil, err
	}
	source := c.watcher.Resource(gvr)
	informer := toolscache.NewSharedInformer(&toolscache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, o metav1.ListOptions) (runtime.Object, error) {
			return source.List(ctx, narrow(o))
		},
		WatchFuncWithContext: func(ctx context.Context, o metav1.ListOptions) (watch.Interface, error) {
			return source.Watch(ctx, narrow(o))
		},
	}, &unstructured.Unstructured{}, 0)
	go informer.RunWithContext(ctx)
	return &Resource{c.dynamic.Resource(gvr), informer.GetStore(), selector}, follow(ctx, informer, changed)
}

// Cached returns an object, or nil if there is none or it is on its way out.
// It must not be changed.
func (r *Resource) Cached(key client.ObjectKey) *unstructured.Unstructured {
	item, _, _ := r.store.GetByKey(toolscache.NewObjectName(key.Namespace, key.Name).String())
	if o, ok := item.(*unstructured.Unstructured); ok && o.GetDeletionTimestamp() == nil {
		return o
	}
	return nil
}

// All returns the cached objects, which must not be changed.
func (r *Resource) All() []*unstructured.Unstructured {
	var all []*unstructured.Unstructured
	for _, item := range r.store.List() {
		all = append(all, item.(*unstructured.Unstructured))
	}
	return all
}

// Gone is as Cluster.Gone, but believes a cache that has the object. One that
// the selector no longer matches is gone too.
func (r *Resource) Gone(ctx context.Context, key client.ObjectKey, uid types.UID) (bool, error) {
	if o := r.Cached(key); o != nil && o.GetUID() == uid {
		return false, nil
	}
	o, err := r.live.Namespace(key.Namespace).Get(ctx, key.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return true, nil
	}
	if err != nil {
		return false, err
	}
	return departed(o, uid) || !r.only.Matches(labels.Set(o.GetLabels())), nil
}

// Create makes an object, unless it exists.
func (r *Resource) Create(ctx context.Context, o *unstructured.Unstructured) error {
	_, err := r.live.Namespace(o.GetNamespace()).Create(ctx, o, metav1.CreateOptions{})
	return client.IgnoreAlreadyExists(err)
}

// Delete removes an object, unless it has changed since it was read.
func (r *Resource) Delete(ctx context.Context, o metav1.Object) error {
	only := &metav1.Preconditions{ResourceVersion: new(o.GetResourceVersion())}
	return client.IgnoreNotFound(r.live.Namespace(o.GetNamespace()).Delete(ctx, o.GetName(), metav1.DeleteOptions{Preconditions: only}))
}

// WriteStatus gives o the status of typed. The API server drops the fields
// that the installed schema lacks.
func (r *Resource) WriteStatus(ctx context.Context, o *unstructured.Unstructured, typed runtime.Object) error {
	return r.write(ctx, o, typed, "status", "status")
}

// WriteSpec gives o the spec of typed.
func (r *Resource) WriteSpec(ctx context.Context, o *unstructured.Unstructured, typed runtime.Object) error {
	return r.write(ctx, o, typed, "spec")
}

func (r *Resource) write(ctx context.Context, o *unstructured.Unstructured, typed runtime.Object, part string, subresource ...string) error {
	fields, err := runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
	if err != nil {
		return err
	}
	o = o.DeepCopy()
	o.Object[part] = fields[part]
	_, err = r.live.Namespace(o.GetNamespace()).Update(ctx, o, metav1.UpdateOptions{FieldValidation: metav1.FieldValidationIgnore}, subresource...)
	return client.IgnoreNotFound(err)
}

// Decode fills into from o. If only the spec is at fault it fills all else, so
// that the status can say so.
func Decode(o *unstructured.Unstructured, into runtime.Object) (specErr, err error) {
	if specErr = runtime.DefaultUnstructuredConverter.FromUnstructured(o.Object, into); specErr == nil {
		return nil, nil
	}
	rest := maps.Clone(o.Object)
	delete(rest, "spec")
	return specErr, runtime.DefaultUnstructuredConverter.FromUnstructured(rest, into)
}
