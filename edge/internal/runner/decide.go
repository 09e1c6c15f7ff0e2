package runner

import (
	"time"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/pkg/messages"
)

// The waits between attempts are OpenKruise's.
const (
	firstBackoff = time.Second
	maxBackoff   = 30 * time.Second
)

// step is what follows a failed attempt.
type step struct {
	giveUp bool
	wait   time.Duration
	effort Effort
}

// decide chooses the step after an attempt that failed with problem. waits is
// the number of waits that this image has had.
func decide(task *messages.Task, effort Effort, problem *fault.Error, cutOff bool, waits int) step {
	switch {
	case problem.Reason == reason.RuntimeUnavailable:
		return step{wait: runtimePoll, effort: effort}
	case cutOff:
		return step{wait: backoff(waits), effort: effort}
	case problem.Reason == reason.InsufficientDisk || effort.Failures >= task.GetRetries():
		return step{giveUp: true}
	}
	// Waiting to retry is the node's own doing, so it counts against the timeout.
	wait := backoff(int(effort.Failures))
	effort = Effort{Worked: effort.Worked + wait, Failures: effort.Failures + 1}
	left, _ := remaining(task, effort)
	return step{giveUp: left <= 0, wait: wait, effort: effort}
}

func backoff(waits int) time.Duration { return min(firstBackoff<<min(waits, 10), maxBackoff) }

const unlimited = time.Duration(1<<63 - 1)

// remaining gives the time until the nearer of the two timeouts, and the fault
// to give when it comes.
func remaining(task *messages.Task, effort Effort) (time.Duration, *fault.Error) {
	left := func(limit int32, used time.Duration) time.Duration {
		if limit == 0 {
			return unlimited
		}
		return time.Duration(limit)*time.Second - used
	}
	forTask, forAttempt := left(task.GetTimeoutSeconds(), effort.Worked), left(task.GetAttemptTimeoutSeconds(), effort.AttemptWorked)
	if forAttempt < forTask {
		return forAttempt, fault.New(reason.Timeout,
			"the attempt used its %d s; raise the job's timeout to suit the image and the link", task.GetAttemptTimeoutSeconds())
	}
	return forTask, fault.New(reason.Timeout,
		"the node used its %d s for this job; raise the job's timeout to suit the images and the link", task.GetTimeoutSeconds())
}
