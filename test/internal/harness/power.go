package harness

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// loopDisk is an ext4 filesystem in a file. The file has only what was synced or
// written back, so a copy of it is what a power cut would leave.
type loopDisk struct {
	t         T
	file, dir string
}

func newLoopDisk(t T, dir string, size int64) *loopDisk {
	t.Helper()
	d := &loopDisk{t: t, file: filepath.Join(TempDir(t), "disk"), dir: dir}
	Must(t, os.MkdirAll(dir, 0o700))
	Command{Path: "mkfs.ext4", Args: []string{"-q", "-b", "4096", "-E", "lazy_itable_init=0", d.file, fmt.Sprint(size/KiB, "k")}}.Run(t)
	d.mount()
	t.Cleanup(d.unmount)
	return d
}

func (d *loopDisk) mount() {
	// No timed commit of the journal may fall within the copy.
	Command{Path: "mount", Args: []string{"-o", "loop,commit=600", d.file, d.dir}}.Run(d.t)
}

func (d *loopDisk) unmount() { Must(d.t, unix.Unmount(d.dir, unix.MNT_DETACH)) }

// dropUnsynced needs the disk's users to have ended.
func (d *loopDisk) dropUnsynced() {
	survivor := filepath.Join(TempDir(d.t), "disk")
	Command{Path: "cp", Args: []string{"--sparse=always", d.file, survivor}}.Run(d.t)
	d.unmount()
	Must(d.t, os.Rename(survivor, d.file))
	d.mount()
}

// CutPower kills both daemons, drops all that they have not synced, starts
// them again and waits for the link. The runtime needs the option Ext4.
func (n *Node) CutPower() {
	n.t.Helper()
	n.Freeze() // It must not see its runtime go.
	n.Runtime.Kill()
	n.Kill()
	n.Runtime.disk.dropUnsynced()
	n.Runtime.Start()
	n.startAgain()
}
