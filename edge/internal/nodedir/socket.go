package nodedir

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
)

// ShortSocket gives a path to the socket that holds until dir is closed, since a socket's own path may be only 107 bytes long.
func (d Dir) ShortSocket() (path string, dir io.Closer, _ error) {
	opened, err := os.Open(string(d))
	if err != nil {
		return "", nil, err
	}
	return fmt.Sprintf("/proc/self/fd/%d/%s", opened.Fd(), filepath.Base(d.Socket())), opened, nil
}

// Dial connects to the edgecore that runs here.
func (d Dir) Dial(ctx context.Context) (net.Conn, error) {
	path, dir, err := d.ShortSocket()
	if err != nil {
		return nil, err
	}
	defer func() { _ = dir.Close() }() // It was only read.
	return new(net.Dialer).DialContext(ctx, "unix", path)
}
