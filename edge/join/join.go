package join

import (
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"drayage.dev/drayage/edge/internal/link"
	"drayage.dev/drayage/edge/internal/nodedir"
	"drayage.dev/drayage/edge/internal/noderuntime"
	"drayage.dev/drayage/internal/base/text"
	"drayage.dev/drayage/internal/pki"
	"drayage.dev/drayage/pkg/messages"
)

func join(ctx context.Context, o joinOptions, system systemd, findEdgecore func() (string, error), in io.Reader, out io.Writer) error {
	root, err := filepath.Abs(o.root)
	if err != nil {
		return err
	}
	dir := nodedir.Dir(root)
	earlier, key, err := earlierJoin(dir)
	if err != nil {
		return err
	}
	hostname, _ := os.Hostname() // There is a name for a device without one.
	config, enrolment, err := o.request(earlier, hostname)
	if err != nil {
		return err
	}
	if config.TrustKeys, err = pinnedKeys("--trust-key", o.trustKeys, earlier.TrustKeys); err != nil {
		return err
	}
	if config.UpgradeKeys, err = pinnedKeys("--upgrade-key", o.upgradeKeys, earlier.UpgradeKeys); err != nil {
		return err
	}
	config.DockerHost = cmp.Or(noderuntime.LocalDockerHost(), config.DockerHost)
	if config.RuntimeEndpoint == "" {
		if config.RuntimeEndpoint, err = findRuntime(ctx, in, out); err != nil {
			return err
		}
	}
	store, notice, err := checkRuntime(ctx, dir, config)
	if err != nil {
		return err
	}
	if store.Registries != nil {
		enrolment.Registries = store.Registries()
	}

	// A token from before a rotation must not take the node back to the old CA.
	var client *link.Client
	var hub string
	var known bool
	enrolment.DryRun = true
	for _, config.CAHash = range slices.Compact([]string{cmp.Or(earlier.CAHash, config.CAHash), config.CAHash}) {
		client, err = link.NewClient(key, config.CAHash)
		if err != nil {
			return err
		}
		hub, known, err = enrol(ctx, client, config.Hubs, enrolment)
		if !errors.Is(err, pki.ErrWrongCA) {
			break
		}
	}
	if err != nil {
		return err
	}
	var edgecore string
	if !o.noService {
		edgecore, err = findEdgecore()
		if err != nil {
			return err
		}
		if err := system.check(ctx, edgecore, dir); err != nil {
			return err
		}
	}

	// The key is on disk before the hub pins it, or an interrupted join would
	// lose the name to a key that nobody has.
	made, err := dir.Make()
	if err == nil {
		err = dir.SaveKey(key)
	}
	if err != nil {
		return fmt.Errorf("%w; run join as root, or give a --root that you may write", err)
	}
	enrolment.DryRun = false
	if _, _, err := enrol(ctx, client, []string{hub}, enrolment); err != nil {
		return err
	}
	config.MadeDir = config.MadeDir || made
	if earlier.NodeName != "" && leavesStore(ctx, dir, earlier, config, store) {
		leave(ctx, dir, earlier, out)
	}
	if err := dir.SaveConfig(config); err != nil {
		return err
	}

	say(out, "Joined %s as %s.", hub, config.NodeName)
	if len(config.TrustKeys) > 0 {
		say(out, "Every image needs a signature by a pinned key: %v.", config.TrustKeys)
	}
	if notice != "" {
		say(out, "Notice: %s.", text.Printable(notice))
	}
	if known && len(o.labels) > 0 {
		say(out, "Labels count at the first join only; change them with kubectl label edgenode %s.", config.NodeName)
	}
	if o.noService && o.bundleDir != "" {
		say(out, "Notice: with --no-service, no rule is installed that mounts a stick below %s.", config.BundleDir)
	}
	if o.noService {
		say(out, "Start the node with: edgecore --root '%s'", strings.ReplaceAll(root, "'", `'\''`))
		return nil
	}
	if err := system.installStickRule(config.BundleDir); err != nil {
		return err
	}
	if err := system.install(ctx, edgecore, dir, noderuntime.Units(config.RuntimeEndpoint, store.Name), os.Environ()); err != nil {
		return err
	}
	say(out, "Started %s, which runs %s; leave that file in place.", unitName, edgecore)
	return nil
}

// earlierJoin returns what an earlier join has left, and a new key if it left none.
func earlierJoin(dir nodedir.Dir) (nodedir.Config, crypto.Signer, error) {
	config, err := dir.Config()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return config, nil, err
	}
	key, err := dir.Key()
	if errors.Is(err, fs.ErrNotExist) {
		return config, pki.NewKey(), nil
	}
	return config, key, err
}

// enrol returns the first hub that accepts. One that refuses speaks for all.
func enrol(ctx context.Context, client *link.Client, hubs []string, enrolment *messages.Enrolment) (_ string, known bool, _ error) {
	var failures []error
	for _, hub := range hubs {
		known, err := client.Enrol(ctx, hub, enrolment)
		switch refused, ok := errors.AsType[*messages.Refusal](err); {
		case err == nil:
			return hub, known, nil
		case ok && refused.Status < http.StatusInternalServerError:
			return "", false, err
		case errors.Is(err, pki.ErrWrongCA):
			err = fmt.Errorf("wrong CA: the server at %s is not a hub of the cluster that made this token (%w); "+
				"check the address, get the token from that hub's cluster, and let no proxy end the TLS", hub, pki.ErrWrongCA)
		case !ok:
			err = fmt.Errorf("cannot reach the hub at %s (%w); check the address and port (%s by default), the firewall and HTTPS_PROXY",
				hub, err, messages.DefaultPort)
		}
		failures = append(failures, err)
	}
	return "", false, errors.Join(failures...)
}
