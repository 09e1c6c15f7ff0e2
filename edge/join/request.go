package join

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"runtime"
	"strings"

	"drayage.dev/drayage/edge/internal/cri"
	"drayage.dev/drayage/edge/internal/nodedir"
	"drayage.dev/drayage/internal/address"
	"drayage.dev/drayage/internal/token"
	"drayage.dev/drayage/pkg/messages"
)

type joinOptions struct {
	hubs, token, name, endpoint, root string
	labels                            []string
	noService                         bool
}

// request turns the flags into the configuration to store and the enrolment to
// send. earlier is the configuration of an earlier join, or zero.
func (o joinOptions) request(earlier nodedir.Config, hostname string) (nodedir.Config, *messages.Enrolment, error) {
	config := earlier
	if o.hubs == "" || o.token == "" {
		return config, nil, errors.New("join needs --cloudcore-ipport and --token; dray gettoken --print-join-command prints both")
	}
	t, err := token.Parse(o.token)
	if err != nil {
		return config, nil, err
	}
	config.CAHash = t.CAHash
	if config.Hubs, err = address.List(o.hubs, messages.DefaultPort); err != nil {
		return config, nil, fmt.Errorf("--cloudcore-ipport: %w", err)
	}
	if config.RuntimeEndpoint, err = cri.Endpoint(cmp.Or(o.endpoint, earlier.RuntimeEndpoint, cri.DefaultEndpoint)); err != nil {
		return config, nil, fmt.Errorf("--remote-runtime-endpoint: %w", err)
	}
	// The kubelet lowers the case too, so the EdgeNode finds its Node.
	config.NodeName = strings.ToLower(cmp.Or(strings.TrimSpace(o.name), earlier.NodeName, hostname, "default-edge-node"))
	if earlier.NodeName != "" && config.NodeName != earlier.NodeName {
		return config, nil, fmt.Errorf("%s has joined as %s; run edgecore reset first, or use another --root", o.root, earlier.NodeName)
	}
	labels, err := labelsOf(config.NodeName, o.labels)
	return config, &messages.Enrolment{Token: t.Encode(), NodeName: config.NodeName, Labels: labels}, err
}

var labelValue = regexp.MustCompile(`^[a-z0-9]([a-z0-9.-]{0,61}[a-z0-9])?$`)

// labelsOf starts from the labels that KubeEdge's nodes have, since existing
// manifests select by them.
func labelsOf(name string, given []string) (map[string]string, error) {
	labels := map[string]string{
		"kubernetes.io/os":              runtime.GOOS,
		"kubernetes.io/arch":            runtime.GOARCH,
		"node-role.kubernetes.io/edge":  "",
		"node-role.kubernetes.io/agent": "",
	}
	if labelValue.MatchString(name) {
		labels["kubernetes.io/hostname"] = name
	}
	seen := map[string]bool{}
	for _, pair := range given {
		key, value, _ := strings.Cut(pair, "=")
		key, value = strings.TrimSpace(key), strings.TrimSpace(value)
		if key == "" && value == "" {
			continue
		}
		if seen[key] && labels[key] != value {
			return nil, fmt.Errorf("--labels gives %q two values; keep one", key)
		}
		labels[key], seen[key] = value, true
	}
	return labels, nil
}
