package report

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/base/text"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
	"drayage.dev/drayage/pkg/messages"
)

// maxImageBytes keeps a node's made-up sizes from overflowing the totals.
const maxImageBytes = 1 << 40

// maxUnixSeconds is in the year 9000. The API server takes no time beyond 9999.
const maxUnixSeconds = 7000 * 365 * 24 * 3600

var reasonForm = regexp.MustCompile(`^[A-Za-z]{0,40}$`)

// ToStore puts the connection's node on a report, and makes its text safe
// to store and show.
func ToStore(node jobs.Assignee, r *messages.Report) api.NodeReport {
	out := api.NodeReport{Name: node.Name, UID: node.UID, Task: r.GetTaskId(), Revision: r.GetRevision(), Time: new(metav1.Now().Rfc3339Copy())}
	out.Images = slices.Grow(out.Images, len(r.GetImages()))
	for _, image := range r.GetImages() {
		entry := api.ImageReport{Phase: phaseOf(image.GetPhase()), Reason: image.GetReason(), Message: storable(image.GetMessage())}
		// The message has been cleaned, so a part of it is safe too. The two share the room for one.
		if next := image.GetNextStep(); strings.Contains(entry.Message+"; ", "; "+next+"; ") && fits(entry.Message+`","nextStep":"`+next) {
			entry.NextStep = next
		}
		if !reasonForm.MatchString(entry.Reason) || (entry.Reason == "" && entry.Phase == api.PhaseFailed) {
			entry.Reason = reason.PullFailed
		}
		if imageref.IsDigest(image.GetDigest()) {
			// A digest counts for other nodes only once its manifest has been read, which gives the image a size.
			parsed := image.GetBytesTotal() > 0 || entry.Phase == api.PhaseSucceeded
			entry.Digest, entry.Resolved = image.GetDigest(), image.GetResolved() && parsed
		} else if image.GetDigest() != "" && entry.Phase == api.PhaseSucceeded {
			entry.Phase, entry.Reason = api.PhaseFailed, reason.PullFailed
			entry.Message, entry.NextStep = "the node has reported a digest that is not valid; "+reason.NextStep(entry.Reason), ""
		}
		if name := image.GetFullName(); len(name) <= messages.MaxFullNameBytes {
			entry.FullName = name // Only one that parses is merged into a slice.
		}
		entry.Pinned, entry.PulledWith = image.GetPinned(), image.GetPullPath().Word()
		if since := image.GetHeldSince(); since > 0 {
			entry.HeldSince = new(metav1.Unix(min(since, maxUnixSeconds), 0))
		}
		entry.BytesTotal = clampBytes(image.GetBytesTotal())
		entry.BytesDone = min(clampBytes(image.GetBytesDone()), entry.BytesTotal)
		entry.Sources = api.Sources{
			BytesFromRegistry: clampBytes(image.GetBytesFromRegistry()), BytesFromPeers: clampBytes(image.GetBytesFromPeers()), BytesPresent: clampBytes(image.GetBytesPresent()),
			BytesFromHub: clampBytes(image.GetBytesFromHub()), BytesFromBundles: clampBytes(image.GetBytesFromBundles()), BytesSavedByDeltas: clampBytes(image.GetBytesSavedByDeltas()),
		}
		entry.Estimate = estimateOf(image.GetEstimate())
		out.Images = append(out.Images, entry)
	}
	return out
}

func estimateOf(e *messages.Estimate) *api.Estimate {
	if e == nil {
		return nil
	}
	out := &api.Estimate{DiskRoomBytes: max(e.GetDiskRoomBytes(), 0), Shares: e.GetShares()}
	if e.AllowanceBytes != nil {
		out.AllowanceBytes = new(max(e.GetAllowanceBytes(), 0))
	}
	for _, l := range e.GetLayers()[:min(len(e.GetLayers()), messages.MaxLayerEstimates)] {
		out.Layers = append(out.Layers, api.LayerEstimate{
			ID: int64(l.GetId()), Bytes: clampBytes(l.GetBytes()), DeltaID: int64(l.GetDeltaId()), DeltaBytes: clampBytes(l.GetDeltaBytes()), DiskBytes: clampBytes(l.GetDiskBytes()),
		})
	}
	return out
}

func clampBytes(bytes int64) int64 { return min(max(bytes, 0), maxImageBytes) }

// storable cuts a message by its size as JSON, in which one character may take
// six bytes. A slice that grew past etcd's limit would hold up all its nodes.
func storable(message string) string {
	message = text.Clean(message, messages.MaxMessageBytes)
	for limit := messages.MaxMessageBytes / 2; !fits(message); limit /= 2 {
		message = text.Clean(message, limit)
	}
	return message
}

func fits(message string) bool {
	const quotingBytes = 64
	encoded, _ := json.Marshal(message) // A string always encodes.
	return len(encoded) <= messages.MaxMessageBytes+quotingBytes
}

func phaseOf(p messages.Phase) api.Phase {
	switch p {
	case messages.Phase_PHASE_PENDING:
		return api.PhasePending
	case messages.Phase_PHASE_SUCCEEDED:
		return api.PhaseSucceeded
	case messages.Phase_PHASE_FAILED:
		return api.PhaseFailed
	default:
		return api.PhaseRunning
	}
}

// ToWire gives a stored report's revision and each image's outcome, as the node would say them. It takes nil.
func ToWire(stored *api.NodeReport) *messages.Report {
	if stored == nil {
		return nil
	}
	phases := map[api.Phase]messages.Phase{
		api.PhaseRunning: messages.Phase_PHASE_RUNNING, api.PhaseSucceeded: messages.Phase_PHASE_SUCCEEDED, api.PhaseFailed: messages.Phase_PHASE_FAILED,
	}
	out := &messages.Report{TaskId: stored.Task, Revision: stored.Revision}
	for _, image := range stored.Images {
		wire := &messages.ImageReport{
			Phase: phases[image.Phase], Reason: image.Reason, FullName: image.FullName, Digest: image.Digest, Pinned: image.Pinned,
			BytesTotal: max(image.BytesTotal, image.BytesPresent),
		}
		if image.Missing {
			wire.Phase, wire.Repair, wire.Message = messages.Phase_PHASE_FAILED, true, image.Message
		}
		if image.HeldSince != nil {
			wire.HeldSince = image.HeldSince.Unix()
		}
		out.Images = append(out.Images, wire)
	}
	return out
}
