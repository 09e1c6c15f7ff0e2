package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"drayage.dev/drayage/test/internal/harness"
)

func TestChecksumsCoverTheRelease(t *testing.T) {
	checked := run(t, "env", "-C", harness.Repo("bin", "dist"), "LC_ALL=C", "sha256sum", "--check", "checksums.txt")
	files, err := os.ReadDir(harness.Repo("bin", "dist"))
	harness.Must(t, err)
	for _, file := range files {
		if file.Name() != "checksums.txt" {
			contains(t, checked, file.Name()+": OK")
		}
	}
}

func TestArchiveRunsTheMainJob(t *testing.T) {
	dir := useArchive(t)
	for _, name := range []string{"cloudcore", "edgecore", "dray"} {
		requireStatic(t, filepath.Join(dir, name))
	}
	c := harness.NewCluster(t)
	mainJob(t, c.NewCloudcore(t))
	requirePlugin(t, c, dir)
}

func requirePlugin(t *testing.T, c *harness.Cluster, dir string) {
	plugin := c.Kubectl("dray", "nodes")
	plugin.Env = append(plugin.Env, "PATH="+dir)
	contains(t, plugin.Run(t), "shop-1", "Connected")
}

func TestDebHoldsWhatADeviceNeeds(t *testing.T) {
	archive, root, deb := useArchive(t), harness.TempDir(t), artifact(t, "drayage_*_"+runtime.GOARCH+".deb")
	run(t, "dpkg-deb", "--extract", deb, root)
	run(t, "dpkg", "--validate-version", strings.TrimSpace(run(t, "dpkg-deb", "--field", deb, "Version")))
	for link, name := range map[string]string{"edgecore": "edgecore", "dray": "dray", "kubectl-dray": "dray"} {
		run(t, "cmp", filepath.Join(root, "usr/bin", link), filepath.Join(archive, name))
	}
	contains(t, run(t, filepath.Join(root, "usr/lib/drayage/edgecore"), "--version"), "edgecore version ")
	if files := run(t, "dpkg-deb", "--contents", deb); strings.Contains(files, "/usr/local") || strings.Contains(files, ".service") {
		t.Errorf("the package has files that are KubeEdge's or join's:\n%s", files)
	}
}

func TestMakeInstallFromACloneRunsTheMainJob(t *testing.T) {
	clone, stage := harness.TempDir(t), harness.TempDir(t)
	run(t, "git", "clone", "--quiet", "file://"+harness.Repo(), clone)
	// A compiler may need more than the harness's patience.
	runMake := func(args ...string) string {
		out, err := exec.CommandContext(t.Context(), "make", append([]string{"-C", clone, "PREFIX=/opt/my tools"}, args...)...).CombinedOutput()
		if err != nil {
			t.Fatalf("make %v: %v\n%s", args, err, out)
		}
		return string(out)
	}
	runMake("install", "DESTDIR="+stage)

	t.Log("KubeEdge's edgecore is neither replaced nor removed")
	beside := harness.TempDir(t)
	theirs := filepath.Join(beside, "opt/my tools/bin/edgecore")
	harness.Must(t, os.MkdirAll(filepath.Dir(theirs), 0o700))
	harness.Must(t, os.WriteFile(theirs, []byte("KubeEdge"), 0o600))
	contains(t, runMake("install", "DESTDIR="+beside), "Left "+theirs+" alone")
	runMake("uninstall", "DESTDIR="+beside)
	if left := run(t, "find", beside, "!", "-type", "d"); left != theirs+"\n" || run(t, "cat", theirs) != "KubeEdge" {
		t.Errorf("an uninstall leaves:\n%s", left)
	}

	harness.Must(t, os.RemoveAll(clone))
	bin := filepath.Join(stage, "opt/my tools/bin")
	t.Setenv("DRAYAGE_BIN", bin)
	c := harness.NewCluster(t)
	mainJob(t, c.NewCloudcore(t))
	requirePlugin(t, c, bin)
}
