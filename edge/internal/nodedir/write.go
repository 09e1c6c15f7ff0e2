package nodedir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

const partialSuffix = ".partial"

// WriteFile replaces a file so that a power cut leaves the old one or the new.
func WriteFile(path string, data []byte, mode fs.FileMode) error {
	f, err := os.OpenFile(path+partialSuffix, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, mode)
	if err != nil {
		return err
	}
	_, err = f.Write(data)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), path); err != nil {
		return err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
