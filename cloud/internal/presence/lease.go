package presence

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"drayage.dev/drayage/cloud/internal/kube"
	"drayage.dev/drayage/internal/cluster"
	"drayage.dev/drayage/internal/wake"
)

const (
	leaseDuration = 30 * time.Second
	renewInterval = 10 * time.Second
)

// Lease is one hub's proof of life.
type Lease struct {
	// Holder names this process in the EdgeNodes that are connected to it.
	Holder string

	cluster *kube.Cluster
	name    string
	renewed atomic.Pointer[time.Time]
}

// NewLease names the Lease after the replica and its holder after the process,
// so that a restarted hub voids its predecessor's connections with one write.
func NewLease(c *kube.Cluster, replica string) *Lease {
	sum := sha256.Sum256([]byte(replica))
	return &Lease{Holder: replica + "_" + rand.Text()[:8], cluster: c, name: fmt.Sprintf("drayage-hub-%x", sum[:6])}
}

func (l *Lease) object() *coordinationv1.Lease {
	return &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Namespace: l.cluster.Namespace, Name: l.name}}
}

// Renew takes or extends the Lease.
func (l *Lease) Renew(ctx context.Context) error {
	lease := l.object()
	_, err := controllerutil.CreateOrUpdate(ctx, l.cluster.Live, lease, func() error {
		lease.Labels = map[string]string{cluster.HubLeaseLabel: "true", cluster.SteeringLabel: "true"}
		lease.Spec = coordinationv1.LeaseSpec{
			HolderIdentity:       &l.Holder,
			LeaseDurationSeconds: new(int32(leaseDuration.Seconds())),
			RenewTime:            new(metav1.NowMicro()),
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("renewing the hub's Lease: %w", err)
	}
	l.renewed.Store(new(time.Now()))
	return nil
}

// Held reports whether the Lease is fresh enough for the leader to believe it.
func (l *Lease) Held() bool {
	renewed := l.renewed.Load()
	return renewed != nil && time.Since(*renewed) < leaseDuration
}

// Keep renews the Lease until ctx is done.
func (l *Lease) Keep(ctx context.Context, log *slog.Logger) {
	for wake.Sleep(ctx, renewInterval) {
		_ = kube.Retry(ctx, log, func() error { return l.Renew(ctx) }) // It fails only when ctx is done.
	}
}

// Release tells the leader that this hub's nodes are offline.
func (l *Lease) Release(ctx context.Context) error {
	return l.cluster.Live.Delete(ctx, l.object())
}
