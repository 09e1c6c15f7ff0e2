package dray

import "github.com/spf13/cobra"

func fleetCommands(f *clusterFlags) []*cobra.Command {
	return []*cobra.Command{nodesCommand(f), uiCommand(f)}
}
