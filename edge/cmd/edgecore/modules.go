package main

import (
	"cmp"
	"context"
	"crypto"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	"github.com/prometheus/procfs"

	"drayage.dev/drayage/edge/internal/budget"
	"drayage.dev/drayage/edge/internal/bundles"
	"drayage.dev/drayage/edge/internal/depot"
	"drayage.dev/drayage/edge/internal/doctor"
	"drayage.dev/drayage/edge/internal/imagegc"
	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/importer"
	"drayage.dev/drayage/edge/internal/link"
	"drayage.dev/drayage/edge/internal/nodedir"
	"drayage.dev/drayage/edge/internal/noderuntime"
	"drayage.dev/drayage/edge/internal/peer"
	"drayage.dev/drayage/edge/internal/precheck"
	"drayage.dev/drayage/edge/internal/pull"
	"drayage.dev/drayage/edge/internal/reporter"
	"drayage.dev/drayage/edge/internal/runner"
	"drayage.dev/drayage/edge/internal/slots"
	"drayage.dev/drayage/edge/internal/status"
	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/edge/internal/trust"
	"drayage.dev/drayage/edge/internal/upgrade"
	"drayage.dev/drayage/internal/daemon"
	"drayage.dev/drayage/internal/registry"
	"drayage.dev/drayage/internal/signature"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/internal/version"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

// device is what edgecore has opened.
type device struct {
	options  options
	dir      nodedir.Dir
	config   nodedir.Config
	key      crypto.Signer
	db       *store.Store
	runtime  *noderuntime.Runtime
	log      *slog.Logger
	recent   *doctor.RecentLog
	handOver func()
}

// modules wires the daemon's parts.
func (d device) modules() ([]daemon.Module, error) {
	o, runtime := d.options, d.runtime
	logOf := func(name string) *slog.Logger { return d.log.With("module", name) }
	client, err := link.NewClient(d.key, d.config.CAHash)
	if err != nil {
		return nil, err
	}
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return nil, err
	}

	// news wakes the link, look the monitor, and unheld the tasks that a policy holds back.
	news, look, unheld, liveness := wake.New(), wake.New(), &wake.Broadcast{}, &link.HubLiveness{}
	policy, err := budget.New(d.db, func() { look.Notify(); unheld.Notify() }, logOf("budget"))
	if err != nil {
		return nil, err
	}
	current := settings{o, policy.Policy}
	current.applyLogLevel(nil)
	plugged := bundles.NewSet(platforms.DefaultSpec(), logOf("bundles"))
	site, err := peer.New(peer.Config{
		Node: d.config.NodeName, Key: d.key, Listen: o.peerListen, Port: func() uint32 { return policy.Policy().GetPeerPort() },
		Store: d.db, Rate: policy,
		Changed: look, Claimed: unheld.Notify, Bundled: plugged.PeerHasGained, Log: logOf("site"),
	})
	if err != nil {
		return nil, err
	}

	var tasks *runner.Runner
	uplink := &link.Link{
		Client: client, Hubs: d.config.Hubs, Node: d.config.NodeName, SaveCA: d.dir.SaveCA,
		SiteVersion: site.Version, Settings: []func(*messages.TaskSet){policy.Set, site.Set, current.applyLogLevel},
		Changed: news, Liveness: liveness, Log: logOf("link"),
	}
	depots := &depot.Client{
		Transport: client.Transfers(policy), Hubs: d.config.Hubs, Node: d.config.NodeName, Platform: platforms.DefaultSpec(),
		Link: uplink.State,
	}
	images := &imagegc.Images{Open: runtime.Store}
	disk := &precheck.Disk{ImageDir: images.Open.Dir, MaxUsedPercent: o.maxUsedPercent, PolicyPercent: policy.DiskMaxUsedPercent}
	transfers := &imagegc.Transfers{
		Records: d.db.Transfers, Wanted: func() []string { return runner.Wanted(tasks.Records()) }, Shared: site.Shares,
		Held: func(image string, root digest.Digest) bool {
			return runner.Holds(tasks.Records(), image, root.String())
		}, Log: logOf("imagegc"),
	}
	keyring := trust.Keyring{Pinned: d.config.TrustKeys, Policy: policy.SignatureRules, Stored: d.db.Signatures}
	ledger := &trust.Ledger{
		Keyring: keyring, Tags: d.db.Tags, Open: runtime.Store, Clock: policy.Clock, Look: wake.New(),
		Wanted: func() []string {
			return append(runner.Digests(tasks.Records()), slices.Collect(maps.Keys(d.db.Transfers.All()))...)
		},
	}
	pulls := pull.Config{
		Open: runtime.Detect, Platform: platforms.DefaultSpec(),
		Providers: []source.Provider{plugged, site, registry.NewClient(registry.Options{Meter: policy}), depots},
		Depot:     uplink, Link: policy, Disk: disk, Transfers: transfers, Keyring: keyring, ScratchDir: string(d.dir), Log: logOf("pull"),
	}
	puller, upgrader := pull.New(pulls), d.upgrader(pulls, *disk, liveness)
	relist := wake.New()
	remover := &imagegc.Remover{
		Images: images, Transfers: transfers, Needs: func() imagegc.Needs { return tasks.Needs() },
		Unused: d.db.Unused, ReclaimAfter: current.reclaimAfter, Look: wake.New(), Removed: relist, Log: logOf("imagegc"),
	}
	sweeper := &imagegc.Sweeper{Open: runtime.Store, Transfers: transfers, Ages: d.db.Unwanted, MaxAge: current.partialMaxAge, CheckDisk: disk.Check, Room: disk.RoomAt, Look: wake.New()}
	accounts := &reporter.Reporter{List: remover.List, Usage: policy, Store: d.db, Look: relist, Changed: news, Log: logOf("reporter")}
	tasks, err = runner.New(runner.Config{
		Pruner: remover, Settled: func() { sweeper.Look.Notify(); remover.Look.Notify(); relist.Notify(); ledger.Look.Notify() },
		Store: d.db, Images: images, Puller: puller, Upgrader: upgrader, PingRuntime: runtime.Ping, Disk: disk, Load: precheck.Load{Proc: proc},
		Hub: liveness, Policy: policy, Keyring: keyring, Local: plugged, Changed: news, Unheld: unheld, Log: logOf("runner"),
	})
	if err != nil {
		return nil, err
	}

	describeJoin := func(info *messages.NodeInfo) { info.JoinFlags = d.config.JoinFlags(d.dir) }
	watcher := &reporter.Monitor{Open: runtime.Detect, Disk: disk, Describers: []func(*messages.NodeInfo){policy.Describe, site.Describe, describeJoin}, Look: look, Changed: news}
	uplink.Tasks, uplink.Info, uplink.Inventory = tasks, watcher.Info, accounts
	uplink.Diagnose = doctor.Remote{Dir: d.dir, Runtime: runtime, Log: d.recent, Redact: tasks.Redact}.Answer
	snapshot := func(ctx context.Context) status.Snapshot {
		parts := status.Parts{Node: d.config.NodeName, Info: cmp.Or(watcher.Info(), &messages.NodeInfo{RuntimeError: "not asked yet"}), Link: uplink.State(), Records: tasks.Records()}
		parts.Policy, parts.Usage, parts.Hold = policy.State()
		parts.Bundles = plugged.States(runner.Awaited(parts.Records), func() []imagestore.Listed { return images.ListOrNone(ctx) })
		parts.TrustKeys, parts.SearchCutShort = d.config.TrustKeys, plugged.CutShort()
		return status.Of(parts)
	}
	imports := importer.Importer{Bundles: plugged, Puller: puller, Images: images, Disk: disk, Ledger: ledger, Hold: tasks.Hold, Done: relist}
	blobs := peer.BlobStore{Stores: []imagestore.Open{runtime.Store, upgrader.Slots.Open}, Bundles: plugged, Transfers: d.db.Transfers, Keyring: keyring}

	modules := []daemon.Module{
		{Name: "memory", Run: limitMemory},
		{Name: "status", Run: status.Server{Dir: d.dir, Take: snapshot}.Run, Restart: true},
		{Name: "import", Run: func(ctx context.Context) error { return imports.Serve(ctx, d.dir) }, Restart: true},
		{Name: "runner", Run: tasks.Run},
		{Name: "budget", Run: policy.Run},
		{Name: "site", Run: site.Run},
		{Name: "monitor", Run: func(ctx context.Context) error {
			site.AwaitListening(ctx)
			return watcher.Run(ctx)
		}},
		{Name: "sweeper", Run: sweeper.Run, Restart: true},
		{Name: "trust", Run: ledger.Run},
		{Name: "remover", Run: remover.Run},
		{Name: "reporter", Run: accounts.Run},
		{Name: "link", Run: uplink.Run},
		{Name: "peers", Run: peer.Server{Site: site, Blobs: blobs}.Run, Restart: true},
		{Name: "peer-wake", Run: func(ctx context.Context) error { return site.WakePeers(ctx, plugged.Gained) }},
		{Name: "steady", Run: upgrader.Slots.Dir.KeepSteady},
		{Name: "trial", Run: func(ctx context.Context) error {
			reachesRuntime := func(ctx context.Context) bool {
				return watcher.Info().GetRuntimeName() != "" && runtime.Ping(ctx) == nil
			}
			return slots.Prove(ctx, reachesRuntime, func(context.Context) bool { return tasks.Needs().Known })
		}},
	}
	if dir := cmp.Or(o.bundleDir, d.config.BundleDir); dir != "" {
		modules = append(modules, daemon.Module{Name: "bundles", Run: func(ctx context.Context) error { return plugged.Watch(ctx, dir) }, Restart: true})
	}
	if len(keyring.Pinned) > 0 {
		modules = append(modules, daemon.Module{Name: "signed-bundles", Run: importer.Signed{Importer: imports, Log: logOf("bundles")}.Run})
	}
	if o.metricsListen != "" {
		modules = append(modules, daemon.Module{Name: "metrics", Run: status.Metrics{Listen: o.metricsListen, Take: snapshot}.Run, Restart: true})
	}
	return modules, nil
}

// upgrader has a pull of its own, into the slots.
func (d device) upgrader(pulls pull.Config, disk precheck.Disk, liveness *link.HubLiveness) *upgrade.Upgrader {
	u := &upgrade.Upgrader{Slots: slots.NewStore(slots.Dir{Node: d.dir}, version.Own(), d.runtime.Detect), Started: time.Now(), HandOver: d.handOver}
	u.HeardHub = func() time.Time {
		_, heard := liveness.Contact()
		return heard
	}
	if keys := d.config.UpgradeKeys; len(keys) > 0 {
		pulls.Open, pulls.Keyring.Further = u.Slots.Open, signature.Rules{{Name: "the device's --upgrade-key", Keys: keys}}
		disk.ImageDir, pulls.Disk = pulls.Open.Dir, &disk
		u.Puller = pull.New(pulls)
	}
	return u
}
