package dray

import (
	"github.com/spf13/cobra"

	"drayage.dev/drayage/cli/internal/ui"
)

func uiCommand(f *clusterFlags) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ui",
		Short:   "Show the fleet and its deliveries in a browser",
		Long:    "Serves a live, read-only page on this machine, with your kubeconfig's rights, until Ctrl-C.\nIt shows every namespace if you may read them all, unless -n picks one.",
		Example: "  dray ui\n  dray ui -n shop --listen 127.0.0.1:0",
		Args:    cobra.NoArgs,
	}
	listen := cmd.Flags().String("listen", "127.0.0.1:10180", "loopback HOST:PORT of the page; port 0 takes any free one")
	cmd.RunE = f.connected(func(cmd *cobra.Command, s *session, _ []string) error {
		scope := ui.Scope{Namespaces: []string{"", s.namespace}, CloudNamespace: s.cloudNamespace}
		if f.namespace != "" {
			scope.Namespaces = []string{f.namespace}
		}
		source, err := ui.NewSource(s.config, scope)
		if err != nil {
			return err
		}
		listener, err := ui.Listen(cmd.Context(), *listen)
		if err != nil {
			return err
		}
		if err := say(cmd, "http://%s/", listener.Addr()); err != nil {
			return err
		}
		cmd.PrintErrln("Open that in a browser. Ctrl-C stops the page.")
		return ui.Serve(cmd.Context(), listener, source)
	})
	return cmd
}
