//go:build device

// Package device tests the .deb in a virtual machine, beside systemd and a runtime: containerd with a kubelet, Docker or Podman.
package device

import (
	"archive/tar"
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"k8s.io/client-go/tools/clientcmd"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/test/internal/harness"
)

const (
	ctr           = "ctr --namespace k8s.io"
	kubeletConfig = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
)

// shop is a cluster, a registry and one device.
type shop struct {
	*machine
	cluster      *harness.Cluster
	registry     *harness.Registry
	hub, toImage *harness.Link
	base         v1.Layer
	pods         int
	// join is the command, with no runtime in it.
	join string
}

type step struct {
	name string
	run  func()
}

// steps build on each other, since a boot takes a minute.
func (s *shop) steps(all ...step) {
	for _, step := range all {
		began := time.Now()
		step.run()
		s.t.Logf("ok, in %s: %s", time.Since(began).Round(time.Second), step.name)
	}
}

func TestKubelet(t *testing.T) {
	s := newShop(t, "containerd")
	s.startKubelet()
	s.run("%s --bundle-dir /media", s.join)
	s.awaitConnected("True")
	s.steps(
		step{"a FAT32 stick serves a blank node", s.stick},
		step{"the node is back after a reboot", s.rebootAndReconnect},
		step{"Pods start with no registry, from a whole image and from a delta", func() { s.wholeAndDelta("till", s.runsOffline) }},
		step{"the power is cut while edgecore unpacks", s.cutWhileUnpacking},
		step{"the power is cut after the kubelet's own pull", s.cutAfterKubelet},
		step{"the kubelet collects by age", s.collectionByAge},
		step{"the kubelet collects on a full disk", s.collectionByDisk},
	)
}

// newShop has the package installed, and leaves the join to its caller.
func newShop(t *testing.T, runtime string) *shop {
	s := &shop{cluster: harness.NewCluster(t), registry: harness.NewRegistry(t), machine: newMachine(t, runtime)}
	cloud := s.cluster.NewCloudcore(t)
	cloud.SetRegistry(s.registry.Address)
	busybox, err := os.ReadFile(built("busybox"))
	harness.Must(t, err)
	s.base = harness.FileLayer(t, types.OCILayer, harness.File{Header: tar.Header{Name: "busybox", Mode: 0o755}, Content: string(busybox)})

	packages, err := filepath.Glob(harness.Repo("bin", "dist", "drayage_*_amd64.deb"))
	if len(packages) != 1 || err != nil {
		t.Fatalf("the packages are %v: %v", packages, err)
	}
	_, files := reach(t, harness.Serve(t, http.FileServer(http.Dir(filepath.Dir(packages[0])))).Listener.Addr().String())
	s.run("busybox wget -q -O /tmp/drayage.deb http://%s/%s; dpkg -i /tmp/drayage.deb; rm /tmp/drayage.deb", files, filepath.Base(packages[0]))
	var hub string
	s.hub, hub = reach(t, cloud.Address)
	s.join = fmt.Sprintf("edgecore join --cloudcore-ipport %s --token %s", hub, s.cluster.Token(t))
	return s
}

func (s *shop) startKubelet() {
	var registry string
	s.toImage, registry = reach(s.t, s.registry.Address)
	for _, name := range []string{harness.RegistryName, harness.PauseRegistry} {
		s.write("/etc/containerd/certs.d/"+name+"/hosts.toml", fmt.Sprintf("server = %q\n", "http://"+registry))
	}
	// The kubelet's own pulls read those files only if they are named.
	s.write("/etc/containerd/config.toml", "version = 3\n[plugins.'io.containerd.cri.v1.images'.registry]\nconfig_path = '/etc/containerd/certs.d'\n")
	s.run("systemctl restart containerd")

	config, err := clientcmd.LoadFromFile(s.cluster.Kubeconfig)
	harness.Must(s.t, err)
	for _, cluster := range config.Clusters {
		_, address := reach(s.t, strings.TrimPrefix(cluster.Server, "https://"))
		cluster.Server, cluster.CertificateAuthority, cluster.InsecureSkipTLSVerify = "https://"+address, "", true
	}
	kubeconfig, err := clientcmd.Write(*config)
	harness.Must(s.t, err)
	s.write("/etc/kubeconfig", string(kubeconfig))
	s.write("/etc/kubelet.yaml", kubeletConfig)
	s.cluster.Kubectl("create", "serviceaccount", "default").Run(s.t)
	s.run("sync; systemctl start kubelet")
	s.awaitFields("node/device", "{.metadata.name}", "^device$")
}

func (s *shop) fields(object, jsonpath string) string {
	return s.cluster.Kubectl("get", object, "-o", "jsonpath="+jsonpath).Try(s.t).Stdout
}

func (s *shop) awaitFields(object, jsonpath, pattern string) {
	s.t.Helper()
	s.await(object+" to have "+pattern, func() (string, bool) {
		have := s.fields(object, jsonpath)
		return have, regexp.MustCompile(pattern).MatchString(have)
	})
}

func (s *shop) awaitConnected(want string) {
	s.awaitFields("edgenode/device", `{.status.conditions[?(@.type=="`+api.ConditionConnected+`")].status}`, want)
}

// push gives an image whose container succeeds only if its files are as they were built.
func (s *shop) push(name string, contents ...string) harness.Image {
	return s.pushLayers(name, contents)
}

// pushLayers numbers the files through all of the layers.
func (s *shop) pushLayers(name string, contents ...[]string) harness.Image {
	var layers []v1.Layer
	var sums []string
	for _, layer := range contents {
		var files []harness.File
		for _, content := range layer {
			files = append(files, harness.TextFile(fmt.Sprint("file-", len(sums)), content))
			sums = append(sums, fmt.Sprintf("%x  /file-%d", sha256.Sum256([]byte(content)), len(sums)))
		}
		layers = append(layers, harness.FileLayer(s.t, types.OCILayer, files...))
	}
	// The sums are in the config, which a power cut does not reach.
	return s.pushWith(name, layers, "echo '"+strings.Join(sums, "\n")+"' | /busybox sha256sum -c -s")
}

func (s *shop) pushWith(name string, layers []v1.Layer, script string) harness.Image {
	image, err := mutate.Config(harness.Build(s.t, append([]v1.Layer{s.base}, layers...)...), v1.Config{Entrypoint: []string{"/busybox", "sh", "-c", script}})
	harness.Must(s.t, err)
	return s.registry.PushImage(name, mutate.ConfigMediaType(mutate.MediaType(image, types.OCIManifestSchema1), types.OCIConfigJSON))
}

func noise(seed string, files, bytes int) (contents []string) {
	for i := range files {
		contents = append(contents, harness.Release(fmt.Sprint(seed, i), bytes, 0))
	}
	return contents
}

func (s *shop) submit(name string, image harness.Image, fields string) {
	s.cluster.Apply("{apiVersion: drayage.dev/v1alpha1, kind: ImageDelivery, metadata: {name: %s}, spec: {images: [%q], nodeNames: [device], %s}}", name, image.Ref, fields).Run(s.t)
}

func (s *shop) awaitReady(name, pattern string) {
	s.t.Helper()
	s.awaitFields("imagedelivery/"+name, `{.status.conditions[?(@.type=="Ready")].status}: {.status.message}`, pattern)
}

func (s *shop) deliver(name string, image harness.Image, fields string) {
	s.t.Helper()
	s.submit(name, image, fields)
	s.awaitReady(name, "^True")
}

func (s *shop) startPod(image harness.Image, fields string) (pod string) {
	s.pods++
	s.cluster.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: pod-%d}, spec: {nodeName: device, hostNetwork: true, restartPolicy: Never,
		automountServiceAccountToken: false, containers: [{name: main, image: %q, %s}]}}`, s.pods, image.Ref, fields).Run(s.t)
	return fmt.Sprint("pod/pod-", s.pods)
}

func (s *shop) awaitSuccess(pod string) {
	s.t.Helper()
	s.awaitFields(pod, "{.status.phase} {.status.containerStatuses[*].state}", "^(Succeeded|Failed)")
	if state := s.fields(pod, "{.status.phase} {.status.containerStatuses[*].state}"); !strings.HasPrefix(state, "Succeeded") {
		s.t.Fatalf("%s ends with %s", pod, state)
	}
}

// runsOffline requires that a Pod starts with no registry, and finds the image's files whole.
func (s *shop) runsOffline(image harness.Image) {
	s.t.Helper()
	s.toImage.Cut()
	defer s.toImage.Restore()
	s.awaitSuccess(s.startPod(image, ""))
}

func (s *shop) has(image harness.Image) bool {
	return strings.Contains(s.run(ctr+" images list --quiet"), image.Ref)
}

func (s *shop) awaitGone(image harness.Image) {
	s.t.Helper()
	s.await("the kubelet to remove "+image.Ref, func() (string, bool) { return "it is there", !s.has(image) })
}

// stickWith gives a FAT32 disk image that has a bundle in its directory "release".
func (s *shop) stickWith(images ...string) string {
	bundle, stick := s.path("release"), s.path("stick")
	s.registry.Bundle(append(images, "--to", bundle)...).Run(s.t)
	harness.Command{Path: "sh", Args: []string{"-ec", `mkfs.vfat -F 32 -C "$0" 65536; mcopy -s -i "$0" "$1" ::`, stick, bundle}}.Run(s.t)
	return stick
}

func (s *shop) stick() {
	pause := s.fields("edgenode/device", "{.status.runtime.sandboxImage}")
	s.pushWith(strings.TrimPrefix(pause, harness.PauseRegistry+"/"), nil, "exec /busybox sleep inf")
	image := s.push("first:1", noise("first", 3, harness.MiB)...)
	stick := s.stickWith(image.Ref, pause)

	s.hub.Cut()
	s.toImage.Cut()
	s.plug(stick)
	s.await("the stick to be mounted", func() (string, bool) { return s.try("ls /media/sda/release") })
	s.run("edgecore import /media/sda/release")
	s.runsOffline(image)
	s.hub.Restore()
}

func (s *shop) rebootAndReconnect() {
	s.hub.Cut()
	s.awaitConnected("False")
	s.reboot()
	s.hub.Restore()
	s.awaitConnected("True")
}

func (s *shop) wholeAndDelta(repository string, runsOffline func(harness.Image)) {
	const size = 4 * harness.MiB
	s.cluster.Meter(s.t, "kubernetes.io/os", "linux")
	s.awaitFields("edgenode/device", "{.status.policy.monthlyBytes}", "^[1-9]")
	for n, name := range []string{"whole", "delta"} {
		image := s.push(fmt.Sprint(repository, ":", n), harness.Release(repository, size, n))
		s.deliver(name, image, "")
		if saved := s.fields("imagedelivery/"+name, "{.status.bytesSavedByDeltas}"); (saved != "") != (name == "delta") {
			s.t.Fatalf("the %s image has saved %q bytes", name, saved)
		}
		runsOffline(image)
	}
}

func (s *shop) cutWhileUnpacking() {
	image := s.push("large:1", noise("large", 300, 64*harness.KiB)...)
	s.submit("large", image, "")
	s.run("until %s snapshots list | grep -q 'drayage-unpack.*Active'; do :; done", ctr)
	s.cutPower()
	if ready := s.fields("imagedelivery/large", "{.status.ready}"); ready != "0" {
		s.t.Fatal("the cut has come too late")
	}
	s.powerOn()
	s.awaitReady("large", "^True")
	s.runsOffline(image)
}

func (s *shop) cutAfterKubelet() {
	image := s.push("pulled:1", noise("pulled", 50, 64*harness.KiB)...)
	s.holdWritesBack()
	// The container must not start, since unmounting it would sync the disk.
	pod := s.startPod(image, "envFrom: [{configMapRef: {name: absent}}]")
	s.awaitFields(pod, "{.status.containerStatuses[*].state}", "CreateContainerConfigError")
	s.cutPower()
	s.cluster.Kubectl("delete", pod, "--force").Run(s.t)
	s.powerOn()
	if s.run("find /var/lib/containerd -name 'file-*' -size 0") == "" {
		s.t.Fatal("the cut has emptied no file")
	}
	s.awaitDamage(image, "has lost its files")
	s.deliver("pulled", image, "")
	s.runsOffline(image)
}

// awaitDamage requires that the image is at no time called ready.
func (s *shop) awaitDamage(image harness.Image, want string) {
	s.t.Helper()
	s.await("the node to be back and report the damage", func() (string, bool) {
		check := s.cluster.Dray("ready", image.Ref, "--nodes", "device").Try(s.t)
		if check.ExitCode != 1 {
			s.t.Fatalf("after the cut, dray ready gives %+v", check)
		}
		return check.Stdout, strings.Contains(check.Stdout, want)
	})
}

func (s *shop) collectionByAge() {
	held, unheld := s.push("waiting:1", "waiting"), s.push("old:1", "old")
	s.deliver("waiting", held, "")
	s.deliver("old", unheld, "holdFor: 0s")
	s.write("/etc/kubelet.yaml", kubeletConfig+"imageMaximumGCAge: 130s\n")
	s.run("systemctl restart kubelet")
	s.awaitGone(unheld)
	s.awaitReady("old", "^False.*missing on device")
	if !s.has(held) {
		s.t.Fatal("the held image has gone too")
	}
	s.awaitReady("waiting", "^True")
	s.cluster.Kubectl("delete", "imagedelivery", "waiting").Run(s.t)
	s.write("/etc/kubelet.yaml", kubeletConfig)
	s.run("systemctl restart kubelet")
}

// Each of the two images takes 4% of the disk, and the kubelet acts from 85% on.
func (s *shop) collectionByDisk() {
	held, unheld := s.push("held:1", noise("held", 1, 40*harness.MiB)...), s.push("unheld:1", noise("unheld", 1, 40*harness.MiB)...)
	s.deliver("held", held, "")
	s.deliver("unheld", unheld, "holdFor: 0s")
	delivered := time.Now()
	service := s.pushWith("service:1", nil, "exec /busybox sleep inf")
	pod := s.startPod(service, "")
	s.awaitFields(pod, "{.status.phase}", "Running")
	// The kubelet spares an image for 2 minutes from when it first sees it, which is at a collection.
	s.run("systemctl restart kubelet")
	s.await("the images to be old enough", func() (string, bool) { return "", time.Since(delivered) > 4*time.Minute })

	fill := func(ballast string) {
		s.run(`fallocate --length $(stat --file-system --format '%%a %%b %%S' / | busybox awk '{printf "%%d", ($1 - 0.147 * $2) * $3}') /%s`, ballast)
	}
	fill("ballast")
	s.awaitGone(unheld)
	if !s.has(held) {
		s.t.Fatal("the held image has not been the last to go")
	}
	// The same collection takes other images too, and containerd frees their room later. That would undo the next ballast.
	free, since := "", time.Now()
	s.await("the disk to settle", func() (string, bool) {
		if now := s.run("df --block-size=4M --output=avail /"); now != free {
			free, since = now, time.Now()
		}
		return free, time.Since(since) > 30*time.Second
	})
	fill("more-ballast")
	s.awaitGone(held)
	s.awaitReady("held", "^False.*given up before the kubelet would evict")
	if phase := s.fields(pod, "{.status.phase} {.status.reason}"); phase != "Running " || s.registry.LayerBytes(held) > 2*held.Size {
		s.t.Fatalf("the Pod is %s, and the registry has sent %d bytes of the image", phase, s.registry.LayerBytes(held))
	}
	s.run("rm /ballast /more-ballast")
	s.awaitReady("held", "^True")
}
