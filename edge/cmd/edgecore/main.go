// Command edgecore puts the images that a hub asks for into this node's
// container runtime.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	containerdlog "github.com/containerd/log"
	"github.com/prometheus/procfs"
	"github.com/spf13/cobra"

	"drayage.dev/drayage/edge/internal/budget"
	"drayage.dev/drayage/edge/internal/cri"
	"drayage.dev/drayage/edge/internal/doctor"
	"drayage.dev/drayage/edge/internal/link"
	"drayage.dev/drayage/edge/internal/monitor"
	"drayage.dev/drayage/edge/internal/nodedir"
	"drayage.dev/drayage/edge/internal/peer"
	"drayage.dev/drayage/edge/internal/precheck"
	"drayage.dev/drayage/edge/internal/runner"
	"drayage.dev/drayage/edge/internal/stage"
	"drayage.dev/drayage/edge/internal/status"
	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/edge/join"
	"drayage.dev/drayage/internal/command"
	"drayage.dev/drayage/internal/logging"
	"drayage.dev/drayage/internal/module"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

type options struct {
	root                                string
	maxUsedPercent                      int32
	hostsDir, peerListen, metricsListen string
	partialMaxAge, reclaimAfter         time.Duration
	logging                             logging.Options
}

func main() {
	// containerd's library would log whole URLs, signatures and all. Its errors come back to us anyway.
	containerdlog.L.Logger.SetOutput(io.Discard)
	var o options
	root := &cobra.Command{
		Use:   "edgecore",
		Short: "Put the images that a hub asks for into this node's runtime",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return run(cmd.Context(), o) },
	}
	root.Flags().StringVar(&o.root, "root", string(nodedir.Default), "directory of the node's state")
	root.Flags().Int32Var(&o.maxUsedPercent, "disk-max-used-percent", precheck.DefaultMaxUsedPercent, "pull nothing that takes the runtime's disk above this")
	root.Flags().StringVar(&o.hostsDir, "registry-hosts-dir", "", "directories of hosts.toml files, with colons between them (default: the runtime's)")
	root.Flags().DurationVar(&o.partialMaxAge, "partial-max-age", 24*time.Hour, "running time for which a half-fetched image that no job wants is kept")
	root.Flags().DurationVar(&o.reclaimAfter, "reclaim-after", 6*time.Hour, "how long an image that may be reclaimed must go unused first")
	root.Flags().StringVar(&o.peerListen, "peer-listen", "", "HOST:PORT on which to share blobs with the other nodes of the site, such as :10102 (default: none)")
	root.Flags().StringVar(&o.metricsListen, "metrics-listen", "", "HOST:PORT of /metrics (default: none)")
	o.logging.AddFlags(root.Flags())
	root.AddCommand(join.Command(os.Executable), join.ResetCommand(), status.Command(), doctor.Command())
	os.Exit(command.Main(root))
}

func run(ctx context.Context, o options) (err error) {
	if o.maxUsedPercent < 0 || o.maxUsedPercent > 100 {
		return fmt.Errorf("--disk-max-used-percent is %d; give a number from 0 to 100", o.maxUsedPercent)
	}
	if o.partialMaxAge <= 0 || o.reclaimAfter <= 0 {
		return errors.New("--partial-max-age and --reclaim-after must be above 0, such as 24h")
	}
	for flag, address := range map[string]string{"--peer-listen": o.peerListen, "--metrics-listen": o.metricsListen} {
		if _, _, err := net.SplitHostPort(address); err != nil && address != "" {
			return fmt.Errorf("%s: %w; give HOST:PORT, or :PORT for every address", flag, err)
		}
	}
	log, err := o.logging.Logger(os.Stderr)
	if err != nil {
		return err
	}
	dir := nodedir.Dir(o.root)
	config, err := dir.JoinedConfig()
	if err != nil {
		return err
	}
	lock, err := dir.Lock()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, lock.Close()) }()
	if err := dir.Protect(); err != nil {
		log.Warn("other users may be able to read the node's key", "error", err)
	}
	key, err := dir.Key()
	if err != nil {
		return err
	}
	client, err := link.NewClient(key, config.CAHash)
	if err != nil {
		return err
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return err
	}
	db, err := store.Open(ctx, dir.Database(), log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	runtime, err := cri.Dial(config.RuntimeEndpoint)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, runtime.Close()) }()

	news, look, pulse := wake.New(), wake.New(), &link.Pulse{}
	policy, err := budget.New(db, look, log.With("module", "budget"))
	if err != nil {
		return err
	}
	site, err := peer.New(peer.Config{
		Name: config.NodeName, Key: key, Listen: o.peerListen, Store: db, Budget: policy, Changed: look, Log: log.With("module", "site"),
	})
	if err != nil {
		return err
	}
	disk := &precheck.Disk{ImageDir: runtime.ImageDir, MaxUsedPercent: o.maxUsedPercent, PolicyPercent: policy.DiskMaxUsedPercent}
	stager := stage.New(stage.NewAccess(runtime, o.hostsDir), disk, policy, site, log.With("module", "stage"))
	watcher := &monitor.Monitor{
		Runtime: runtime, Disk: disk, WhyNoStaging: stager.WhyNoStaging,
		Describers: []func(*messages.NodeInfo){policy.Describe, site.Describe}, Look: look, Changed: news,
	}
	tasks, err := runner.New(runner.Config{
		Store: db, Runtime: stager, Disk: disk, Load: precheck.Load{Proc: proc}, Hub: pulse, Policy: policy,
		Changed: news, Log: log.With("module", "runner"),
	})
	if err != nil {
		return err
	}
	sweeper := stager.Sweeper(tasks.Wanted, db, o.partialMaxAge)
	reclaimer := &stage.Reclaimer{Stager: stager, InUse: tasks.InUse, After: o.reclaimAfter}
	uplink := &link.Link{
		Client: client, Hubs: config.Hubs, Node: config.NodeName, Tasks: tasks, Info: watcher.Info, SaveCA: dir.SaveCA,
		Terms: []func(*messages.TaskSet){site.Set, policy.Set}, Changed: news, Pulse: pulse, Log: log.With("module", "link"),
	}

	snapshot := func() status.Snapshot {
		parts := status.Parts{Node: config.NodeName, Info: cmp.Or(watcher.Info(), &messages.NodeInfo{RuntimeError: "not asked yet"}), Link: uplink.State(), Records: tasks.Records()}
		parts.Policy, parts.Usage, parts.Hold = policy.State()
		return status.Of(parts)
	}

	modules := []module.Module{
		{Name: "status", Run: status.Server{Dir: dir, Take: snapshot}.Run},
		{Name: "runner", Run: tasks.Run},
		{Name: "budget", Run: policy.Run},
		{Name: "site", Run: site.Run},
		{Name: "monitor", Run: watcher.Run},
		{Name: "sweeper", Run: sweeper.Run},
		{Name: "reclaimer", Run: reclaimer.Run},
		{Name: "link", Run: uplink.Run},
	}
	if o.peerListen != "" {
		modules = append(modules, module.Module{Name: "peers", Run: peer.Server{Site: site, Shelf: stager}.Run})
	}
	if o.metricsListen != "" {
		modules = append(modules, module.Module{Name: "metrics", Run: status.Metrics{Listen: o.metricsListen, Take: snapshot}.Run})
	}
	module.Run(ctx, log, modules...)
	log.Info("stopped")
	return nil
}
