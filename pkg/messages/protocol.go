// Package messages is the protocol between edgecore and a hub: the frames,
// their limits, and the websocket that carries them.
//
// One TLS port serves enrolment, the depot and the link. On the link the node says hello,
// and the hub answers with the node's whole set of tasks, then again whenever
// the set changes. The node sends each task's latest report until the hub
// acknowledges it. Every frame carries state, not a change of state, so one
// that is lost or repeated does no harm.
//
// A node with many tasks would pay for them all at each change and reconnect.
// So its hello sums them up as Holdings, and each set then leaves out the
// buckets of tasks that the node has as they should be:
//
//	node                      hub
//	Hello with Holdings  ──▶
//	                     ◀──  HeldQuery, if a bucket with tasks differs
//	HeldTasks            ──▶
//	                     ◀──  TaskSet, with the buckets that differ
//
// A DeltaQuery gets one DeltaAnswer. It goes over the link, where it costs no
// handshake and can be asked outside the node's windows.
package messages

import (
	"net/http"
	"strconv"
	"time"
)

// The versions of the protocol. A node says its own in its hello, and a hub in VersionHeader.
// Raise Version when an end that skipped a new field would seem to have done what it has not.
//
//	0  Before ab83781.
//	1  ab83781.
//	2  A node obeys a TaskImage's handlers.
//	3  A node keeps a task that has ended, and holds its images. It obeys retire.
//	4  A node obeys a Policy's signatures and a Task's upgrade, and answers a DiagnosisQuery.
const (
	// Version is the one that this program speaks.
	Version = 4
	// OldestNode is the oldest that a hub gives tasks to.
	OldestNode = 1
	// OldestHub is the oldest that a node links with.
	OldestHub = 4
	// HandlersVersion is what a task with handlers demands of a node.
	HandlersVersion = 2
	// HoldsVersion is what a task demands that has ended, or that retires a series.
	HoldsVersion = 3
	// SignaturesVersion is what a task demands if a policy wants one of its images signed.
	SignaturesVersion = 4
	// UpgradeVersion is what an upgrade demands.
	UpgradeVersion = 4
	// DiagnosisVersion is what a DiagnosisQuery demands.
	DiagnosisVersion = 4
)

// DefaultHold is how long a node holds an image that no container has used, unless its delivery says otherwise.
const DefaultHold = 30 * 24 * time.Hour

// Runtime handlers in a task.
const (
	// EveryHandler stands for all of a node's runtime handlers.
	EveryHandler = "*"
	// HandlerAnnotation on a sandbox names its runtime handler.
	HandlerAnnotation = "io.containerd.cri.runtime-handler"
)

// How a node reaches a hub.
const (
	// Protocol is the websocket subprotocol. It names the framing, which all versions share.
	Protocol = "drayage.v1"
	// ServerName is the name in every hub's certificate, whatever its address.
	ServerName = "hub.drayage.invalid"
	// DefaultPort is the hub's port.
	DefaultPort = "10100"
	// EnrolPath takes a POST of an Enrolment, and answers 201 for a new node and
	// 200 for one that it knows. Any other answer is a Refusal.
	EnrolPath = "/v1/enrol"
	// LinkPath upgrades to the websocket. It answers 403 only when no EdgeNode of
	// that name has the key, and the node then gives up its tasks and logins.
	LinkPath = "/v1/link"
	// NodeHeader names the EdgeNode whose key the client certificate holds.
	NodeHeader = "Drayage-Node"
	// RunHeader has a random name for this start of edgecore, a space, and the
	// number of links that it has had. Two runs that take turns are two devices.
	RunHeader = "Drayage-Run"
	// VersionHeader on the answer that opens a link has the hub's Version.
	VersionHeader = "Drayage-Protocol"
	// Busy and one byte with the seconds to wait are what a hub sends in place
	// of a TLS handshake that it has no room for. Later refusals use Retry-After.
	Busy = "BUSY"
)

// LinkHeader is the header of the answer that opens a link.
func LinkHeader() http.Header {
	return http.Header{
		VersionHeader: {strconv.Itoa(Version)},
		// Version 1 requires these three. They go when OldestNode rises.
		"Drayage-Holdings": {"1"}, "Drayage-Deltas": {"1"}, "Drayage-Inventory": {"1"},
	}
}

// How a node reads from a hub's depot, with NodeHeader and its key as for the link.
const (
	// DepotPath takes a GET with the parameters below, and a Range of the form
	// bytes=N-. With no digest it answers with the image's manifest or index. With
	// no task it answers 204 if the depot is on, and can read the image if one is named.
	DepotPath = "/v1/depot"
	// TaskParam is the ID of one of the node's tasks, and ImageParam one of its references.
	TaskParam  = "task"
	ImageParam = "image"
	// PlatformParam is the node's, and says which manifest of an index it runs.
	PlatformParam = "platform"
	// DigestParam names a manifest, the config or a layer of that image.
	DigestParam = "digest"
	// With BaseParam, DigestParam names the delta from that base to the layer in LayerParam.
	// The base is written as in a DeltaQuery, and FlatParam is "true" if that has flat.
	BaseParam  = "base"
	LayerParam = "layer"
	FlatParam  = "flat"
	// With SignaturesParam "true", the answer is the Signatures of the image, whose digest DigestParam must be.
	SignaturesParam = "signatures"
	// NotProbed is the status for an image with no task, unless one of the node's deliveries names its registry.
	NotProbed = http.StatusPreconditionFailed
)

// How a node reaches a peer. Each path takes a POST of a PeerQuery.
const (
	// PeerStatePath answers with a PeerState.
	PeerStatePath = "/v1/state"
	// PeerBlobPath answers with bytes, for as long as more arrive.
	PeerBlobPath = "/v1/blob"
	// PeerSignaturesPath answers with the Signatures of the query's root.
	PeerSignaturesPath = "/v1/signatures"
	// DefaultPeerPort is where a node that has a site listens.
	DefaultPeerPort = 10102
	// MaxSiteNodes share with one another. Any beyond them, by name, work alone.
	MaxSiteNodes = 100
	// MaxPeerAddresses is the most that a node may give.
	MaxPeerAddresses = 4
)

// Limits. A frame over its limit closes the link, and longer text is cut.
const (
	MaxEnrolmentBytes = 64 << 10
	// MaxRegistries is how many hosts and aliases' repositories a node's runtime may have for short names.
	MaxRegistries     = 200
	MaxNodeFrameBytes = 1 << 20
	MaxHubFrameBytes  = 8 << 20
	MaxMessageBytes   = 512
	// MaxFullNameBytes is the longest full name that a node may take a short one for.
	MaxFullNameBytes = 256
	// MaxLogBytes of its latest log are what a node keeps in memory, and the most that a Diagnosis has.
	MaxLogBytes = 48 << 10
	// MaxTasks is the most that a node holds at once. Others wait at the hub,
	// as do those that would take a whole set past its frame.
	MaxTasks = 1000
	// MaxBases is the most that a DeltaQuery may name, and MaxLayerEstimates the most that an Estimate may have.
	MaxBases          = 6
	MaxLayerEstimates = 16
	// DeltaQueriesPerSecond, with bursts of twice as many, may come from one node.
	DeltaQueriesPerSecond = 20
	// DeltaWait is the longest that a hub holds an answer back.
	DeltaWait = time.Minute
	// MaxDeltaWait is how long a node waits for an image's deltas before it takes whole layers.
	MaxDeltaWait = time.Hour
)

// Only the node pings, which halves the cost of an idle link.
const (
	// PingInterval is short enough for balancers that cut idle links at 60 s.
	PingInterval = 30 * time.Second
	// SilenceLimit is how long either end waits for a byte before it hangs up.
	SilenceLimit = 70 * time.Second
)

// LimitsLink reports whether the policy needs a say in each transfer.
func (p *Policy) LimitsLink() bool {
	return p.GetBytesPerSecond() > 0 || len(p.GetSchedules()) > 0 || p.GetMonthlyBytes() > 0
}

// HubOnly reports whether the node may contact no registry.
func (p *Policy) HubOnly() bool { return p.GetSource() == Source_SOURCE_HUB }

// Word is the source as a NodePolicy has it, or empty for the default.
func (s Source) Word() string {
	return map[Source]string{Source_SOURCE_REGISTRY: "Registry", Source_SOURCE_HUB: "Hub"}[s]
}

// Word is the path as a status shows it, or empty for none.
func (p PullPath) Word() string {
	return map[PullPath]string{PullPath_PULL_PATH_EDGECORE: "edgecore", PullPath_PULL_PATH_CRI: "cri"}[p]
}

// Ended reports whether the phase is final.
func (p Phase) Ended() bool { return p == Phase_PHASE_SUCCEEDED || p == Phase_PHASE_FAILED }

// Ended reports whether every image has ended.
func (r *Report) Ended() bool {
	for _, image := range r.GetImages() {
		if !image.GetPhase().Ended() {
			return false
		}
	}
	return true
}
