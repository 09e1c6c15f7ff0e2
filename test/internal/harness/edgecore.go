package harness

import (
	"archive/tar"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
)

const (
	edgecoreRepository = "drayage/edgecore:"
	// afterAnyCommit makes these versions later than a checkout's, which may have no number.
	afterAnyCommit int64 = 4_000_000_000
)

// PushEdgecore builds the edgecore of a checkout as some version, packs it as make dist does, and pushes the image.
func (r *Registry) PushEdgecore(checkout, version string) Image {
	r.t.Helper()
	dir := TempDir(r.t)
	program, archive := filepath.Join(dir, "edgecore"), filepath.Join(dir, "image.tar")
	committed := fmt.Sprint(afterAnyCommit)
	linked := fmt.Sprintf("-s -w -X %s.Version=%s -X %[1]s.Committed=%[3]s", "drayage.dev/drayage/internal/version", version, committed)
	for _, args := range [][]string{
		{"go", "-C", checkout, "build", "-tags", "grpcnotrace", "-ldflags", linked, "-o", program, "./edge/cmd/edgecore"},
		{"go", "-C", Repo(), "run", "./build/image", "-tag", version, "-committed", committed, "-o", archive, program},
		{"tar", "-xf", archive, "-C", dir},
	} {
		// A compiler may take longer than Patience.
		if output, err := exec.CommandContext(r.t.Context(), args[0], args[1:]...).CombinedOutput(); err != nil {
			r.t.Fatalf("%v: %v\n%s", args, err, output)
		}
	}
	top, err := layout.ImageIndexFromPath(dir)
	Must(r.t, err)
	index, err := top.ImageIndex(firstIn(r.t, top))
	Must(r.t, err)
	own, err := index.Image(firstIn(r.t, index))
	Must(r.t, err)
	return r.PushIndex(edgecoreRepository+version, index, own)
}

func firstIn(t T, index v1.ImageIndex) v1.Hash {
	manifest, err := index.IndexManifest()
	Must(t, err)
	return manifest.Manifests[0].Digest
}

// PushFakeEdgecore pushes a version whose program is a shell script.
func (r *Registry) PushFakeEdgecore(version, script string, args ...any) Image {
	r.t.Helper()
	program := File{Header: tar.Header{Name: "usr/bin/edgecore", Mode: 0o755}, Content: "#!/bin/sh\n" + fmt.Sprintf(script, args...) + "\n"}
	image, err := mutate.Config(Build(r.t, FileLayer(r.t, types.OCILayer, program)), v1.Config{
		Entrypoint: []string{"/usr/bin/edgecore"}, Labels: map[string]string{ocispec.AnnotationVersion: version, ocispec.AnnotationCreated: time.Unix(afterAnyCommit, 0).UTC().Format(time.RFC3339)},
	})
	Must(r.t, err)
	return r.PushImage(edgecoreRepository+version, mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON))
}
