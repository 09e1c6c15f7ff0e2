package dray

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/internal/cluster"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/internal/text"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// jobView is the JSON of dray status. Fields are only ever added.
type jobView struct {
	Kind           string       `json:"kind"`
	Namespace      string       `json:"namespace,omitempty"`
	Name           string       `json:"name"`
	Phase          api.Phase    `json:"phase"`
	Reason         string       `json:"reason,omitempty"`
	Message        string       `json:"message,omitempty"`
	StartTime      *metav1.Time `json:"startTime,omitempty"`
	CompletionTime *metav1.Time `json:"completionTime,omitempty"`
	Desired        int32        `json:"desired"`
	Active         int32        `json:"active"`
	Waiting        int32        `json:"waiting"`
	Succeeded      int32        `json:"succeeded"`
	Failed         int32        `json:"failed"`
	api.Progress
	api.Sources
	Images []api.Image `json:"images"`
	// Digests holds what every node must end with, once a node has resolved it.
	Digests []api.ResolvedImage `json:"digests,omitempty"`
	Nodes   []jobs.NodeState    `json:"nodes"`
}

func statusCommand(f *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "status JOB",
		Short:   "Show where a job stands on each node",
		Long:    "JOB is the name of an ImagePrePullJob, ImagePullJob or ImageDelivery, or KIND/NAME if several have it.",
		Example: "  dray status release-42\n  dray status -n shop imagepulljob/till -o wide",
		Args:    cobra.ExactArgs(1),
	}
	output := outputFlag(cmd)
	namespace := cmd.Flags().StringP("namespace", "n", "", "the job's namespace (default: the context's)")
	cmd.RunE = f.connected(func(cmd *cobra.Command, s *session, args []string) error {
		job, err := s.findJob(cmd.Context(), args[0], cmp.Or(*namespace, s.namespace))
		if err != nil {
			return err
		}
		view, err := s.view(cmd.Context(), job)
		switch {
		case err != nil:
			return err
		case *output == formatJSON:
			return writeJSON(cmd.OutOrStdout(), view)
		}
		return writeStatus(cmd.OutOrStdout(), view, *output == formatWide)
	})
	return cmd
}

func (s *session) view(ctx context.Context, job *unstructured.Unstructured) (jobView, error) {
	view := jobView{Kind: job.GetKind(), Namespace: job.GetNamespace(), Name: job.GetName(), Images: []api.Image{}, Nodes: []jobs.NodeState{}}
	key := client.ObjectKeyFromObject(job)
	if job.GetKind() != deliveryKind {
		key = cluster.DeliveryOf(job, s.cloudNamespace)
	}
	var d api.ImageDelivery
	if err := s.Get(ctx, key, &d); client.IgnoreNotFound(err) != nil {
		return view, err
	}
	if d.UID == "" || d.Status.ObservedGeneration != d.Generation {
		return unplanned(view, job), nil
	}
	var slices api.ImageDeliverySliceList
	if err := s.List(ctx, &slices, client.InNamespace(d.Namespace), client.MatchingLabels{api.DeliveryUIDLabel: string(d.UID)}); err != nil {
		return view, err
	}
	status := d.Status
	view.Phase, view.Reason, view.Message = status.Phase, status.Reason, status.Message
	view.StartTime, view.CompletionTime = status.StartTime, status.CompletionTime
	view.Desired, view.Active, view.Waiting, view.Succeeded, view.Failed = status.Desired, status.Active, status.Waiting, status.Succeeded, status.Failed
	view.Progress, view.Sources, view.Digests = status.Progress, status.Sources, status.Images
	view.Images, view.Nodes = d.Spec.Images, append(view.Nodes, jobs.States(&d, slices.Items)...)
	return view, nil
}

// unplanned explains a job that has no delivery to show.
func unplanned(view jobView, job *unstructured.Unstructured) jobView {
	line, _, _ := unstructured.NestedString(job.Object, "status", "reason")
	if line == "" {
		line, _, _ = unstructured.NestedString(job.Object, "status", "message")
	}
	if message, invalid := strings.CutPrefix(line, reason.InvalidSpec+": "); invalid {
		view.Phase, view.Reason, view.Message = api.PhaseFailed, reason.InvalidSpec, message
		return view
	}
	view.Phase, view.Message = api.PhasePending, "the job has no current ImageDelivery; if it has finished, "+
		"kubectl get shows its result, and otherwise check that a cloudcore is running in --cloudcore-namespace"
	return view
}

func writeStatus(w io.Writer, view jobView, wide bool) error {
	summary := fmt.Sprintf("%s %s: %s", view.Kind, view.Name, view.Phase)
	if why := reason.Line(view.Reason, view.Message); why != "" {
		summary += " (" + why + ")"
	}
	if _, err := fmt.Fprintln(w, text.Printable(summary)); err != nil || len(view.Nodes) == 0 {
		return err
	}
	if _, err := fmt.Fprintln(w, sourcesLine(view.Sources)); err != nil {
		return err
	}
	if wide {
		return writeTable(w, imageRows(view))
	}
	return writeTable(w, nodeRows(view))
}

func sourcesLine(s api.Sources) string {
	if s == (api.Sources{}) {
		return ""
	}
	return fmt.Sprintf("%s from registries, %s from peers, %s already present\n", text.Bytes(s.BytesFromRegistry), text.Bytes(s.BytesFromPeers), text.Bytes(s.BytesPresent))
}

// withSources adds a column for each source.
func withSources(row []string, s api.Sources) []string {
	for _, bytes := range []int64{s.BytesFromRegistry, s.BytesFromPeers, s.BytesPresent} {
		if row = append(row, ""); bytes > 0 {
			row[len(row)-1] = text.Bytes(bytes)
		}
	}
	return row
}

func nodeRows(view jobView) [][]string {
	rows := [][]string{{"NODE", "PHASE", "IMAGES", "BYTES", "REGISTRY", "PEERS", "PRESENT", "REASON", "MESSAGE"}}
	for _, node := range view.Nodes {
		done := 0
		for _, image := range node.Images {
			if image.Phase == api.PhaseSucceeded {
				done++
			}
		}
		total := cmp.Or(len(node.Images), len(view.Images))
		row := []string{node.Name, string(node.Phase), fmt.Sprintf("%d/%d", done, total), text.Progress(node.BytesDone, node.BytesTotal)}
		rows = append(rows, append(withSources(row, node.Sources), node.Reason, node.Message))
	}
	return rows
}

func imageRows(view jobView) [][]string {
	rows := [][]string{{"NODE", "IMAGE", "PHASE", "BYTES", "REGISTRY", "PEERS", "PRESENT", "DIGEST", "REASON", "MESSAGE"}}
	for _, node := range view.Nodes {
		if len(node.Images) == 0 {
			rows = append(rows, []string{node.Name, "", string(node.Phase), "", "", "", "", "", node.Reason, node.Message})
		}
		for _, image := range node.Images {
			row := []string{node.Name, image.Image, string(image.Phase), text.Progress(image.BytesDone, image.BytesTotal)}
			rows = append(rows, append(withSources(row, image.Sources), image.Digest, image.Reason, image.Message))
		}
	}
	return rows
}
