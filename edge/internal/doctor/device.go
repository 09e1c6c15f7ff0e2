package doctor

import (
	"cmp"
	"context"
	"time"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/edge/internal/precheck"
	"drayage.dev/drayage/edge/internal/status"
	"drayage.dev/drayage/internal/text"
)

const (
	// A clock that is off by this much moves a window, and one that is off by a day can fail a certificate.
	noticeableSkew, harmfulSkew = time.Minute, 24 * time.Hour
	// earliestYear is before any release.
	earliestYear = 2025
)

func (v *visit) checkNode(ctx context.Context, err error) []finding {
	if err == nil {
		v.state, err = status.Read(ctx, v.dir)
	}
	switch {
	case err != nil:
		return []finding{found("node", bad, "%v", err)}
	case !v.state.Running:
		return []finding{found("node", bad, "%s has joined, and edgecore is not running; run systemctl start drayage-edgecore, and see journalctl -u drayage-edgecore", v.state.Node)}
	case v.state.Policy.Hold != "":
		return []finding{found("node", warning, "%s is running, and %s", v.state.Node, v.state.Policy.Hold)}
	}
	return []finding{found("node", good, "%s is running edgecore %s", v.state.Node, v.state.Version)}
}

func (v *visit) checkRuntime(ctx context.Context) []finding {
	name, version, err := v.runtime.Version(ctx)
	var noStaging string
	if err == nil {
		noStaging, err = v.runtime.WhyNoStaging(ctx)
	}
	if err != nil {
		return []finding{found("runtime", bad, "%s", fault.Of(err).Message)}
	}
	runtime := found("runtime", good, "%s %s answers, and transfers resume", name, version)
	if noStaging != "" {
		runtime = found("runtime", warning, "%s %s answers, but %s", name, version, noStaging)
	}

	disk := precheck.Disk{ImageDir: v.runtime.ImageDir, MaxUsedPercent: precheck.DefaultMaxUsedPercent, PolicyPercent: func() int32 { return v.state.Policy.DiskMaxUsedPercent }}
	if v.state.Running && v.state.RuntimeError == "" {
		disk.MaxUsedPercent = v.state.DiskMaxUsedPercent
	}
	usage, err := disk.Usage(ctx)
	if err = cmp.Or(err, disk.Check(ctx)); err != nil {
		return []finding{runtime, found("disk", bad, "%s", fault.Of(err).Message)}
	}
	return []finding{runtime, found("disk", good, "%d%% used with %s free, and the ceiling is %d%%", usage.Percent(), text.Bytes(usage.Available), disk.Ceiling())}
}

func (v *visit) checkClock(context.Context) []finding {
	return []finding{judgeClock(time.Now(), v.skew)}
}

func judgeClock(now time.Time, skew *time.Duration) finding {
	const advice = "set it, as with timedatectl set-ntp true"
	switch stamp := now.UTC().Format(time.RFC3339); {
	case skew == nil && now.Year() < earliestYear:
		return found("clock", bad, "it says %s, so registries' certificates will fail; %s", stamp, advice)
	case skew == nil:
		return found("clock", warning, "it says %s, and no hub has answered to compare it with; check that this is right", stamp)
	case skew.Abs() > harmfulSkew:
		return found("clock", bad, "it is %s off the hub's, so registries' certificates may fail; %s", skew.Abs().Round(time.Minute), advice)
	case skew.Abs() > noticeableSkew:
		return found("clock", warning, "it is %s off the hub's, which moves windows after a restart with no hub; %s", skew.Abs().Round(time.Second), advice)
	}
	return found("clock", good, "it agrees with the hub's")
}
