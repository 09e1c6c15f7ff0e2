// Package release tests what make dist writes, and each way to install it.
// make test-release builds the release and sets the parts up.
package release

import (
	"debug/elf"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"drayage.dev/drayage/test/internal/harness"
)

func run(t *testing.T, path string, args ...string) string {
	t.Helper()
	return harness.Command{Path: path, Args: args}.Run(t)
}

func one(t *testing.T, pattern string) string {
	t.Helper()
	found, err := filepath.Glob(pattern)
	if err != nil || len(found) != 1 {
		t.Fatalf("want one %s, have %v (%v); run make test-release", pattern, found, err)
	}
	return found[0]
}

func artifact(t *testing.T, pattern string) string {
	t.Helper()
	return one(t, harness.Repo("bin", "dist", pattern))
}

// useArchive unpacks the archive outside the checkout, and has the harness run its programs.
func useArchive(t *testing.T) string {
	dir := harness.TempDir(t)
	run(t, "tar", "-xzf", artifact(t, "drayage_*_linux_"+runtime.GOARCH+".tar.gz"), "-C", dir, "--strip-components=1")
	t.Setenv("DRAYAGE_BIN", dir)
	return dir
}

func contains(t *testing.T, have string, want ...string) {
	t.Helper()
	for _, part := range want {
		if !strings.Contains(have, part) {
			t.Fatalf("want %q in:\n%s", part, have)
		}
	}
}

func refused(t *testing.T, c harness.Command, want ...string) {
	t.Helper()
	out := c.Try(t)
	if out.ExitCode == 0 {
		t.Fatalf("%v succeeded:\n%s", c.Args, out.Stdout)
	}
	contains(t, out.Stderr, want...)
}

func requireStatic(t *testing.T, path string) {
	t.Helper()
	program, err := elf.Open(path)
	harness.Must(t, err)
	if program.Section(".interp") != nil {
		t.Errorf("%s is linked dynamically", path)
	}
	harness.Must(t, program.Close())
}

// mainJob joins a node and delivers an image to it.
func mainJob(t *testing.T, cloud *harness.Cloudcore) {
	t.Helper()
	registry := harness.NewRegistry(t)
	node := cloud.NewNode(t, harness.NodeOptions{Name: "shop-1", Registry: registry.Address})
	deliver(t, cloud.Cluster, registry, node.Runtime, "till")
}

func deliver(t *testing.T, c *harness.Cluster, registry *harness.Registry, to *harness.Runtime, name string) {
	t.Helper()
	image := registry.Push(name+":1", 64*harness.KiB)
	c.Apply("apiVersion: operations.kubeedge.io/v1alpha1\nkind: ImagePrePullJob\nmetadata: {name: %s}\n"+
		"spec: {imagePrePullTemplate: {images: [%q], nodeNames: [shop-1]}}", name, image.Ref).Run(t)
	c.Kubectl("wait", "--for=jsonpath={.status.state}=successful", "--timeout=100s", "imageprepulljob", name).Run(t)
	if !to.Has(image) {
		t.Fatalf("the runtime holds %v, want %s", to.Images(), image.Ref)
	}
}
