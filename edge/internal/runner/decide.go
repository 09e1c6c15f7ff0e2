package runner

import (
	"cmp"
	"math"
	"time"

	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

// The waits between attempts are OpenKruise's.
const (
	firstBackoff = time.Second
	maxBackoff   = 30 * time.Second
	// maxRateLimitBackoff is for a registry that does not say how long to wait. A spent quota may take hours to return.
	maxRateLimitBackoff = time.Hour
)

// Once an image has gained bytes, some attempts that gain nothing use no retry.
const (
	// outageWaits add up to half a minute.
	outageWaits = 5
	// portalWaits add up to ten minutes. A portal may leave the hub's link open,
	// and a registry that has just served a layer has not become a web page.
	portalWaits = 24
)

func freeWaits(problem *fault.Error) int {
	switch {
	case problem.Route == fault.RouteIntercepted:
		return portalWaits
	case problem.Reason == reason.RegistryUnreachable, problem.Route == fault.RouteDown:
		return outageWaits
	}
	return 0
}

// mayBeOutage reports whether a failure is what a link that is down, or behind a captive portal, would give.
func mayBeOutage(err error) bool {
	return err != nil && (fault.Of(err).Reason == reason.RegistryUnreachable || fault.Of(err).Route != fault.RouteOpen)
}

// asOutage words a failure that came while no hub was in reach either.
func asOutage(problem *fault.Error) *fault.Error {
	if fault.IsAny(problem, reason.RegistryUnreachable, reason.RateLimited, reason.HubBusy) {
		return problem
	}
	return fault.New(reason.RegistryUnreachable, "no hub is in reach either, so the link may be behind a captive portal, and the node waits; it got: %s", problem.Message)
}

// circumstances are those of a failed attempt.
type circumstances struct {
	// cutOff means that neither the registry nor a hub was in reach.
	cutOff bool
	// gained means that the node has more of the image than before.
	gained bool
	// sized means that the attempt came as far as the image's manifest.
	sized bool
	// extra means that the attempt came before its time, because the local source had changed.
	extra bool
}

// history is what this run of edgecore remembers of its attempts at an image.
type history struct {
	gained bool
	// waits counts those since the last gain.
	waits int
	// rateLimits counts the latest attempts in a row that a registry or the depot has told to wait.
	rateLimits int
	// failure is that of the latest attempt, if it has used a retry, and sized tells how far that came.
	failure *fault.Error
	sized   bool
}

// step is what follows a failed attempt.
type step struct {
	giveUp  bool
	wait    time.Duration
	effort  store.Effort
	history history
}

// decide chooses the step after an attempt that failed with problem.
func decide(task *messages.Task, effort store.Effort, past history, problem *fault.Error, c circumstances) step {
	if c.gained {
		past = history{gained: true}
	}
	next := step{wait: backoff(past.waits), effort: effort, history: history{gained: past.gained, waits: past.waits + 1}}
	switch {
	case problem.Reason == reason.RuntimeUnavailable:
		next.wait, next.history = runtimePoll, past
		return next
	case fault.IsAny(problem, reason.RateLimited, reason.HubBusy):
		next.wait = cmp.Or(problem.RetryAfter, wake.Backoff{First: firstBackoff, Max: maxRateLimitBackoff}.Delay(past.rateLimits))
		next.history = history{gained: past.gained, waits: past.waits, rateLimits: past.rateLimits + 1}
		return next
	case reason.IsHold(problem.Reason):
		next.wait, next.history = cmp.Or(problem.RetryAfter, idleInterval), history{}
		return next
	case c.cutOff:
		return next
	case isFinal(problem):
		return step{giveUp: true}
	case c.gained || c.extra || (past.gained && past.waits < freeWaits(problem)):
		// No retry is used.
	case effort.Failures >= task.GetRetries():
		return step{giveUp: true}
	default:
		next.wait = backoff(int(effort.Failures))
		next.history.failure, next.history.sized = problem, c.sized
		next.effort.Failures++
	}
	// Waiting to try again is the node's own doing, so it counts against the timeout.
	next.effort.Worked += next.wait
	next.effort.AttemptWorked = 0
	left, _ := remaining(task, next.effort)
	next.giveUp = left <= 0
	return next
}

// finalCause is what an image fails with. A retry that the job's timeout cuts short
// before it comes any further than the failed attempt leaves that failure standing.
func finalCause(task *messages.Task, effort store.Effort, past history, problem *fault.Error, c circumstances) *fault.Error {
	further := c.gained || (c.sized && !past.sized)
	if problem.Reason == reason.Timeout && !further && timeLeft(task.GetTimeoutSeconds(), effort.Worked) <= 0 {
		return cmp.Or(past.failure, problem)
	}
	return problem
}

// isFinal reports whether another attempt would end the same way.
func isFinal(problem *fault.Error) bool {
	return reason.OfSignature(problem.Reason) || fault.IsAny(problem,
		reason.InsufficientDisk, reason.PlatformMismatch, reason.InvalidImage, reason.CorruptContent, reason.PolicyUnenforceable,
		reason.ImageMissing, reason.ImageInUse, reason.RuntimeUnusable, reason.UpgradeRefused, reason.UpgradeFailed)
}

func backoff(waits int) time.Duration {
	return wake.Backoff{First: firstBackoff, Max: maxBackoff}.Delay(waits)
}

const unlimited = time.Duration(math.MaxInt64)

func timeLeft(limitSeconds int32, used time.Duration) time.Duration {
	if limitSeconds == 0 {
		return unlimited
	}
	return time.Duration(limitSeconds)*time.Second - used
}

// remaining gives the time until the nearer of the two timeouts, and the fault
// to give when it comes.
func remaining(task *messages.Task, effort store.Effort) (time.Duration, *fault.Error) {
	forTask, forAttempt := timeLeft(task.GetTimeoutSeconds(), effort.Worked), timeLeft(task.GetAttemptTimeoutSeconds(), effort.AttemptWorked)
	if forAttempt < forTask {
		return forAttempt, fault.New(reason.Timeout, "the attempt used its %d s", task.GetAttemptTimeoutSeconds()).
			Then("raise the job's timeout to suit the image and the link")
	}
	return forTask, fault.New(reason.Timeout, "the node used its %d s for this job", task.GetTimeoutSeconds()).
		Then("raise the job's timeout to suit the images and the link")
}
