// Package fault is the error that says why an image is not on the node.
package fault

import (
	"errors"
	"fmt"
	"time"

	"drayage.dev/drayage/internal/reason"
)

// Error carries one of the fixed reasons, and a message that names the cause
// and the next step. The runner decides from the reason what happens next.
type Error struct {
	Reason, Message string
	// RetryAfter is how long to wait, if the registry or a hold says.
	RetryAfter time.Duration
	// Revised, on a policy's hold, is closed when it is worth trying again.
	Revised <-chan struct{}
}

func (e *Error) Error() string { return reason.Line(e.Reason, e.Message) }

// New makes an Error.
func New(reason, format string, args ...any) *Error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// Of returns the Error in err, or makes one for an error that nobody foresaw.
func Of(err error) *Error {
	if e, ok := errors.AsType[*Error](err); ok {
		return e
	}
	return New(reason.PullFailed, "%v; %s", err, reason.NextStep(reason.PullFailed))
}

// Is reports whether err has the given reason.
func Is(err error, reason string) bool { return err != nil && Of(err).Reason == reason }
