// Package workload gives each labelled workload a kept delivery that follows
// its template. It watches no other objects, and writes no workload.
package workload

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/adapter"
	"drayage.dev/drayage/cloud/internal/kube"
	"drayage.dev/drayage/internal/cluster"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/internal/text"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/messages"
)

// accountInterval is how often a workload's service account is read again.
const accountInterval = time.Minute

// Module returns the function that serves every kind of workload until its
// context is done. The leader runs it.
func Module(c *kube.Cluster, log *slog.Logger) func(context.Context) error {
	return func(ctx context.Context) error {
		group, ctx := errgroup.WithContext(ctx)
		for _, k := range kinds() {
			serve := func(ctx context.Context, served kube.Served) error {
				return (&follower{kind: k, served: served, cluster: c}).run(ctx, log)
			}
			group.Go(func() error {
				if k.resource.Version == "" {
					return c.WhileServed(ctx, k.resource.GroupResource().String(), []string{"v1alpha1", "v1beta1"}, serve)
				}
				return serve(ctx, kube.Served{Resource: k.resource, Kind: k.name, Namespaced: true})
			})
		}
		return group.Wait()
	}
}

// follower serves one kind.
type follower struct {
	kind      kind
	served    kube.Served
	cluster   *kube.Cluster
	workloads *kube.Resource
}

func (f *follower) run(ctx context.Context, log *slog.Logger) (err error) {
	loop, orphans := kube.NewLoop(ctx), kube.NewLoop(ctx)
	labelled := metav1.ListOptions{LabelSelector: api.PrePullLabel + "=true"}
	f.workloads, err = f.cluster.WatchResource(ctx, f.served.Resource, labelled, func(before, after *unstructured.Unstructured) {
		loop.Add(client.ObjectKeyFromObject(cmp.Or(after, before)))
		if before != nil {
			orphans.Add(cluster.DeliveryOf(before, f.cluster.Namespace))
		}
	})
	err = errors.Join(err, kube.Watch(ctx, f.cluster, &api.ImageDelivery{}, func(before, after *api.ImageDelivery) {
		d := cmp.Or(after, before)
		if owner, _, ok := f.served.OwnerOf(d); ok && (before == nil || after == nil || before.Generation != after.Generation) {
			loop.Add(owner)
			orphans.Add(client.ObjectKeyFromObject(d))
		}
	}))
	if err != nil {
		return err
	}
	var collector sync.WaitGroup
	defer collector.Wait()
	collector.Go(func() { orphans.Run(ctx, log, 1, adapter.Collector(f.cluster, f.served, f.workloads)) })
	loop.Run(ctx, log, 1, f.reconcile)
	return nil
}

func (f *follower) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	workload := f.workloads.Cached(key)
	if workload == nil {
		return 0, nil
	}
	d, err := adapter.Owned(ctx, f.cluster, workload)
	if err != nil {
		return 0, err
	}
	pod, err := f.kind.podOf(workload)
	if err != nil {
		return 0, f.refuse(ctx, workload, d, err)
	}
	var account corev1.ServiceAccount
	if f.served.Namespaced {
		name := client.ObjectKey{Namespace: key.Namespace, Name: cmp.Or(pod.ServiceAccountName, pod.DeprecatedServiceAccount, "default")}
		if err := f.cluster.Live.Get(ctx, name, &account); client.IgnoreNotFound(err) != nil {
			return 0, err
		}
	}

	spec, err := specOf(workload, pod, account.ImagePullSecrets)
	if err != nil {
		return 0, f.refuse(ctx, workload, d, err)
	}
	_, err = adapter.Align(ctx, f.cluster, workload, d, spec)
	if apierrors.IsInvalid(err) {
		return 0, f.refuse(ctx, workload, d, err)
	}
	return accountInterval, err
}

// refuse withdraws the delivery, which would go on saying Ready of an old template.
func (f *follower) refuse(ctx context.Context, workload *unstructured.Unstructured, d *api.ImageDelivery, cause error) error {
	f.cluster.Events.Event(workload, corev1.EventTypeWarning, reason.InvalidSpec,
		"its images are not pre-pulled: "+text.Clean(cause.Error(), messages.MaxMessageBytes))
	return adapter.Withdraw(ctx, f.cluster, d)
}
