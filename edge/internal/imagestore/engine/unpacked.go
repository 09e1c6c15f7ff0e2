package engine

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLineBytes is above the longest line that tar-split writes, which has 1 MiB of a tar's padding.
const maxLineBytes = 4 << 20

// unpacked is a layer in an engine's directory.
type unpacked struct {
	dir string
	// listing is the file from which the engine makes the layer's tar again. It is synced, which the layer's files are not.
	// It has tar-split's format: gzipped lines of JSON, for the tar's headers and for its files in turn.
	listing string
}

// The types of a listing's lines.
const fileLine, headerLine = 1, 2

type line struct {
	Type int
	// A file has one of the two names, and a size. A header has its bytes as the payload.
	Name    string
	RawName []byte `json:"name_raw"`
	Size    int64
	Payload []byte
}

// path is below the layer's directory.
func (l line) path() string { return "." + filepath.Clean("/"+cmp.Or(l.Name, string(l.RawName))) }

// each reads the listing. Without headers it is several times as quick.
func (u unpacked) each(ctx context.Context, headers bool, do func(line) error) error {
	file, err := os.Open(u.listing)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }() // It was only read.
	text, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	lines := bufio.NewScanner(text)
	for lines.Buffer(nil, maxLineBytes); lines.Scan(); {
		var l line
		if !headers && bytes.HasPrefix(lines.Bytes(), []byte(`{"type":2,`)) {
			continue
		}
		if err := cmp.Or(context.Cause(ctx), json.Unmarshal(lines.Bytes(), &l)); err != nil {
			return err
		}
		if err := do(l); err != nil {
			return err
		}
	}
	return lines.Err()
}

// intact reports whether each file has the size that it had in the tar. With no listing, nothing shows that one has not.
// copied are the lower layers whose files the directory has too, unless a later one has removed them.
func (u unpacked) intact(ctx context.Context, copied ...unpacked) (bool, error) {
	// Under composefs, the directory has the files by their digests.
	if _, err := os.Stat(filepath.Join(u.dir, "..", "composefs-data")); err == nil {
		return true, nil
	}
	root, err := os.OpenRoot(u.dir)
	if err != nil {
		return false, err
	}
	defer func() { _ = root.Close() }() // It was only read.
	lost := map[string]bool{}
	// In a copy, a later entry may reach a file through a link to its directory. Such a file has that entry's base name and size.
	type look struct {
		base string
		size int64
	}
	lookalikes := map[look]string{}
	check := func(layer unpacked, damaged func(*os.Root, string, int64) bool) error {
		return layer.each(ctx, false, func(l line) error {
			// A later entry replaces one of the same name, and a whiteout is not unpacked as a file.
			name := l.path()
			delete(lost, lookalikes[look{filepath.Base(name), l.Size}])
			if delete(lost, name); l.Size > 0 && !strings.Contains(name, "/.wh.") && damaged(root, name, l.Size) {
				lost[name] = true
				if info, err := root.Lstat(name); err == nil && info.Size() > 0 && layer != u {
					lookalikes[look{info.Name(), info.Size()}] = name
				}
			}
			return nil
		})
	}
	for _, lower := range copied {
		err = cmp.Or(err, check(lower, cutShort))
	}
	if err = cmp.Or(err, check(u, differs)); errors.Is(err, fs.ErrPermission) || ctx.Err() != nil {
		return false, err
	}
	return errors.Is(err, fs.ErrNotExist) || (len(lost) == 0 && err == nil), nil
}

// cutShort is false for a file that is gone, or whose path has a link in it. A later layer may have done either.
func cutShort(root *os.Root, name string, size int64) bool {
	path := filepath.Join(root.Name(), name)
	if info, err := os.Lstat(path); err != nil || !info.Mode().IsRegular() || info.Size() >= size {
		return false
	}
	for dir := filepath.Dir(name); dir != "."; dir = filepath.Dir(dir) {
		if info, err := root.Lstat(dir); err != nil || !info.IsDir() {
			return false
		}
	}
	return true
}

// differs is false for a file that edgecore may not look at, or whose path has a link to another place.
func differs(root *os.Root, name string, size int64) bool {
	// Root takes a call for each part of a path.
	if info, err := os.Lstat(filepath.Join(root.Name(), name)); err == nil && info.Size() == size {
		return false
	}
	info, err := root.Lstat(name)
	if err == nil {
		return info.Size() != size
	}
	_, ofDisk := errors.AsType[syscall.Errno](err)
	return ofDisk && !errors.Is(err, fs.ErrPermission)
}

// usage is that of a layer's files.
type usage struct{ bytes, entries int64 }

func (u unpacked) measure(ctx context.Context) (total usage, _ error) {
	err := u.each(ctx, false, func(l line) error {
		if l.Type == fileLine {
			total.bytes, total.entries = total.bytes+l.Size, total.entries+1
		}
		return nil
	})
	return total, err
}

// writeTar makes the layer's tar again.
func (u unpacked) writeTar(ctx context.Context, to io.Writer) error {
	root, err := os.OpenRoot(u.dir)
	if err != nil {
		return err
	}
	defer func() { _ = root.Close() }() // It was only read.
	out := bufio.NewWriterSize(to, copyBufferBytes)
	err = u.each(ctx, true, func(l line) error {
		if l.Type == headerLine {
			_, err := out.Write(l.Payload)
			return err
		}
		if l.Size == 0 {
			return nil
		}
		// A later entry may have put a pipe or a device in the file's place.
		if info, err := root.Lstat(l.path()); err != nil || !info.Mode().IsRegular() {
			return cmp.Or(err, errors.New(l.path()+" is no file"))
		}
		file, err := root.Open(l.path())
		if err != nil {
			return err
		}
		_, err = io.Copy(out, io.LimitReader(file, l.Size))
		return errors.Join(err, file.Close())
	})
	return errors.Join(err, out.Flush())
}
