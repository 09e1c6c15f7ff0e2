// Package leader elects the one replica that runs the adapters and the planner.
// A replica that loses the election keeps its nodes and stands again.
package leader

import (
	"context"
	"crypto/sha256"
	"fmt"
	"log/slog"
	"net"
	"os"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coordinationv1 "k8s.io/client-go/kubernetes/typed/coordination/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"
)

const (
	leaseName     = "drayage-leader"
	leaseDuration = 15 * time.Second
	renewDeadline = 10 * time.Second
	retryPeriod   = 2 * time.Second
)

// Replica names the process that listens at an address. A process that takes
// the place of a killed one gets the same name, and so takes over its Leases
// at once. Two live ones cannot share a name, since the kernel lets only one
// bind the address in a network namespace.
func Replica(listening net.Addr) string {
	host, _ := os.Hostname()
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	network, _ := os.Readlink("/proc/self/ns/net")
	sum := sha256.Sum256(fmt.Append(boot, host, network, listening))
	return fmt.Sprintf("%s_%x", host, sum[:6])
}

// Election is one replica's part in the election.
type Election struct {
	lock *resourcelock.LeaseLock
	log  *slog.Logger

	mu      sync.Mutex
	term    context.Context // Done when the latest term has ended.
	elected chan struct{}   // Closed at the start of the next term.

	working sync.RWMutex // Held for reading by work under While.
}

// New prepares a replica to stand.
func New(config *rest.Config, namespace, replica string, log *slog.Logger) (*Election, error) {
	config = rest.CopyConfig(config)
	config.Timeout = renewDeadline / 2
	leases, err := coordinationv1.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return &Election{
		lock: &resourcelock.LeaseLock{
			LeaseMeta:  metav1.ObjectMeta{Namespace: namespace, Name: leaseName},
			Client:     leases,
			LockConfig: resourcelock.ResourceLockConfig{Identity: replica},
		},
		log:     log,
		elected: make(chan struct{}),
	}, nil
}

// Run stands for election until ctx is done. It gives the Lease up only after
// the leader's work has stopped.
func (e *Election) Run(ctx context.Context) error {
	campaign, resign := context.WithCancel(context.WithoutCancel(ctx))
	defer resign()
	defer context.AfterFunc(ctx, func() {
		e.working.Lock()
		defer e.working.Unlock()
		resign()
	})()

	for campaign.Err() == nil {
		elector, err := leaderelection.NewLeaderElector(leaderelection.LeaderElectionConfig{
			Lock:            e.lock,
			LeaseDuration:   leaseDuration,
			RenewDeadline:   renewDeadline,
			RetryPeriod:     retryPeriod,
			ReleaseOnCancel: true,
			Callbacks:       leaderelection.LeaderCallbacks{OnStartedLeading: e.begin, OnStoppedLeading: func() {}},
		})
		if err != nil {
			return err
		}
		elector.Run(campaign)
	}
	return nil
}

func (e *Election) begin(term context.Context) {
	e.log.Info("leading")
	e.mu.Lock()
	defer e.mu.Unlock()
	e.term = term
	close(e.elected)
	e.elected = make(chan struct{})
}

// While wraps work so that it runs afresh in each of this replica's terms.
func (e *Election) While(work func(context.Context) error) func(context.Context) error {
	return func(ctx context.Context) error {
		for ctx.Err() == nil {
			e.mu.Lock()
			term, elected := e.term, e.elected
			e.mu.Unlock()
			if term != nil && term.Err() == nil {
				if err := e.serve(ctx, term, work); term.Err() == nil {
					return err
				}
				continue
			}
			select {
			case <-elected:
			case <-ctx.Done():
			}
		}
		return nil
	}
}

func (e *Election) serve(ctx, term context.Context, work func(context.Context) error) error {
	e.working.RLock()
	defer e.working.RUnlock()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(term, cancel)()
	return work(ctx)
}
