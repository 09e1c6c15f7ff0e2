// Package adapter gives each job of a foreign kind an ImageDelivery, and shows
// that delivery's status in the job's own. A subpackage for each kind holds the
// translation.
package adapter

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/kube"
	"drayage.dev/drayage/internal/cluster"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/internal/text"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

const (
	workers = 2
	// progressDelay gathers a running job's changes into fewer writes.
	progressDelay = 250 * time.Millisecond
)

// Job is a pointer to an object of a foreign kind.
type Job interface {
	client.Object
	comparable
}

// Kind translates between one foreign kind and ImageDelivery, with no I/O.
type Kind[J Job] interface {
	GroupVersionKind() schema.GroupVersionKind
	New() J
	// Spec gives the delivery that the job asks for, or what is wrong with it.
	Spec(job J) (api.ImageDeliverySpec, error)
	// SetStatus rewrites the job's status.
	SetStatus(job J, status api.ImageDeliveryStatus, nodes []jobs.NodeState)
	// Verdict reports whether the job's status is final and, as far as it says,
	// about the present spec; and gives its reason.
	Verdict(job J) (ended bool, reason string)
	// Expiry is when to delete the job; zero for never.
	Expiry(job J) time.Time
}

// Adapter serves one kind. The leader runs it.
type Adapter[J Job] struct {
	Kind    Kind[J]
	Cluster *kube.Cluster
	Log     *slog.Logger
}

// New prepares an adapter.
func New[J Job](kind Kind[J], c *kube.Cluster, log *slog.Logger) *Adapter[J] {
	return &Adapter[J]{Kind: kind, Cluster: c, Log: log}
}

// Run serves the kind until ctx is done.
func (a *Adapter[J]) Run(ctx context.Context) error {
	jobLoop, orphanLoop := kube.NewLoop(ctx), kube.NewLoop(ctx)
	err := errors.Join(
		kube.Watch(ctx, a.Cluster, a.Kind.New(), func(before, after J) {
			var none J
			if after != none {
				jobLoop.Add(client.ObjectKeyFromObject(after))
			}
			if before != none {
				orphanLoop.Add(cluster.DeliveryOf(before, a.Cluster.Namespace))
			}
		}),
		kube.Watch(ctx, a.Cluster, &api.ImageDelivery{}, func(before, after *api.ImageDelivery) {
			d := kube.Latest(before, after)
			switch job, _, ok := a.ownerOf(d); {
			case ok && before == nil:
				orphanLoop.Add(client.ObjectKeyFromObject(d))
				fallthrough
			case ok && (after == nil || d.Status.Phase.Ended()):
				jobLoop.Add(job)
			case ok:
				jobLoop.AddAfter(job, progressDelay)
			}
		}),
		kube.Watch(ctx, a.Cluster, &api.ImageDeliverySlice{}, func(_, slice *api.ImageDeliverySlice) {
			var d api.ImageDelivery
			if slice != nil && a.Cluster.Cache.Get(ctx, client.ObjectKey{Namespace: slice.Namespace, Name: slice.Spec.Delivery}, &d, client.UnsafeDisableDeepCopy) == nil {
				if job, _, ok := a.ownerOf(&d); ok {
					jobLoop.AddAfter(job, progressDelay)
				}
			}
		}))
	if err != nil {
		return err
	}
	collected := make(chan struct{})
	go func() {
		defer close(collected)
		orphanLoop.Run(ctx, a.Log, 1, a.collect)
	}()
	jobLoop.Run(ctx, a.Log, workers, a.reconcile)
	<-collected
	return nil
}

func (a *Adapter[J]) reconcile(ctx context.Context, key client.ObjectKey) (time.Duration, error) {
	job := a.Kind.New()
	if err := a.Cluster.Cache.Get(ctx, key, job); err != nil || job.GetDeletionTimestamp() != nil {
		return 0, client.IgnoreNotFound(err)
	}
	d := &api.ImageDelivery{}
	if err := a.Cluster.Cache.Get(ctx, cluster.DeliveryOf(job, a.Cluster.Namespace), d); client.IgnoreNotFound(err) != nil {
		return 0, err
	}
	if settled, err := a.follow(ctx, job, d); !settled {
		return 0, err
	}

	expiry := a.Kind.Expiry(job)
	if expiry.IsZero() || time.Now().Before(expiry) {
		return kube.Until(expiry), nil
	}
	// The version guards against deleting a job that was edited just now.
	return 0, client.IgnoreNotFound(a.Cluster.Live.Delete(ctx, job, client.Preconditions{ResourceVersion: new(job.GetResourceVersion())}))
}

// follow brings the delivery into line with the job, or else the job's status
// with the delivery. It reports whether that status now describes the spec.
func (a *Adapter[J]) follow(ctx context.Context, job J, d *api.ImageDelivery) (bool, error) {
	exists := d.UID != ""
	if ended, why := a.Kind.Verdict(job); ended && !exists && !strings.HasPrefix(why, reason.InvalidSpec) {
		return true, nil // Tidying a delivery away must not run its job again.
	}
	spec, err := a.Kind.Spec(job)
	switch {
	case err != nil:
		return true, a.refuse(ctx, job, d, err)
	case !exists:
		err = client.IgnoreAlreadyExists(a.Cluster.Live.Create(ctx, a.newDelivery(job, spec)))
	case !equality.Semantic.DeepEqual(d.Spec, spec):
		d.Spec = spec
		err = a.Cluster.Live.Update(ctx, d)
	case d.Status.ObservedGeneration == d.Generation:
		slices, err := a.Cluster.SlicesOf(ctx, client.ObjectKeyFromObject(d))
		if err == nil {
			err = a.writeStatus(ctx, job, d.Status, jobs.States(d, slices))
		}
		return err == nil, err
	}
	if apierrors.IsInvalid(err) {
		return true, a.refuse(ctx, job, d, err)
	}
	return false, err
}

// refuse fails a job whose spec gives no delivery, and stops any that it had.
func (a *Adapter[J]) refuse(ctx context.Context, job J, d *api.ImageDelivery, cause error) error {
	now := metav1.Now()
	status := api.ImageDeliveryStatus{
		Phase: api.PhaseFailed, Reason: reason.InvalidSpec, Message: text.Clean(cause.Error(), messages.MaxMessageBytes),
		StartTime: &now, CompletionTime: &now,
	}
	if ended, why := a.Kind.Verdict(job); !ended || why != reason.Line(status.Reason, status.Message) {
		if err := a.writeStatus(ctx, job, status, nil); err != nil {
			return err
		}
		a.Cluster.Events.Event(job, corev1.EventTypeWarning, status.Reason, status.Message)
	}
	if d.UID == "" {
		return nil
	}
	return a.Cluster.Delete(ctx, d)
}

func (a *Adapter[J]) writeStatus(ctx context.Context, job J, status api.ImageDeliveryStatus, nodes []jobs.NodeState) error {
	before := job.DeepCopyObject()
	a.Kind.SetStatus(job, status, nodes)
	if equality.Semantic.DeepEqual(before, job) {
		return nil
	}
	return client.IgnoreNotFound(a.Cluster.Live.Status().Update(ctx, job))
}
