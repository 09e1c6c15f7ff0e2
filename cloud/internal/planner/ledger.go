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
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

const (
	// trustFor is how long a cache may disagree with the ledger before the
	// ledger is doubted: someone else may have changed a slice.
	trustFor     = 2 * time.Second
	sliceWriters = 4
)

// ledger writes slices and remembers which generation of each the API server
// has. Planning from a cache that lacks an admission would give its slot out
// a second time.
type ledger struct {
	cluster *kube.Cluster

	mu    sync.Mutex
	pages map[client.ObjectKey]*page
}

// page belongs to the worker that reconciles its delivery.
type page struct {
	delivery    types.UID
	generations map[types.UID]int64
	written     time.Time
	// secretMissed is when a required Secret was first found unusable; zero if none is.
	secretMissed time.Time
	pods         podSighting
}

func newLedger(c *kube.Cluster) *ledger {
	return &ledger{cluster: c, pages: map[client.ObjectKey]*page{}}
}

func ownerOf(slice client.Object) types.UID {
	return types.UID(slice.GetLabels()[api.DeliveryUIDLabel])
}

// current reports whether the cached slices include every write so far, those
// of earlier leaders too.
func (l *ledger) current(ctx context.Context, d *api.ImageDelivery, cached []api.ImageDeliverySlice) (bool, error) {
	have := make(map[types.UID]int64, len(cached))
	for i := range cached {
		have[cached[i].UID] = cached[i].Generation
	}
	if p := l.page(d); p != nil {
		if agree := maps.Equal(have, p.generations); agree || time.Since(p.written) < trustFor {
			return agree, nil
		}
	}

	var live metav1.PartialObjectMetadataList
	live.SetGroupVersionKind(api.GroupVersion.WithKind("ImageDeliverySliceList"))
	if err := l.cluster.Live.List(ctx, &live, client.InNamespace(d.Namespace), client.MatchingLabels{api.DeliveryUIDLabel: string(d.UID)}); err != nil {
		return false, err
	}
	p := &page{delivery: d.UID, generations: map[types.UID]int64{}, written: time.Now()}
	for _, slice := range live.Items {
		p.generations[slice.UID] = slice.Generation
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pages[client.ObjectKeyFromObject(d)] = p
	return maps.Equal(have, p.generations), nil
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
		writes.Go(func() error { return l.cluster.Live.Create(ctx, slice) })
	}
	for _, slice := range out.Update {
		slice := slice.DeepCopy()
		written = append(written, slice)
		writes.Go(func() error { return l.replaceSpec(ctx, slice) })
	}
	if err := writes.Wait(); err != nil {
		l.forget(client.ObjectKeyFromObject(d))
		return fmt.Errorf("writing slices: %w", err)
	}

	p := l.page(d)
	for _, slice := range written {
		p.generations[slice.UID], p.written = slice.Generation, time.Now()
	}
	for _, slice := range out.Delete {
		delete(p.generations, slice.UID)
	}
	return nil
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
