package dray

import (
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"drayage.dev/drayage/cli/internal/state"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/base/text"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

func statusCommand(f *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "status JOB",
		Short:             "Show where a job stands on each node",
		Long:              jobArgument,
		Example:           "  dray status release-42 --watch\n  dray status -n shop imagepulljob/till -o wide",
		Args:              cobra.ExactArgs(1),
		ValidArgsFunction: f.completeJobs,
	}
	output := outputFlag(cmd)
	watch := cmd.Flags().BoolP("watch", "w", false, "follow the job to its end, and exit with 1 if it fails")
	timeout := cmd.Flags().Duration("timeout", 0, "with --watch, give up and exit with 1 after this long (default: never)")
	cmd.RunE = f.connected(func(cmd *cobra.Command, s *session, args []string) error {
		j, err := s.findJob(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if *watch {
			ctx, cancel := within(cmd.Context(), *timeout)
			defer cancel()
			return s.follow(ctx, cmd, j, *output, goal{})
		}
		view, err := s.view(cmd.Context(), j)
		switch {
		case err != nil:
			return err
		case output.structured():
			return writeStructured(cmd.OutOrStdout(), *output, view)
		}
		return writeStatus(cmd.OutOrStdout(), view, *output == formatWide)
	})
	return cmd
}

func writeStatus(w io.Writer, view state.View, wide bool) error {
	if _, err := io.WriteString(w, headline(view)); err != nil || len(view.Nodes) == 0 {
		return err
	}
	if _, err := fmt.Fprintln(w); err != nil {
		return err
	}
	rows := nodeRows(view)
	if wide {
		rows = imageRows(view)
	}
	if err := text.Table(w, rows); err != nil {
		return err
	}
	_, err := io.WriteString(w, failureReport(view))
	return err
}

func headline(view state.View) string {
	s := view.Summary
	line := fmt.Sprintf("%s %s: %s", s.Kind, s.Name, s.State())
	// A failed job's message ends with one node's. The report of failures has the next step of that.
	for _, node := range view.Nodes {
		if node.Phase == api.PhaseFailed && strings.HasSuffix(s.Message, node.Name+": "+node.Message) {
			s.Message = reason.Cause(node.Reason, s.Message, node.NextStep)
		}
	}
	if why := reason.Line(s.Why(), s.Message); why != "" {
		line += " (" + why + ")"
	}
	line = text.Printable(line) + "\n"
	if s.CatchingUp > 0 {
		line += fmt.Sprintf("Catching up since the job ended: %s\n", text.Count(int(s.CatchingUp), "late node"))
	}
	if s.Sources == (api.Sources{}) {
		return line
	}
	if s.BytesFromBundles > 0 {
		line += text.Bytes(s.BytesFromBundles) + " from bundles, "
	}
	if s.BytesFromHub > 0 {
		line += text.Bytes(s.BytesFromHub) + " from the hub, "
	}
	line += fmt.Sprintf("%s from registries, %s from peers, %s already present", text.Bytes(s.BytesFromRegistry), text.Bytes(s.BytesFromPeers), text.Bytes(s.BytesPresent))
	if s.BytesSavedByDeltas > 0 {
		line += ", " + text.Bytes(s.BytesSavedByDeltas) + " saved by deltas"
	}
	return line + "\n"
}

func failureReport(view state.View) string {
	var b strings.Builder
	for _, group := range slices.Concat(state.Failures(view.Nodes), state.Losses(view.Nodes)) {
		cause, step := reason.Split(group.Reason, group.Example, group.NextStep)
		fmt.Fprintf(&b, "\n%s on %s: %s\n  %s\n", group.Reason, text.Count(len(group.Nodes), "node"), text.Printable(text.Some(group.Nodes, 5)), text.Printable(cause))
		if step != "" {
			fmt.Fprintf(&b, "  Next: %s\n", text.Printable(step))
		}
	}
	return b.String()
}

// shownMessage leaves a failure's next step to failureReport.
func shownMessage(phase api.Phase, why, message, next string) string {
	if phase == api.PhaseFailed {
		return reason.Cause(why, message, next)
	}
	return message
}

func nodeRows(view state.View) [][]string {
	rows := [][]string{{"NODE", "PHASE", "IMAGES", "BYTES", "REASON", "MESSAGE"}}
	for _, node := range view.Nodes {
		done := 0
		for _, image := range node.Images {
			if image.Phase == api.PhaseSucceeded && !image.Missing {
				done++
			}
		}
		total := len(view.Images)
		if node.Phase.Ended() && len(node.Images) > 0 {
			total = len(node.Images) // An image that is listed twice counts once.
		}
		rows = append(rows, []string{
			node.Name, string(node.Phase), fmt.Sprintf("%d/%d", done, total), jobs.ProgressText(node.Progress), node.Reason, shownMessage(node.Phase, node.Reason, node.Message, node.NextStep),
		})
	}
	return rows
}

func imageRows(view state.View) [][]string {
	rows := [][]string{{"NODE", "IMAGE", "PHASE", "BYTES", "REGISTRY", "HUB", "PEERS", "BUNDLES", "PRESENT", "SAVED", "DIGEST", "WITH", "REASON", "MESSAGE"}}
	for _, node := range view.Nodes {
		if len(node.Images) == 0 {
			rows = append(rows, []string{node.Name, "", string(node.Phase), "", "", "", "", "", "", "", "", "", node.Reason, shownMessage(node.Phase, node.Reason, node.Message, node.NextStep)})
		}
		for _, image := range node.Images {
			rows = append(rows, []string{
				node.Name, image.Shown(), string(image.Phase), text.Progress(image.BytesDone, image.BytesTotal),
				sizeIfAny(image.BytesFromRegistry), sizeIfAny(image.BytesFromHub), sizeIfAny(image.BytesFromPeers), sizeIfAny(image.BytesFromBundles),
				sizeIfAny(image.BytesPresent), sizeIfAny(image.BytesSavedByDeltas), image.Digest, image.PulledWith, image.Reason, shownMessage(image.Phase, image.Reason, image.Message, image.NextStep),
			})
		}
	}
	return rows
}
