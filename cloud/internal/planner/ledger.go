package planner

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/kube"
	"drayage.dev/drayage/cloud/internal/metrics"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

const (
	// trustFor is how long a cache may disagree with the ledger before the
	// ledger is doubted: someone else may have changed a slice.
	trustFor     = 5 * time.Second
	listPage     = 200
	sliceWriters = 2
)

// ledger writes slices and remembers which generation of each the API server
// has. Planning from a cache that lacks an admission would give its slot out
// a second time.
type ledger struct {
	cluster *kube.Cluster
	metrics *metrics.Metrics

	mu    sync.Mutex
	pages map[client.ObjectKey]*page
	// inherited holds what earlier leaders wrote, by delivery, until it has a page.
	inherited map[types.UID]editions
}

// editions are those of a delivery's slices, by name.
type editions map[string]edition

type edition struct {
	uid        types.UID
	generation int64
}

func editionOf(slice client.Object) edition { return edition{slice.GetUID(), slice.GetGeneration()} }

// page belongs to the worker that reconciles its delivery.
type page struct {
	delivery types.UID
	editions editions
	// written is zero while the editions are in doubt.
	written time.Time
	// secretMissed is when a required Secret was first found unusable; zero if none is.
	secretMissed time.Time
	pods         podSighting
}

func newLedger(c *kube.Cluster, m *metrics.Metrics) *ledger {
	return &ledger{cluster: c, metrics: m, pages: map[client.ObjectKey]*page{}}
}

func ownerOf(slice client.Object) types.UID {
	return types.UID(slice.GetLabels()[api.DeliveryUIDLabel])
}

// inherit is the only list of a term. One for each delivery could have the API
// server read every slice in the namespace each time.
func (l *ledger) inherit(ctx context.Context) error {
	l.inherited = map[types.UID]editions{}
	var live metav1.PartialObjectMetadataList
	for more := true; more; more = live.Continue != "" {
		next := client.Continue(live.Continue)
		live = metav1.PartialObjectMetadataList{}
		live.SetGroupVersionKind(api.GroupVersion.WithKind("ImageDeliverySliceList"))
		if err := l.cluster.Live.List(ctx, &live, client.Limit(listPage), next); err != nil {
			return fmt.Errorf("listing slices: %w", err)
		}
		for _, slice := range live.Items {
			if l.inherited[ownerOf(&slice)] == nil {
				l.inherited[ownerOf(&slice)] = editions{}
			}
			l.inherited[ownerOf(&slice)][slice.Name] = editionOf(&slice)
		}
	}
	return nil
}

// current reports whether the cached slices include every write so far, those
// of earlier leaders too.
func (l *ledger) current(ctx context.Context, d *api.ImageDelivery, cached []api.ImageDeliverySlice) (bool, error) {
	have := make(editions, len(cached))
	for i := range cached {
		have[cached[i].Name] = editionOf(&cached[i])
	}
	p := l.open(d)
	if agree := maps.Equal(have, p.editions); agree || time.Since(p.written) < trustFor {
		return agree, nil
	}

	maps.Copy(p.editions, have)
	for name := range p.editions {
		var live metav1.PartialObjectMetadata
		live.SetGroupVersionKind(api.GroupVersion.WithKind("ImageDeliverySlice"))
		if err := l.cluster.Live.Get(ctx, client.ObjectKey{Namespace: d.Namespace, Name: name}, &live); client.IgnoreNotFound(err) != nil {
			p.editions[name] = edition{}
			return false, err
		}
		if p.editions[name] = editionOf(&live); ownerOf(&live) != d.UID {
			delete(p.editions, name)
		}
	}
	p.written = time.Now()
	return maps.Equal(have, p.editions), nil
}

func (l *ledger) open(d *api.ImageDelivery) *page {
	if p := l.page(d); p != nil {
		return p
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	p := &page{delivery: d.UID, editions: editions{}}
	maps.Copy(p.editions, l.inherited[d.UID])
	delete(l.inherited, d.UID)
	l.pages[client.ObjectKeyFromObject(d)] = p
	return p
}

func (l *ledger) page(d *api.ImageDelivery) *page {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.pages[client.ObjectKeyFromObject(d)]; p != nil && p.delivery == d.UID {
		return p
	}
	return nil
}

func (l *ledger) forget(key client.ObjectKey) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.pages, key)
}

// write carries out a plan that was made after current said yes.
func (l *ledger) write(ctx context.Context, d *api.ImageDelivery, out jobs.Outcome) error {
	var writes errgroup.Group
	writes.SetLimit(sliceWriters)
	for _, slice := range out.Delete {
		writes.Go(func() error { return l.cluster.Delete(ctx, &slice) })
	}
	_ = writes.Wait() // The next Wait returns the same error.
	var written []*api.ImageDeliverySlice
	for _, slice := range out.Create {
		slice := slice.DeepCopy()
		written = append(written, slice)
		writes.Go(func() error { return l.paced(ctx, slice, func() error { return l.cluster.Live.Create(ctx, slice) }) })
	}
	for _, slice := range out.Update {
		slice := slice.DeepCopy()
		written = append(written, slice)
		writes.Go(func() error { return l.paced(ctx, slice, func() error { return l.replaceSpec(ctx, slice) }) })
	}
	p := l.page(d)
	if err := writes.Wait(); err != nil {
		// A write that failed may have been made all the same. No cache agrees with a blank edition.
		for _, slice := range written {
			p.editions[slice.Name], p.written = edition{}, time.Time{}
		}
		return fmt.Errorf("writing slices: %w", err)
	}
	for _, slice := range out.Delete {
		delete(p.editions, slice.Name)
		p.written = time.Now()
	}
	for _, slice := range written {
		p.editions[slice.Name], p.written = editionOf(slice), time.Now()
	}
	return nil
}

// paced makes a write, and returns once the watch has caught up with a large one.
func (l *ledger) paced(ctx context.Context, slice *api.ImageDeliverySlice, write func() error) error {
	err := l.metrics.Time(metrics.Plan, write)
	if err == nil && kube.Large(len(slice.Spec.Nodes)*len(slice.Spec.Work.Images)) {
		l.cluster.AwaitCached(ctx, slice)
	}
	return err
}

// replaceSpec tests the generation, not the resource version, so that it loses
// to another planner but never to a hub that writes the status.
func (l *ledger) replaceSpec(ctx context.Context, slice *api.ImageDeliverySlice) error {
	spec, err := json.Marshal(slice.Spec)
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `[{"op":"test","path":"/metadata/generation","value":%d},{"op":"replace","path":"/spec","value":%s}]`,
		slice.Generation, spec)
	return l.cluster.Live.Patch(ctx, slice, client.RawPatch(types.JSONPatchType, patch))
}
