package dray

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/internal/address"
	"drayage.dev/drayage/internal/cluster"
	"drayage.dev/drayage/internal/pki"
	"drayage.dev/drayage/internal/token"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

// firstStartWait lets a script ask for a token right after starting cloudcore.
const firstStartWait = 10 * time.Second

type gettokenOptions struct {
	ttl          time.Duration
	printCommand bool
	hubs         string
}

func gettokenCommand(f *clusterFlags) *cobra.Command {
	var o gettokenOptions
	cmd := &cobra.Command{
		Use:     "gettoken",
		Short:   "Make a token with which devices can join",
		Example: "  dray gettoken --ttl 2h --print-join-command",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return gettoken(cmd, f, o) },
	}
	cmd.Flags().DurationVar(&o.ttl, "ttl", 24*time.Hour, "how long the token lets devices join")
	cmd.Flags().BoolVar(&o.printCommand, "print-join-command", false, "print the whole command to run on a device")
	cmd.Flags().StringVarP(&o.hubs, "cloudcore-ipport", "e", "", "the hub's address in that command (default: what cloudcore advertises)")
	return cmd
}

func gettoken(cmd *cobra.Command, f *clusterFlags, o gettokenOptions) error {
	if o.ttl <= 0 {
		return errors.New("--ttl must be above 0, such as 2h or 168h; every token expires")
	}
	s, err := f.connect()
	if err != nil {
		return err
	}
	hub, err := s.hubInfo(cmd.Context())
	if err != nil {
		return err
	}
	ca, err := pki.ParseCert([]byte(hub[cluster.CAKey]))
	if err != nil {
		return fmt.Errorf("the ConfigMap %s is damaged (%w); restart cloudcore to write it again", cluster.HubConfigMap, err)
	}

	t := token.New(pki.Hash(ca))
	line := t.Encode()
	if o.printCommand {
		hubs := o.hubs
		if hubs == "" {
			hubs = hub[cluster.AddressesKey]
		}
		if server, err := url.Parse(s.server); err == nil && strings.HasPrefix(hubs, ":") {
			hubs = net.JoinHostPort(server.Hostname(), hubs[1:])
			cmd.PrintErrln("Notice: cloudcore has no --advertise-address, so this command guesses the API server's host.")
		}
		if line, err = joinCommand(hubs, t); err != nil {
			return err
		}
	}
	if err := s.Create(cmd.Context(), cluster.TokenSecret(s.cloudNamespace, t, o.ttl)); err != nil {
		return fmt.Errorf("recording the token: %w", err)
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), line)
	return err
}

// joinCommand is for pasting into a root shell, so the addresses are checked.
func joinCommand(hubs string, t token.Token) (string, error) {
	list, err := address.List(hubs, messages.DefaultPort)
	if err != nil {
		return "", fmt.Errorf("the hub's address: %w", err)
	}
	if hubs = strings.Join(list, ","); strings.Contains(hubs, "[") {
		hubs = "'" + hubs + "'"
	}
	return fmt.Sprintf("edgecore join --cloudcore-ipport %s --token %s", hubs, t.Encode()), nil
}

func (s *session) hubInfo(ctx context.Context) (map[string]string, error) {
	var info corev1.ConfigMap
	for deadline := time.Now().Add(firstStartWait); ; {
		err := s.Get(ctx, client.ObjectKey{Namespace: s.cloudNamespace, Name: cluster.HubConfigMap}, &info)
		if !apierrors.IsNotFound(err) {
			return info.Data, err
		}
		if time.Now().After(deadline) || !wake.Sleep(ctx, 200*time.Millisecond) {
			return nil, fmt.Errorf("no cloudcore has started in the namespace %s; start one, or pass --cloudcore-namespace", s.cloudNamespace)
		}
	}
}
