package assign

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/fleet"
	"drayage.dev/drayage/cloud/internal/hub/report"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/holdings"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

// ErrUnknownNode means that the fleet lacks the node so far, and so its policy. The node is woken when that ends.
var ErrUnknownNode = errors.New("the node is not in the cache yet")

const noRoomMessage = "the node has as many tasks as it can take, and this namespace has its share of them; this one goes on when another ends or is deleted"

// Offer is one task as one node is to have it.
type Offer struct {
	ID    string
	Slice client.ObjectKey
	// Members is the number of nodes in the slice.
	Members int
	// Version changes with all of Message but the revision.
	Version uint64

	task *sharedTask
	contents
	assigned jobs.Assignment
	// report is set for a task that has ended, where the node may not have it.
	report *api.NodeReport
}

func (o Offer) ended() bool { return o.assigned.Stage != messages.Task_STAGE_OPEN }

// Images counts the task's.
func (o Offer) Images() int { return len(o.task.message.GetImages()) }

// Message is the task to send.
func (o Offer) Message() *messages.Task {
	task := proto.CloneOf(o.task.message)
	task.Id, task.Origin, task.Version, task.Release = o.ID, o.Slice.String(), o.Version, o.release
	task.Revision, task.Suspended, task.Held = o.assigned.Revision, o.assigned.Suspended, o.assigned.Held
	task.Stage, task.HoldSeconds, task.Report = o.assigned.Stage, int64(o.assigned.HoldFor.Seconds()), report.ToWire(o.report)
	for i, image := range task.GetImages()[:min(len(task.GetImages()), len(o.bindings))] {
		b := o.bindings[i]
		image.Digest, image.ProposedDigest, image.ReportedDigest, image.InDepot, image.Absent = b.Fixed, b.Proposed, b.Reported, b.InDepot, b.Absent
		if name := o.fullNames[i]; name != "" {
			image.Reference, image.Credentials = name, nil
		}
	}
	return task
}

func (o Offer) version() uint64 {
	parts := []string{
		o.ID, o.Slice.Namespace, o.Slice.Name, o.release, strconv.FormatBool(o.assigned.Suspended), strconv.FormatBool(o.assigned.Held),
		strconv.Itoa(int(o.assigned.Stage)), strconv.FormatInt(int64(o.assigned.HoldFor), 10),
	}
	for _, b := range o.bindings {
		parts = append(parts, b.Fixed, b.Proposed, b.Reported, strconv.FormatBool(b.InDepot))
	}
	for i, name := range o.fullNames {
		if name != "" {
			parts = append(parts, strconv.Itoa(i), name)
		}
	}
	return holdings.Extend(o.task.version, parts...)
}

// Request describes a connected node.
type Request struct {
	Node jobs.Assignee
	// Protocol is the version that the node speaks.
	Protocol uint32
	// Offered is the node's last set on this connection.
	Offered []Offer
	// Held are tasks that the node has and the cache may lack.
	Held []*messages.HeldTask
}

// Assignment is all that a node is to have.
type Assignment struct {
	Config NodeConfig
	// Offers are the oldest first. Reports has the stored report on each, or nil, and must not be changed.
	Offers  []Offer
	Reports []*api.NodeReport
	// Displaced are the tasks that lose their room to another namespace's.
	Displaced []Displaced
	// Uncached are those of Held that only the API server knows so far.
	Uncached []*messages.HeldTask
}

// Displaced is a task that the node must drop. The node reports on it no more, so the hub stores Report in place of its last.
type Displaced struct {
	Offer  Offer
	Report api.NodeReport
}

// candidate is a task that the node is due, if it has room.
type candidate struct {
	offer  Offer
	slice  *api.ImageDeliverySlice
	report *api.NodeReport
	// offered means that the task is in this connection's last set, and held that the node has it, as far as the hub knows.
	offered, held bool
}

// Assign works out the node's whole set.
func (a *Assigner) Assign(ctx context.Context, r Request) (out Assignment, err error) {
	node := a.fleet.Node(r.Node.Name)
	if node.UID != r.Node.UID {
		return out, ErrUnknownNode
	}
	due, uncached, err := a.withHeld(ctx, r, a.index.of(r.Node))
	if err != nil {
		return out, err
	}
	node.Protocol = r.Protocol // The EdgeNode may still have that of the last link.
	due = slices.DeleteFunc(due, func(s *indexedSlice) bool {
		ended := s.nodes[r.Node].Stage != messages.Task_STAGE_OPEN
		return !node.Allows(s.slice.Namespace) || (ended && r.Protocol < messages.HoldsVersion)
	})
	var candidates []candidate
	var fits []bool
	for stale := true; stale; {
		candidates, err = a.candidates(ctx, r, due, node)
		if err != nil {
			return out, err
		}
		fits = shareRoom(candidates, messages.MaxTasks, messages.MaxHubFrameBytes-maxConfigBytes)
		stale, err = a.refreshLogins(ctx, candidates, fits)
		if err != nil {
			return out, err
		}
	}
	out = Assignment{Offers: make([]Offer, 0, len(candidates)), Reports: make([]*api.NodeReport, 0, len(candidates)), Uncached: uncached}
	for i, c := range candidates {
		switch {
		case fits[i]:
			out.Offers, out.Reports = append(out.Offers, c.offer), append(out.Reports, c.report)
		case c.report != nil && !waitsForRoom(c.report) && !c.offer.ended():
			out.Displaced = append(out.Displaced, Displaced{c.offer, noRoomReport(c.report)})
		}
	}
	// The config comes second, so that it covers every task in the set.
	out.Config = a.configOf(node)
	return out, nil
}

// candidates are the oldest first, with each task once.
func (a *Assigner) candidates(ctx context.Context, r Request, due []*indexedSlice, node fleet.Node) ([]candidate, error) {
	slices.SortFunc(due, func(a, b *indexedSlice) int {
		return cmp.Or(a.slice.CreationTimestamp.Compare(b.slice.CreationTimestamp.Time), cmp.Compare(a.slice.Name, b.slice.Name))
	})
	offered, held, seen := map[string]bool{}, map[string]bool{}, map[string]bool{}
	for _, o := range r.Offered {
		offered[o.ID] = true
	}
	for _, h := range r.Held {
		held[h.GetId()] = true
	}
	all := make([]candidate, 0, len(due))
	for _, s := range due {
		assigned, report := s.nodes[r.Node], s.reportOf(r.Node)
		has, work := offered[assigned.Task] || held[assigned.Task] || (report != nil && !waitsForRoom(report)), &s.slice.Spec.Work
		tooOld := node.TooOldFor(work)
		if seen[assigned.Task] || (tooOld && (!has || !jobs.Delivers(work))) {
			continue
		}
		// A new rule only stops a task that the node has. With that withdrawn, it would reclaim the images.
		if tooOld {
			assigned.Suspended, assigned.Held = true, false
		}
		seen[assigned.Task] = true
		task, err := a.sharedTaskOf(ctx, s.slice, !tooOld && !node.Policy.Message().HubOnly() && assigned.Stage != messages.Task_STAGE_ENDED)
		if err != nil {
			return nil, err
		}
		o := Offer{
			ID: assigned.Task, Slice: client.ObjectKeyFromObject(s.slice), Members: len(s.slice.Spec.Nodes),
			task: task, contents: s.contentsFor(r.Node), assigned: assigned,
		}
		if o.ended() && !offered[o.ID] {
			o.report = report
		}
		o.Version = o.version()
		all = append(all, candidate{o, s.slice, report, offered[o.ID], has})
	}
	return all, nil
}

// withHeld asks the API server about each task that the node has and the cache
// lacks. Another hub may have been ahead of this one, and a task that is left
// out is stopped.
func (a *Assigner) withHeld(ctx context.Context, r Request, due []*indexedSlice) (_ []*indexedSlice, uncached []*messages.HeldTask, _ error) {
	if len(r.Held) == 0 {
		return due, nil, nil
	}
	cached := map[string]bool{}
	for _, s := range due {
		cached[s.taskOf(r.Node)] = true
	}
	for _, held := range r.Held {
		namespace, name, _ := strings.Cut(held.GetOrigin(), "/")
		if cached[held.GetId()] || len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 {
			continue
		}
		slice := &api.ImageDeliverySlice{}
		if err := a.cluster.Live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, slice); client.IgnoreNotFound(err) != nil {
			return nil, nil, err
		}
		if s := indexSlice(slice); held.GetId() != "" && s.taskOf(r.Node) == held.GetId() {
			due, uncached = append(due, s), append(uncached, held)
		}
	}
	return due, uncached, nil
}

func waitsForRoom(report *api.NodeReport) bool {
	return len(report.Images) > 0 && report.Images[0].Reason == reason.Queued && report.Images[0].Message == noRoomMessage
}

func noRoomReport(last *api.NodeReport) api.NodeReport {
	waiting := api.ImageReport{Phase: api.PhaseRunning, Reason: reason.Queued, Message: noRoomMessage}
	report := *last
	report.Revision, report.Images = last.Revision+1, slices.Repeat([]api.ImageReport{waiting}, len(last.Images))
	return report
}
