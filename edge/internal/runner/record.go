package runner

import (
	"time"

	"drayage.dev/drayage/pkg/messages"
)

// Record is all that a restart must not lose of one task. The messages in it
// are never changed, only replaced.
type Record struct {
	Task   *messages.Task
	Report *messages.Report
	Effort
}

// Effort is what a task has used of its limits.
type Effort struct {
	// Worked counts against the task's timeout.
	Worked time.Duration
	// AttemptWorked counts against the timeout of the attempt under way.
	AttemptWorked time.Duration
	// Failures is the number of failed attempts at the image under way.
	Failures int32
}

// Store keeps records across restarts.
type Store interface {
	// Load returns the records in the order in which they arrived.
	Load() ([]Record, error)
	// Write stores some records and drops others, all or nothing.
	Write(put []Record, drop []string) error
	// Scrub erases from the disk what earlier writes replaced.
	Scrub() error
}
