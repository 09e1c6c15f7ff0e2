package dray

import (
	"github.com/spf13/cobra"

	"drayage.dev/drayage/edge/join"
)

func setupCommands(f *clusterFlags) []*cobra.Command {
	return []*cobra.Command{initCommand(f), gettokenCommand(f), tokenCommand(f), caCommand(f), join.Command(findEdgecore), join.ResetCommand()}
}
