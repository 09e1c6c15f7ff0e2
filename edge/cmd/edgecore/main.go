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
	"github.com/spf13/cobra"

	"drayage.dev/drayage/edge/internal/doctor"
	"drayage.dev/drayage/edge/internal/importer"
	"drayage.dev/drayage/edge/internal/nodedir"
	"drayage.dev/drayage/edge/internal/noderuntime"
	"drayage.dev/drayage/edge/internal/peer"
	"drayage.dev/drayage/edge/internal/precheck"
	"drayage.dev/drayage/edge/internal/slots"
	"drayage.dev/drayage/edge/internal/status"
	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/edge/join"
	"drayage.dev/drayage/internal/command"
	"drayage.dev/drayage/internal/daemon"
)

type options struct {
	root                                        string
	pullWith, containerdConfig                  string
	maxUsedPercent                              int32
	hostsDir, peerListen, metricsListen         string
	bundleDir                                   string
	partialMaxAge, reclaimAfter, upgradeTimeout time.Duration
	// given reports whether a flag was set.
	given   func(flag string) bool
	logging daemon.LogOptions
}

func main() {
	// containerd's library would log whole URLs, signatures and all. Its errors come back to us anyway.
	containerdlog.L.Logger.SetOutput(io.Discard)
	var o options
	root := &cobra.Command{
		Use:   "edgecore",
		Short: "Put the images that a hub asks for into this node's runtime",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			o.given = cmd.Flags().Changed
			return launch(cmd.Context(), o)
		},
	}
	root.Flags().StringVar(&o.root, "root", string(nodedir.Default), "directory of the node's state")
	root.Flags().Int32Var(&o.maxUsedPercent, "disk-max-used-percent", precheck.DefaultMaxUsedPercent, "pull nothing that takes the runtime's disk above this")
	root.Flags().StringVar(&o.hostsDir, "registry-hosts-dir", "", "directories of hosts.toml files, with colons between them (default: the runtime's)")
	root.Flags().StringVar(&o.containerdConfig, "containerd-config", "", "absolute path of containerd's config.toml (default: the one that containerd runs with)")
	root.Flags().StringVar(&o.pullWith, "pull-with", "auto", "auto to unpack images in edgecore where it can, or cri to leave that to the runtime's own pull")
	root.Flags().DurationVar(&o.partialMaxAge, "partial-max-age", 24*time.Hour, "running time for which a half-fetched image that no job wants is kept")
	root.Flags().DurationVar(&o.reclaimAfter, "reclaim-after", 6*time.Hour, "how long an image that may be reclaimed must go unused first")
	root.Flags().StringVar(&o.peerListen, "peer-listen", "", "HOST:PORT on which to share blobs with the other nodes of the site, or off (default: the private addresses, if the node has a site)")
	root.Flags().StringVar(&o.bundleDir, "bundle-dir", "", "directory below which bundles appear, such as /media (default: the one that join was given)")
	root.Flags().DurationVar(&o.upgradeTimeout, "upgrade-timeout", 10*time.Minute, "how long a new version has to reach the runtime and the hub before the node goes back")
	root.Flags().StringVar(&o.metricsListen, "metrics-listen", "", "HOST:PORT of /metrics (default: none)")
	o.logging.AddFlags(root.Flags())
	root.AddCommand(join.Command(os.Executable), join.ResetCommand(), status.Command(), doctor.Command(), importer.Command())
	os.Exit(command.Main(root))
}

func (o options) check() error {
	if o.maxUsedPercent < 0 || o.maxUsedPercent > 100 {
		return fmt.Errorf("--disk-max-used-percent is %d; give a number from 0 to 100", o.maxUsedPercent)
	}
	if o.pullWith != "auto" && o.pullWith != "cri" {
		return fmt.Errorf("--pull-with is %q; give auto or cri", o.pullWith)
	}
	if o.partialMaxAge <= 0 || o.reclaimAfter <= 0 || o.upgradeTimeout <= 0 {
		return errors.New("--partial-max-age, --reclaim-after and --upgrade-timeout must be above 0, such as 24h")
	}
	for flag, address := range map[string]string{"--peer-listen": o.peerListen, "--metrics-listen": o.metricsListen} {
		if _, _, err := net.SplitHostPort(address); err != nil && address != "" && (flag != "--peer-listen" || address != peer.Off) {
			return fmt.Errorf("%s: %w; give HOST:PORT, or :PORT for every address", flag, err)
		}
	}
	return nil
}

var errHandOver = errors.New("a new version is to be tried")

// launch runs the node's current version, which may be another program than this.
func launch(ctx context.Context, o options) error {
	recent := &doctor.RecentLog{}
	log, err := o.logging.Logger(io.MultiWriter(recent, os.Stderr))
	if err = cmp.Or(o.check(), err); err == nil {
		err = slots.Launch(ctx, slots.Dir{Node: nodedir.Dir(o.root)}, o.upgradeTimeout, log.With("module", "launcher"))
	}
	switch {
	case ctx.Err() != nil:
		return nil
	case err != nil:
		return err
	}
	running, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err = run(running, device{options: o, recent: recent, handOver: func() { stop(errHandOver) }, log: log})
	if running.Err() != nil {
		slots.Dir{Node: nodedir.Dir(o.root)}.Steady()
	}
	if ctx.Err() == nil && errors.Is(context.Cause(running), errHandOver) {
		return slots.Relaunch()
	}
	return err
}

func run(ctx context.Context, d device) (err error) {
	o, log := d.options, d.log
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
	db, err := store.Open(ctx, dir.Database(), log)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, db.Close()) }()
	given := noderuntime.OptionsOf(dir, config)
	given.HostsDirs, given.ConfigFile, given.PullWithCRI = o.hostsDir, o.containerdConfig, o.pullWith == "cri"
	given.AwaitPodman = true
	runtime, err := noderuntime.Dial(given, log.With("module", "runtime"))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, runtime.Close()) }()

	d.dir, d.config, d.key, d.db, d.runtime = dir, config, key, db, runtime
	modules, err := d.modules()
	if err != nil {
		return err
	}
	return daemon.Run(ctx, log, modules...)
}
