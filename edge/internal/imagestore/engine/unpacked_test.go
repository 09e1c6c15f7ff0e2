package engine

import (
	"bytes"
	"compress/gzip"
	"errors"
	"os"
	"path/filepath"
	"testing"
)

// layerWith has the file data/a with five bytes, and a link to the device's own root.
func layerWith(t *testing.T, listing string) unpacked {
	var packed bytes.Buffer
	text := gzip.NewWriter(&packed)
	_, err := text.Write([]byte(listing))
	layer := unpacked{filepath.Join(t.TempDir(), "diff"), filepath.Join(t.TempDir(), "listing")}
	if err := errors.Join(
		err, text.Close(), os.WriteFile(layer.listing, packed.Bytes(), 0o600), os.MkdirAll(filepath.Join(layer.dir, "data"), 0o700),
		os.WriteFile(filepath.Join(layer.dir, "data", "a"), []byte("12345"), 0o600), os.Symlink("/", filepath.Join(layer.dir, "out")),
	); err != nil {
		t.Fatal(err)
	}
	return layer
}

func TestALayerIsIntactIfEachFileHasItsListedSize(t *testing.T) {
	for listing, want := range map[string]bool{
		`{"type":2,"payload":"aGVhZA=="}` + "\n" + `{"type":1,"name":"./data/a","size":5}`:           true,
		`{"type":1,"name_raw":"L2RhdGEvYQ==","size":5}`:                                              true,
		`{"type":1,"name":"data/a","size":9}` + "\n" + `{"type":1,"name":"../data/a","size":5}`:      true,
		`{"type":1,"name":"data/.wh.b"}` + "\n" + `{"type":1,"name":".wh..wh.plnk/1.2","size":1000}`: true,
		`{"type":1,"name":"out/data/a","size":5}`:                                                    true,
		`{"type":1,"name":"data/a","size":6}`:                                                        false,
		`{"type":1,"name":"data/b","size":1}`:                                                        false,
		`{"type":1,"name":"data/a","si`:                                                              false,
	} {
		if have, err := layerWith(t, listing).intact(t.Context()); have != want || err != nil {
			t.Errorf("%s: intact is %t: %v", listing, have, err)
		}
	}
}

func TestACopyOfALowerLayersFileMayBeGoneButNotCutShort(t *testing.T) {
	for listings, want := range map[[2]string]bool{
		{`{"type":1,"name":"data/a","size":5}`, ``}:                                    true,
		{`{"type":1,"name":"data/removed","size":5}`, ``}:                              true,
		{`{"type":1,"name":"data","size":1000000}`, ``}:                                true,
		{`{"type":1,"name":"link/a","size":9}`, ``}:                                    true,
		{`{"type":1,"name":"data/a","size":9}`, `{"type":1,"name":"data/a","size":5}`}: true,
		{`{"type":1,"name":"data/a","size":9}`, `{"type":1,"name":"link/a","size":5}`}: true,
		{`{"type":1,"name":"data/a","size":9}`, ``}:                                    false,
	} {
		top := layerWith(t, listings[1])
		if err := os.Symlink("data", filepath.Join(top.dir, "link")); err != nil {
			t.Fatal(err)
		}
		if have, err := top.intact(t.Context(), layerWith(t, listings[0])); have != want || err != nil {
			t.Errorf("%s: intact is %t: %v", listings, have, err)
		}
	}
}
