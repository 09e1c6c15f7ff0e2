package planner

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/depot"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/wake"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

const (
	// lookupPatience is how long a new task waits for the depot before its nodes resolve by themselves.
	lookupPatience = 3 * time.Second
	// A name that has no digest yet is tried again ever more rarely.
	firstLookupRetry, maxLookupRetry = 5 * time.Second, 5 * time.Minute
	// lookupsAtOnce is for each delivery.
	lookupsAtOnce = 8
)

// Resolver asks a registry what a name stands for. known is its last answer, if any.
type Resolver func(ctx context.Context, image depot.Image, known string) (digest string, _ error)

// tagLookups asks the depot for one task's digests, beside the planning.
type tagLookups struct {
	// A new task, a retry or a new doubt needs new answers.
	task    string
	retry   int32
	doubted []jobs.Lookup
	stop    context.CancelFunc
	// first is when the first round began, and rounds counts them.
	first  time.Time
	rounds int

	mu      sync.Mutex
	running bool
	ended   time.Time
	answers map[api.ImageName]string
	denied  map[api.ImageName]bool
	// unlisted has the time until which each such name waits for its first answer.
	unlisted map[api.ImageName]time.Time
}

// lookUp starts the lookups that are due, and puts the answers so far into the input. It says when to
// call it again, and is not ready while a new task, or a node's failure, waits for the first answers.
func (p *planning) lookUp(ctx context.Context, in *jobs.Input) (again time.Time, ready bool) {
	d, task := in.Delivery, jobs.TaskID(in.Delivery)
	wanted := jobs.Lookups(*in)
	state := p.slices.stateOf(d)
	if p.config.Resolve == nil || len(wanted) == 0 {
		if jobs.Finished(d) {
			state.close()
		}
		return time.Time{}, true
	}
	doubted := slices.DeleteFunc(slices.Clone(wanted), func(w jobs.Lookup) bool { return !w.Doubted })
	if l := state.lookups; l == nil || l.task != task || l.retry != d.Spec.RetryFailed || (len(doubted) > 0 && !slices.Equal(l.doubted, doubted)) {
		state.lookups.close()
		state.lookups = &tagLookups{task: task, retry: d.Spec.RetryFailed, doubted: doubted, first: in.Now, answers: map[api.ImageName]string{}, denied: map[api.ImageName]bool{}}
	}
	l := state.lookups
	l.mu.Lock()
	defer l.mu.Unlock()
	images, key := depot.Image{Namespace: d.Namespace, Task: task, Secrets: d.Spec.PullSecrets}, client.ObjectKeyFromObject(d)
	// A node's full name is asked for at once, and keeps only that node waiting.
	if fresh := l.noteUnlisted(wanted, in.Now); len(fresh) > 0 {
		resolve := restoring(p.resolve, jobs.ConfirmedDigests(*in))
		go func() {
			_ = l.ask(ctx, resolve, images, fresh) // The rounds try it again.
			p.queue.add(key)
		}()
	}
	in.Resolved, in.Denied, in.Resolving = maps.Clone(l.answers), maps.Clone(l.denied), map[api.ImageName]bool{}
	for name, until := range l.unlisted {
		if in.Resolving[name] = in.Now.Before(until); in.Resolving[name] {
			again = sooner(again, until)
		}
	}

	wanted = slices.DeleteFunc(wanted, func(w jobs.Lookup) bool { return w.Unlisted })
	nextRound := l.ended.Add(l.pause(wanted, jobs.RefreshInterval(d)))
	if !l.running && !in.Now.Before(nextRound) {
		ctx, stop := context.WithCancel(ctx)
		l.stop, l.running, l.rounds = stop, true, l.rounds+1
		for i, w := range wanted {
			wanted[i].Known = cmp.Or(w.Known, l.answers[w.Name]) // With no nodes, there is no slice to keep it.
		}
		resolve := restoring(p.resolve, jobs.ConfirmedDigests(*in))
		go func(d *api.ImageDelivery) {
			defer stop()
			// The nodes stand in for the depot in all but following a tag.
			if err := l.round(ctx, resolve, images, wanted); err != nil && ctx.Err() == nil && jobs.RefreshInterval(d) > 0 {
				p.event(d, corev1.EventTypeWarning, reason.DepotUnavailable, "a tag is not followed for now: "+err.Error())
			}
			p.queue.add(key)
		}(d.DeepCopy())
	}
	if !l.running {
		return sooner(again, nextRound), true
	}
	begun := slices.ContainsFunc(in.Slices, func(s api.ImageDeliverySlice) bool { return s.Spec.Task == task })
	return again, (begun && len(doubted) == 0) || in.Now.Sub(l.first) >= lookupPatience
}

// noteUnlisted gives the unlisted names that have not been asked for yet, and forgets those that are listed by now. mu is held.
func (l *tagLookups) noteUnlisted(wanted []jobs.Lookup, now time.Time) (fresh []jobs.Lookup) {
	before := l.unlisted
	l.unlisted = map[api.ImageName]time.Time{}
	for _, w := range wanted {
		if !w.Unlisted {
			continue
		}
		until, asked := before[w.Name]
		if !asked {
			until, fresh = now.Add(lookupPatience), append(fresh, w)
		}
		l.unlisted[w.Name] = until
	}
	return fresh
}

func (p *planning) resolve(ctx context.Context, image depot.Image, known string) (digest string, err error) {
	err = fault.Catch(p.config.Log, func() (err error) {
		digest, err = p.config.Resolve(ctx, image, known)
		return err
	})
	return digest, err
}

// restoring answers with the digest that a tag had in the release that a rollback brings back, if the registry
// lets this job's own credentials read the repository. It may have dropped either the tag or the digest since.
func restoring(resolve Resolver, confirmed map[string]string) Resolver {
	return func(ctx context.Context, image depot.Image, known string) (string, error) {
		earlier := confirmed[image.Name]
		if earlier == "" || imageref.DigestIn(image.Name) != "" {
			return resolve(ctx, image, known)
		}
		byDigest := image
		byDigest.Name += "@" + earlier
		_, err := resolve(ctx, byDigest, known)
		if err != nil {
			_, err = resolve(ctx, image, "")
		}
		return earlier, err
	}
}

// pause is the time between two rounds.
func (l *tagLookups) pause(wanted []jobs.Lookup, refresh time.Duration) time.Duration {
	retry := wake.Backoff{First: firstLookupRetry, Max: maxLookupRetry}.Delay(l.rounds - 1)
	switch open := slices.ContainsFunc(wanted, func(w jobs.Lookup) bool { return l.answers[w.Name] == "" }); {
	case refresh == 0:
		return retry
	case open:
		return min(retry, refresh)
	}
	return refresh
}

func (l *tagLookups) round(ctx context.Context, resolve Resolver, images depot.Image, wanted []jobs.Lookup) error {
	err := l.ask(ctx, resolve, images, wanted)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.running, l.ended = false, time.Now()
	return err
}

func (l *tagLookups) ask(ctx context.Context, resolve Resolver, images depot.Image, wanted []jobs.Lookup) error {
	var asking errgroup.Group
	asking.SetLimit(lookupsAtOnce)
	for _, w := range wanted {
		asking.Go(func() error {
			image := images
			image.Name, image.Naming = w.Image, w.Naming
			digest, err := resolve(ctx, image, w.Known)
			l.mu.Lock()
			defer l.mu.Unlock()
			if w.Unlisted {
				l.unlisted[w.Name] = time.Time{}
			}
			if refused, ok := errors.AsType[*messages.Refusal](err); ok && (refused.Reason == reason.ImageNotFound || refused.Reason == reason.Unauthorized) {
				l.denied[w.Name] = true
			}
			if err == nil {
				l.answers[w.Name] = digest
			} else if !w.Guessed {
				return fmt.Errorf("%s: %w", w.Image, err)
			}
			return nil
		})
	}
	return asking.Wait()
}

// close may be called on nil.
func (l *tagLookups) close() {
	if l != nil && l.stop != nil {
		l.stop()
	}
}
