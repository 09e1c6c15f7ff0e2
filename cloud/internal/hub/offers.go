package hub

import (
	"cmp"
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/cloud/internal/fleet"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

// offer is one task as one node is to have it.
type offer struct {
	// task is shared between nodes, and replaced when its credentials change.
	task  *sharedTask
	slice client.ObjectKey
	// digests, members and created are the slice's.
	digests []string
	members int
	created time.Time
	jobs.Assignment
}

// offers works out the node's whole set of tasks, oldest first.
func (s *session) offers(ctx context.Context, node fleet.Node) ([]offer, error) {
	has := map[string]bool{}
	for _, held := range s.held {
		has[held.GetId()] = true
	}
	for _, o := range s.offered { // Only this goroutine writes it.
		has[o.Task] = true
	}
	postings, err := s.withHeld(ctx, s.hub.board.of(s.node))
	if err != nil {
		return nil, err
	}
	// What the node has keeps its room, so that a newcomer never stops a running task.
	newcomer := func(p *posting) int {
		if has[p.taskOf(s.node)] {
			return 0
		}
		return 1
	}
	slices.SortFunc(postings, func(a, b *posting) int {
		return cmp.Or(newcomer(a)-newcomer(b), a.slice.CreationTimestamp.Compare(b.slice.CreationTimestamp.Time), cmp.Compare(a.slice.Name, b.slice.Name))
	})
	var offers []offer
	offered, room := map[string]bool{}, messages.MaxHubFrameBytes-maxTermsBytes
	// An edgecore that would ignore its policy keeps its tasks and does not work on them.
	unbound := node.Policy.Message().LimitsLink() && !s.latestInfo().GetKnowsPolicy()
	for _, p := range postings {
		if !node.Allows(p.slice.Namespace) || (p.slice.Spec.Work.CheckOnly && !s.latestInfo().GetKnowsCheckOnly()) {
			continue
		}
		task, err := s.hub.tasks.of(ctx, p.slice)
		if err != nil {
			return nil, err
		}
		// A task that does not fit waits for those before it to end.
		if id := p.taskOf(s.node); !offered[id] && task.bytes <= room && len(offers) < messages.MaxTasks {
			offered[id], room = true, room-task.bytes
			o := offer{task, client.ObjectKeyFromObject(p.slice), p.slice.Spec.Digests, len(p.slice.Spec.Nodes), p.slice.CreationTimestamp.Time, p.nodes[s.node]}
			o.Suspended = o.Suspended || unbound
			offers = append(offers, o)
		}
	}
	slices.SortStableFunc(offers, func(a, b offer) int {
		return cmp.Or(a.created.Compare(b.created), cmp.Compare(a.slice.Name, b.slice.Name))
	})
	return offers, nil
}

// withHeld asks the API server about each task that the node has and the cache
// lacks. Another hub may have been ahead of this one, and a task that is left
// out is stopped.
func (s *session) withHeld(ctx context.Context, postings []*posting) ([]*posting, error) {
	var uncached []*messages.HeldTask
	for _, held := range s.held {
		namespace, name, _ := strings.Cut(held.GetOrigin(), "/")
		if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(name)) > 0 ||
			slices.ContainsFunc(postings, func(p *posting) bool { return p.taskOf(s.node) == held.GetId() }) {
			continue
		}
		slice := &api.ImageDeliverySlice{}
		if err := s.hub.Cluster.Live.Get(ctx, client.ObjectKey{Namespace: namespace, Name: name}, slice); client.IgnoreNotFound(err) != nil {
			return nil, err
		}
		if p := post(slice); held.GetId() != "" && p.taskOf(s.node) == held.GetId() {
			postings, uncached = append(postings, p), append(uncached, held)
		}
	}
	s.held = uncached
	return postings, nil
}

// replaceOffers reports whether the node needs to hear of the new set. A
// revision that has moved is no news: the node moved it.
func (s *session) replaceOffers(offers []offer) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	same := slices.EqualFunc(s.offered, offers, func(a, b offer) bool {
		return a.slice == b.slice && a.Task == b.Task && a.Suspended == b.Suspended && slices.Equal(a.digests, b.digests) &&
			(a.task == b.task || proto.Equal(a.task.Task, b.task.Task))
	})
	s.offered = offers
	return !same
}

func (s *session) offerOf(task string) (offer, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range s.offered {
		if o.Task == task {
			return o, true
		}
	}
	return offer{}, false
}

// taskSet gives the frame in parts: the terms, then a task in each.
func taskSet(terms *messages.TaskSet, offers []offer) iter.Seq[proto.Message] {
	part := func(set *messages.TaskSet) proto.Message {
		return &messages.HubFrame{Body: &messages.HubFrame_Tasks{Tasks: set}}
	}
	return func(yield func(proto.Message) bool) {
		more := yield(part(terms))
		for i := 0; more && i < len(offers); i++ {
			more = yield(part(&messages.TaskSet{Tasks: []*messages.Task{offers[i].forNode()}}))
		}
	}
}

func (o offer) forNode() *messages.Task {
	task := proto.CloneOf(o.task.Task)
	task.Id, task.Origin, task.Revision, task.Suspended = o.Task, o.slice.String(), o.Revision, o.Suspended
	for i, digest := range o.digests[:min(len(o.digests), len(task.GetImages()))] {
		task.Images[i].Digest = digest
	}
	return task
}
