package runner

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/protobuf/proto"

	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/pkg/messages"
)

func onNode(t *testing.T, test func(*testing.T, *fakeNode)) {
	synctest.Test(t, func(t *testing.T) { test(t, newFakeNode(t)) })
}

// give sends the node one task, for the image "a" unless it names others.
func (n *fakeNode) give(task *messages.Task) {
	task = proto.CloneOf(task)
	task.Id = "task"
	if task.Images == nil {
		task.Images = []*messages.TaskImage{{Reference: "a"}}
	}
	n.Replace([]*messages.Task{task}, false)
}

// want compares each image, written as PHASE or PHASE/Reason, and the number of pulls so far.
func (n *fakeNode) want(t *testing.T, report *messages.Report, want string, pulls int) {
	t.Helper()
	var words []string
	for _, image := range report.GetImages() {
		words = append(words, strings.TrimSuffix(strings.TrimPrefix(image.GetPhase().String(), "PHASE_")+"/"+image.GetReason(), "/"))
	}
	n.set(func() {
		t.Helper()
		if have := strings.Join(words, " "); have != want || (pulls >= 0 && len(n.pulls) != pulls) {
			t.Errorf("have %q after %d pulls, want %q after %d", have, len(n.pulls), want, pulls)
		}
	})
}

func TestRetriesAreFurtherAttemptsAtEachImage(t *testing.T) {
	for retries := range 3 {
		onNode(t, func(t *testing.T, n *fakeNode) {
			n.pullErr = failWith(reason.ImageNotFound)
			n.give(&messages.Task{Retries: int32(retries), Images: []*messages.TaskImage{{Reference: "a"}, {Reference: "b"}}})
			n.want(t, n.after(time.Hour), "FAILED/ImageNotFound FAILED/ImageNotFound", 2*(retries+1))
		})
	}
}

func TestTimeoutCoversAllImagesAndSparesThosePresent(t *testing.T) {
	onNode(t, func(t *testing.T, n *fakeNode) {
		n.images["d"] = content("one")
		n.give(&messages.Task{TimeoutSeconds: 8, Retries: 5, Images: []*messages.TaskImage{{Reference: "a"}, {Reference: "b"}, {Reference: "c"}, {Reference: "d"}}})
		n.want(t, n.after(7900*time.Millisecond), "SUCCEEDED RUNNING PENDING PENDING", 2)
		n.want(t, n.after(100*time.Millisecond), "SUCCEEDED FAILED/Timeout FAILED/Timeout SUCCEEDED", 2)
	})
}

func TestAttemptTimeoutStartsOverWithEachRetry(t *testing.T) {
	onNode(t, func(t *testing.T, n *fakeNode) {
		n.give(&messages.Task{AttemptTimeoutSeconds: 3, Retries: 1})
		n.want(t, n.after(6900*time.Millisecond), "RUNNING", 2)
		n.want(t, n.after(100*time.Millisecond), "FAILED/Timeout", 2)
	})
}

func TestRetryThatIsCutShortKeepsTheCauseUnlessItHasShownMore(t *testing.T) {
	for name, c := range map[string]struct {
		task       *messages.Task
		noManifest bool
		gain       int64
		want       string
	}{
		"by the job's timeout":         {&messages.Task{TimeoutSeconds: 2, Retries: 3}, true, 0, "FAILED/ImageNotFound"},
		"after it has found the image": {&messages.Task{TimeoutSeconds: 60, Retries: 3}, false, 0, "FAILED/Timeout"},
		"after a gain":                 {&messages.Task{TimeoutSeconds: 2, Retries: 3}, false, 1000, "FAILED/Timeout"},
		"by a timeout of its own":      {&messages.Task{TimeoutSeconds: 60, AttemptTimeoutSeconds: 2, Retries: 1}, true, 0, "FAILED/Timeout"},
	} {
		t.Run(name, func(t *testing.T) {
			onNode(t, func(t *testing.T, n *fakeNode) {
				n.pullErr = failWith(reason.ImageNotFound)
				n.give(c.task)
				n.want(t, n.after(time.Millisecond), "RUNNING/ImageNotFound", 1)
				n.set(func() { n.pullErr, n.noManifest, n.gain, n.pullTime = nil, c.noManifest, c.gain, time.Minute })
				n.want(t, n.after(time.Hour), c.want, 2)
			})
		})
	}
}

func TestTimeoutSurvivesARestartAndSkipsTimePoweredOff(t *testing.T) {
	onNode(t, func(t *testing.T, n *fakeNode) {
		n.pullTime = time.Hour
		n.give(&messages.Task{TimeoutSeconds: 60})
		n.after(40 * time.Second)
		n.stop()
		n.after(24 * time.Hour)
		n.start(t)
		n.want(t, n.after(19*time.Second), "RUNNING", 2)
		n.want(t, n.after(time.Second), "FAILED/Timeout", 2)
	})
}

func TestTasksQueueOnTheNodeWithoutLosingTime(t *testing.T) {
	onNode(t, func(t *testing.T, n *fakeNode) {
		var tasks []*messages.Task
		for i := range 10 * maxPulls {
			tasks = append(tasks, &messages.Task{Id: fmt.Sprint(i), TimeoutSeconds: 6, Images: []*messages.TaskImage{{Reference: fmt.Sprint(i)}}})
		}
		n.Replace(tasks, true)
		n.after(time.Second)
		n.want(t, nil, "", maxPulls)
		n.after(49 * time.Second)
		for i := range tasks {
			n.want(t, n.Reports()[i], "SUCCEEDED", len(tasks))
		}
	})
}

func TestBeingCutOffCostsNothing(t *testing.T) {
	for name, cut := range map[string]func(*fakeNode){
		"a closed link": func(n *fakeNode) { n.connected = time.Time{} },
		"a silent link": func(n *fakeNode) { n.silent = time.Now() },
	} {
		t.Run(name+" and pulls that fail", func(t *testing.T) {
			onNode(t, func(t *testing.T, n *fakeNode) {
				cut(n)
				n.pullErr = failWith(reason.RegistryUnreachable)
				n.give(&messages.Task{TimeoutSeconds: 6})
				n.want(t, n.after(time.Hour), "RUNNING/RegistryUnreachable", -1)
				n.set(func() { n.pullErr, n.connected, n.silent = nil, time.Now(), time.Time{} })
				n.want(t, n.after(time.Minute), "SUCCEEDED", -1)
			})
		})
		t.Run(name+" and a pull that hangs", func(t *testing.T) {
			onNode(t, func(t *testing.T, n *fakeNode) {
				cut(n)
				n.pullTime = time.Hour
				n.give(&messages.Task{TimeoutSeconds: 6})
				n.want(t, n.after(time.Hour), "SUCCEEDED", 1)
			})
		})
	}
}

func TestDeadRuntimeCostsNothing(t *testing.T) {
	onNode(t, func(t *testing.T, n *fakeNode) {
		n.pullErr = failWith(reason.RuntimeUnavailable)
		n.give(&messages.Task{TimeoutSeconds: 6})
		n.want(t, n.after(time.Minute), "RUNNING/RuntimeUnavailable", -1)
		n.set(func() { n.pullErr = nil })
		n.want(t, n.after(time.Minute), "SUCCEEDED", -1)
	})
}

func TestPullStopsWhenTheDiskPassesItsCeiling(t *testing.T) {
	onNode(t, func(t *testing.T, n *fakeNode) {
		n.give(&messages.Task{Retries: 3})
		n.after(time.Second)
		n.set(func() { n.diskErr = fault.New(reason.InsufficientDisk, "full") })
		n.want(t, n.after(time.Minute), "FAILED/InsufficientDisk", 1)
	})
}

func TestPullThatTakesNoSpaceGoesOnAboveTheCeiling(t *testing.T) {
	onNode(t, func(t *testing.T, n *fakeNode) {
		n.set(func() { n.hasLayers, n.diskErr = true, fault.New(reason.InsufficientDisk, "full") })
		n.give(&messages.Task{})
		n.want(t, n.after(time.Minute), "SUCCEEDED", 1)
	})
}

func TestSuspendedTaskPausesAndWithdrawnOneGoes(t *testing.T) {
	onNode(t, func(t *testing.T, n *fakeNode) {
		n.give(&messages.Task{})
		n.after(time.Second)
		n.give(&messages.Task{Suspended: true})
		n.want(t, n.after(time.Hour), "RUNNING", 1)
		n.give(&messages.Task{})
		n.want(t, n.after(time.Second), "RUNNING", 2)
		n.Replace(nil, false)
		if report := n.after(time.Hour); report != nil || len(n.records) > 0 || n.images["a"] != "" {
			t.Errorf("a withdrawn task left %v, %v and %v", report, n.records, n.images)
		}
	})
}

func TestRevisionsCountOnFromTheClouds(t *testing.T) {
	onNode(t, func(t *testing.T, n *fakeNode) {
		n.give(&messages.Task{Revision: 41})
		if report := n.after(time.Second); report.GetRevision() <= 41 {
			t.Errorf("the report is %v", report)
		}
	})
}

func TestImageThatVanishesIsPulledOnceMore(t *testing.T) {
	onNode(t, func(t *testing.T, n *fakeNode) {
		n.give(&messages.Task{Images: []*messages.TaskImage{{Reference: "a"}, {Reference: "b"}}})
		n.after(6 * time.Second)
		n.set(func() { delete(n.images, "a") })
		n.want(t, n.after(time.Minute), "SUCCEEDED SUCCEEDED", 3)
	})
}

func TestLoginsAreTriedInTurnRotatedRedactedAndErased(t *testing.T) {
	onNode(t, func(t *testing.T, n *fakeNode) {
		n.pullErr = func(_ string, login *messages.Credential) error {
			if login.GetPassword() == "third" {
				return nil
			}
			return fault.New(reason.Unauthorized, "the registry says that %s is wrong", login.GetPassword()).Then("replace %s", login.GetPassword())
		}
		task := &messages.Task{
			Retries: 1, Credentials: []*messages.Credential{{Password: "first"}, {Password: "second"}},
			Images: []*messages.TaskImage{{Reference: "a", Credentials: []uint32{0, 1}}},
		}
		n.give(task)
		report := n.after(time.Millisecond)
		n.want(t, report, "RUNNING/Unauthorized", 2)
		if image := report.GetImages()[0]; image.GetMessage() != "the registry says that [redacted] is wrong; replace [redacted]" ||
			image.GetNextStep() != "replace [redacted]" {
			t.Errorf("the message is %q", image)
		}
		task.Credentials[0].Password = "third"
		n.give(task)
		n.want(t, n.after(time.Minute), "SUCCEEDED", 3)
		n.Replace([]*messages.Task{{Id: "task", Images: task.Images, Credentials: task.Credentials}}, true)
		n.after(time.Second)
		if stored, held := n.records[0].Task.GetCredentials(), n.entries[0].Task.GetCredentials(); len(stored)+len(held) > 0 {
			t.Errorf("an ended task keeps %v and %v", stored, held)
		}
	})
}

func TestWorkGoesOnWhenTheStoreFailsAndIsStoredLater(t *testing.T) {
	onNode(t, func(t *testing.T, n *fakeNode) {
		n.set(func() { n.storeErr = errDiskFull })
		n.give(&messages.Task{})
		n.want(t, n.after(time.Minute), "SUCCEEDED", 1)
		n.set(func() { n.storeErr = nil })
		n.after(storeRetryInterval)
		n.want(t, n.records[0].Report, "SUCCEEDED", 1)
	})
}
