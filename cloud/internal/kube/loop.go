package kube

import (
	"context"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// Reconcile brings one object nearer its wanted state. It returns how long to
// wait before doing so again unasked; 0 for never.
type Reconcile func(context.Context, client.ObjectKey) (time.Duration, error)

// Loop reconciles the keys that are added to it, each by one worker at a time.
// Unlike a controller-runtime manager, it can end with a term of leadership
// while the process and its connections live on.
type Loop struct {
	workqueue.TypedRateLimitingInterface[client.ObjectKey]
}

// NewLoop returns a Loop that lasts until ctx is done.
func NewLoop(ctx context.Context) Loop {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[client.ObjectKey](5*time.Millisecond, 10*time.Second)
	loop := Loop{workqueue.NewTypedRateLimitingQueue(backoff)}
	context.AfterFunc(ctx, loop.ShutDown)
	return loop
}

// Run works until the loop ends.
func (l Loop) Run(ctx context.Context, log *slog.Logger, workers int, reconcile Reconcile) {
	var wg sync.WaitGroup
	for range workers {
		wg.Go(func() {
			for key, done := l.Get(); !done && ctx.Err() == nil; key, done = l.Get() {
				l.step(ctx, log, key, reconcile)
			}
		})
	}
	wg.Wait()
}

func (l Loop) step(ctx context.Context, log *slog.Logger, key client.ObjectKey, reconcile Reconcile) {
	defer l.Done(key)
	again, err := reconcile(ctx, key)
	if err != nil {
		if !apierrors.IsConflict(err) && ctx.Err() == nil {
			log.Warn("will try again", "object", key, "error", err)
		}
		l.AddRateLimited(key)
		return
	}
	l.Forget(key)
	if again > 0 {
		l.AddAfter(key, again)
	}
}

// Until turns a moment into a Reconcile's wait.
func Until(t time.Time) time.Duration {
	if t.IsZero() {
		return 0
	}
	return max(time.Until(t), time.Millisecond)
}
