// Package kube is cloudcore's access to the Kubernetes API: one shared cache,
// a live client, Events, and the loop that every controller runs.
package kube

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/client-go/dynamic"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/record"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/internal/cluster"
	"drayage.dev/drayage/internal/wake"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
)

const (
	requestTimeout = 30 * time.Second
	retryInterval  = 2 * time.Second
	cachePatience  = 5 * time.Second
	cachePoll      = 2 * time.Millisecond
	byDelivery     = "spec.delivery"
)

// Cluster is the Kubernetes API as cloudcore's modules share it.
type Cluster struct {
	// Live asks the API server.
	Live client.Client
	// Cache answers for the kinds that the caller watches.
	Cache  client.Reader
	Events record.EventRecorder
	// Namespace is cloudcore's own.
	Namespace string

	// watcher is dynamic without its timeout.
	dynamic, watcher dynamic.Interface
	informers        cache.Cache
	broadcaster      record.EventBroadcaster
	started          chan struct{}
	log              *slog.Logger
}

// New prepares access to a cluster without contacting it.
func New(config *rest.Config, namespace string, log *slog.Logger) (*Cluster, error) {
	scheme := cluster.Scheme()
	timed := rest.CopyConfig(config)
	timed.Timeout = requestTimeout
	live, err := client.New(timed, client.Options{Scheme: scheme})
	if err != nil {
		return nil, err
	}
	informers, err := cache.New(config, cache.Options{
		Scheme:                      scheme,
		Mapper:                      live.RESTMapper(),
		DefaultTransform:            slim,
		ReaderFailOnMissingInformer: true,
	})
	if err != nil {
		return nil, err
	}
	core, err := corev1client.NewForConfig(timed)
	calls, callsErr := dynamic.NewForConfig(timed)
	watches, watchesErr := dynamic.NewForConfig(config)
	if err := errors.Join(err, callsErr, watchesErr); err != nil {
		return nil, err
	}
	broadcaster := record.NewBroadcaster()
	broadcaster.StartRecordingToSink(&corev1client.EventSinkImpl{Interface: core.Events("")})
	return &Cluster{
		Live:        live,
		Cache:       informers,
		Events:      broadcaster.NewRecorder(scheme, corev1.EventSource{Component: "drayage"}),
		Namespace:   namespace,
		dynamic:     calls,
		watcher:     watches,
		informers:   informers,
		broadcaster: broadcaster,
		started:     make(chan struct{}),
		log:         log,
	}, nil
}

// slim drops what cloudcore never reads, such as a Node's list of images.
func slim(o any) (any, error) {
	if node, ok := o.(*corev1.Node); ok {
		node.Annotations, node.Status = nil, corev1.NodeStatus{}
	}
	return cache.TransformStripManagedFields()(o)
}

// Run keeps the cache current.
func (c *Cluster) Run(ctx context.Context) error {
	defer c.broadcaster.Shutdown()
	err := Retry(ctx, c.log, func() error {
		return explain(c.informers.IndexField(ctx, &api.ImageDeliverySlice{}, byDelivery, func(o client.Object) []string {
			return []string{o.(*api.ImageDeliverySlice).Spec.Delivery}
		}))
	})
	if err != nil {
		return err
	}
	close(c.started)
	return c.informers.Start(ctx)
}

// SlicesOf returns the cached slices of every delivery that has had this name.
// They share memory with the cache and must not be changed.
func (c *Cluster) SlicesOf(ctx context.Context, delivery client.ObjectKey) ([]api.ImageDeliverySlice, error) {
	var list api.ImageDeliverySliceList
	err := c.Cache.List(ctx, &list, client.InNamespace(delivery.Namespace),
		client.MatchingFields{byDelivery: delivery.Name}, client.UnsafeDisableDeepCopy)
	return list.Items, err
}

// AwaitCached waits, for a while, until the cache shows a write. Writers that
// wait so cannot outrun the watch, which every job's news shares.
func (c *Cluster) AwaitCached(ctx context.Context, written *api.ImageDeliverySlice) {
	for deadline := time.Now().Add(cachePatience); time.Now().Before(deadline) && wake.Sleep(ctx, cachePoll); {
		cached := &api.ImageDeliverySlice{}
		if c.Cache.Get(ctx, client.ObjectKeyFromObject(written), cached, client.UnsafeDisableDeepCopy) != nil {
			continue
		}
		if order, err := resourceversion.CompareResourceVersion(cached.GetResourceVersion(), written.GetResourceVersion()); order >= 0 || err != nil {
			return
		}
	}
}

// Watch calls changed for each object of a kind, then for each change until
// ctx is done. before is nil for a new object and after for a deleted one.
// Watch returns once changed has seen all that exist; it waits for the kind to
// be installed.
func Watch[T client.Object](ctx context.Context, c *Cluster, kind T, changed func(before, after T)) error {
	select {
	case <-c.started:
	case <-ctx.Done():
		return ctx.Err()
	}
	var informer cache.Informer
	err := Retry(ctx, c.log, func() (err error) {
		informer, err = c.informers.GetInformer(ctx, kind)
		return explain(err)
	})
	if err != nil {
		return err
	}
	return follow(ctx, informer, changed)
}

type eventSource interface {
	AddEventHandler(toolscache.ResourceEventHandler) (toolscache.ResourceEventHandlerRegistration, error)
	RemoveEventHandler(toolscache.ResourceEventHandlerRegistration) error
}

func follow[T client.Object](ctx context.Context, informer eventSource, changed func(before, after T)) error {
	var none T
	registration, err := informer.AddEventHandler(toolscache.ResourceEventHandlerFuncs{
		AddFunc:    func(o any) { changed(none, o.(T)) },
		UpdateFunc: func(before, after any) { changed(before.(T), after.(T)) },
		DeleteFunc: func(o any) {
			if missed, ok := o.(toolscache.DeletedFinalStateUnknown); ok {
				o = missed.Obj
			}
			changed(o.(T), none)
		},
	})
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = informer.RemoveEventHandler(registration) })
	for !registration.HasSynced() && ctx.Err() == nil {
		wake.Sleep(ctx, 10*time.Millisecond)
	}
	return ctx.Err()
}

// Retry calls try until it succeeds or ctx is done, and logs each new error once.
func Retry(ctx context.Context, log *slog.Logger, try func() error) error {
	var logged string
	for {
		err := try()
		if err == nil || ctx.Err() != nil {
			return errors.Join(err, ctx.Err())
		}
		if err.Error() != logged {
			logged = err.Error()
			log.Warn("waiting for the cluster", "error", err)
		}
		wake.Sleep(ctx, retryInterval)
	}
}

func explain(err error) error {
	if meta.IsNoMatchError(err) {
		return fmt.Errorf("%w; install it with kubectl apply --server-side -f build/crds", err)
	}
	return err
}
