package harness

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

func mountDisk(t T, dir string, size int64) {
	Must(t, os.MkdirAll(dir, 0o700))
	Must(t, unix.Mount("tmpfs", dir, "tmpfs", 0, fmt.Sprintf("size=%d", size)))
	t.Cleanup(func() { Must(t, unix.Unmount(dir, unix.MNT_DETACH)) })
}
