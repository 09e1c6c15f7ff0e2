package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"

	"drayage.dev/drayage/internal/pki"
	"drayage.dev/drayage/pkg/messages"
	"drayage.dev/drayage/test/internal/harness"
)

func TestHubTurnsAStormAwayWithAHintAndServesTheRest(t *testing.T) {
	w := newOwnWorld(t, "--max-handshakes=4", "--max-links-per-second=1", "--max-enrolments-per-second=1")
	node := w.node("a")
	before := node.Object().Status.Connection
	awaitRefusal := func(status int, why string, try func(i int) harness.Answer) {
		i := 0
		harness.Await(w, "the refusal "+why, func() error {
			i++
			answer := try(i)
			return harness.Unless(answer.Status == status && answer.RetryAfter != "" && strings.Contains(answer.Text, why), "the hub answers %v", answer)
		})
	}
	awaitRefusal(http.StatusServiceUnavailable, "takes 1 links a second", func(i int) harness.Answer {
		_, answer := w.cloud.JoinedCaller(w, fmt.Sprint("storm-", i), nil).Dial()
		return answer
	})
	stranger := w.cloud.Caller(w, "stranger", pki.NewKey())
	awaitRefusal(http.StatusTooManyRequests, "unknown keys a second", func(int) harness.Answer {
		_, answer := stranger.Dial()
		return answer
	})
	awaitRefusal(http.StatusTooManyRequests, "takes 1 enrolments a second", func(int) harness.Answer {
		answer, err := stranger.Enrol("")
		w.must(err)
		return answer
	})

	t.Log("one source opens more handshakes than there is room for, and finishes none")
	var last net.Conn
	for range 5 {
		conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}}).DialContext(t.Context(), "tcp", w.cloud.Address)
		w.must(err)
		last = conn
		t.Cleanup(func() { _ = conn.Close() })
	}
	if said, err := io.ReadAll(last); err != nil || len(said) != 5 || string(said[:4]) != messages.Busy || said[4] == 0 {
		t.Errorf("the fifth is told %q: %v", said, err)
	}
	image := w.registry.Push("till:1", small)
	w.send("old", image, node).succeeds()
	if now := node.Object().Status.Connection; now != before {
		t.Errorf("the node's link went from %+v to %+v", before, now)
	}
	w.send("new", image, w.node("b")).succeeds()
}

func TestNodeThatSendsTooMuchIsCutOffAndToldWhy(t *testing.T) {
	w := newWorld(t)
	report := func(size int) *messages.NodeFrame {
		return &messages.NodeFrame{Body: &messages.NodeFrame_Report{Report: &messages.Report{TaskId: strings.Repeat("x", size)}}}
	}
	for i, c := range []struct {
		frame *messages.NodeFrame
		times int
		want  string
	}{
		{report(messages.MaxNodeFrameBytes), 1, "message too big"},
		{report(1), 10000, "more than 100 messages a second"},
		{&messages.NodeFrame{Body: &messages.NodeFrame_Info{}}, 100, "more than 100 messages a second"},
	} {
		conn := w.cloud.JoinedCaller(w, w.name(fmt.Sprint(i)), nil).Connect()
		ended := make(chan error)
		go func() {
			var err error
			for err == nil {
				err = conn.Receive(&messages.HubFrame{})
			}
			ended <- err
		}()
		for sent := 0; sent < c.times && conn.Send(c.frame) == nil; {
			sent++
		}
		w.contains((<-ended).Error(), c.want)
	}
	w.refused(w.Apply(deliveryManifest, "many", w.id, "nodeSelector: {}, images: ["+strings.Repeat("a,", 257)+"]"), "at most 256")
}

func TestNodesThatDoNotReadDelayNobodyAndASetFitsItsFrame(t *testing.T) {
	w := newWorld(t)
	labels := map[string]string{"slow": w.id}
	var slow []*harness.Caller
	for i := range 20 {
		slow = append(slow, w.cloud.JoinedCaller(w, w.name(fmt.Sprint(i)), labels))
		slow[i].Connect()
	}
	w.BulkyTasks(w, w.id, labels, 10)
	for i := range 10 {
		job{w, "imagedelivery", fmt.Sprint("bulky-", i)}.awaitView(func(v view) bool { return v.Active == len(slow) })
	}
	w.send("j", w.registry.Push("till:1", small), w.node("quick")).succeeds()

	var frame messages.HubFrame
	w.must(slow[0].Connect().Receive(&frame))
	if n := len(frame.GetTasks().GetTasks()); n < 8 || n > 9 {
		t.Errorf("a new link is sent %d of the 10 tasks", n)
	}
}
