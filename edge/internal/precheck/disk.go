// Package precheck keeps a pull from harming the node.
package precheck

import (
	"cmp"
	"context"

	"golang.org/x/sys/unix"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/internal/reason"
	"drayage.dev/drayage/internal/text"
)

// DefaultMaxUsedPercent stays under the 85% at which the kubelet evicts Pods
// and collects unused images, which pre-pulled ones are.
const DefaultMaxUsedPercent = 80

// Usage is the state of a filesystem. Blocks that are reserved for root count
// as neither used nor available, as in df.
type Usage struct {
	Used, Available int64
}

// Percent is the share in use, rounded up.
func (u Usage) Percent() int32 {
	total := max(u.Used+u.Available, 1)
	return int32((100*u.Used + total - 1) / total)
}

// Disk watches the filesystem that holds the runtime's images.
type Disk struct {
	// ImageDir finds that filesystem.
	ImageDir       func(context.Context) (string, error)
	MaxUsedPercent int32
	// PolicyPercent, if set, gives a further ceiling, or 0.
	PolicyPercent func() int32
}

// Ceiling is the lower of the node's own and its policy's.
func (d *Disk) Ceiling() int32 {
	if d.PolicyPercent == nil {
		return d.MaxUsedPercent
	}
	return min(d.MaxUsedPercent, cmp.Or(d.PolicyPercent(), d.MaxUsedPercent))
}

// Usage measures the filesystem.
func (d *Disk) Usage(ctx context.Context) (Usage, error) {
	dir, err := d.ImageDir(ctx)
	if err != nil {
		return Usage{}, err
	}
	var fs unix.Statfs_t
	if err := unix.Statfs(dir, &fs); err != nil {
		return Usage{}, fault.New(reason.RuntimeUnavailable,
			"cannot measure %s, where the runtime keeps images (%v); edgecore must see it at that path", dir, err)
	}
	block := int64(fs.Frsize) //nolint:unconvert // It is 32 bits wide on some platforms.
	return Usage{Used: int64(fs.Blocks-fs.Bfree) * block, Available: int64(fs.Bavail) * block}, nil
}

// Check fails when the filesystem is above the ceiling.
func (d *Disk) Check(ctx context.Context) error {
	usage, err := d.Usage(ctx)
	if err != nil || usage.Percent() <= d.Ceiling() {
		return err
	}
	return fault.New(reason.InsufficientDisk,
		"the disk that holds the runtime's images is %d%% used, with %s free, and the ceiling is %d%%; free some space, or raise edgecore's --disk-max-used-percent or the NodePolicy's ceiling",
		usage.Percent(), text.Bytes(usage.Available), d.Ceiling())
}

// Fit fails unless the filesystem stays under the ceiling with an image's
// needs, and those of the other pulls under way, added.
func (d *Disk) Fit(ctx context.Context, need Need) error {
	usage, err := d.Usage(ctx)
	if err != nil {
		return err
	}
	return fit(usage, need, d.Ceiling())
}

// Need is the space, in bytes, that a pull has yet to take.
type Need struct {
	Download, Unpacked int64
	// Others is the same for all other pulls under way.
	Others int64
}

func fit(usage Usage, need Need, ceiling int32) error {
	own := need.Download + need.Unpacked
	room := (usage.Used+usage.Available)*int64(ceiling)/100 - usage.Used
	if own == 0 || own+need.Others <= room {
		return nil
	}
	others := ""
	if need.Others > 0 {
		others = ", and other pulls need " + text.Bytes(need.Others)
	}
	return fault.New(reason.InsufficientDisk,
		"the image needs %s (%s to download and about %s unpacked)%s; the disk has %s free, of which %s can be used since the ceiling is %d%%; "+
			"free some space, or raise edgecore's --disk-max-used-percent or the NodePolicy's ceiling",
		text.Bytes(own), text.Bytes(need.Download), text.Bytes(need.Unpacked), others, text.Bytes(usage.Available), text.Bytes(max(room, 0)), ceiling)
}
