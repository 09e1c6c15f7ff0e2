package dray

import (
	"runtime"

	"github.com/spf13/cobra"

	"drayage.dev/drayage/internal/version"
)

// versionView is the JSON of dray version. Fields are only ever added.
type versionView struct {
	Version  string `json:"version"`
	Platform string `json:"platform"`
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Show dray's version; dray nodes shows each edgecore's", Example: "  dray version -o json", Args: cobra.NoArgs}
	output := outputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		view := versionView{version.Version, runtime.GOOS + "/" + runtime.GOARCH}
		if output.structured() {
			return writeStructured(cmd.OutOrStdout(), *output, view)
		}
		return say(cmd, "dray %s %s", view.Version, view.Platform)
	}
	return cmd
}
