//go:build device

package device

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"drayage.dev/drayage/test/internal/harness"
)

// ship is a shop whose device has Debian's Docker or Podman, and no kubelet.
type ship struct {
	*shop
	// client runs the engine's own command as its user, and layers matches the directories of its layers.
	client, layers string
}

// newShip has the device find the registry by its name, with a private CA in one of the engine's directories.
func newShip(t *testing.T, engine, certsDir, layers string) *ship {
	s := &ship{newShop(t, engine), engine, layers}
	address, caFile := harness.ServeTLS(t, s.registry)
	ca, err := os.ReadFile(caFile)
	harness.Must(t, err)
	// The test has a network namespace of its own, in which the port is free.
	s.toImage = harness.NewLinkAt(t, "127.0.0.1:443", address)
	s.write(certsDir+"/"+harness.RegistryName+"/ca.crt", string(ca))
	s.run("echo %s %s >>/etc/hosts; sync", host, harness.RegistryName)
	return s
}

func TestDocker(t *testing.T) {
	s := newShip(t, "docker", "/etc/docker/certs.d", "/var/lib/docker/overlay2/*/diff")
	s.steps(
		step{"join finds Docker beside its containerd", func() { s.joins("", "Using Docker at", "docker.service") }},
		step{"containers start from a whole image and from a delta", func() { s.wholeAndDelta("till") }},
		step{"the power is cut while Docker loads, and after the delivery", s.cutWhileLoading},
		step{"the power is cut after Docker's own pull", s.cutAfterOwnPull},
	)
}

func TestPodman(t *testing.T) {
	const rootlessSocket = "-p /run/user/1000/podman/podman.sock"
	s := newShip(t, "podman", "/etc/containers/certs.d", "/var/lib/containers/storage/overlay/*/diff")
	s.steps(
		step{"join says how to enable the socket, and then finds Podman", func() {
			// Debian enables all of these. The update would prune what a power cut has left, before edgecore meets it.
			s.run("systemctl disable --now podman.socket podman.service podman-auto-update.timer podman-auto-update.service podman-restart.service; sync")
			s.refusesJoin("", "systemctl enable --now podman.socket")
			s.run("systemctl enable --now podman.socket; sync")
			s.joins("", "Using Podman at", "podman.socket")
		}},
		step{"containers start from a whole image and from a delta", func() { s.wholeAndDelta("till") }},
		step{"the power is cut while Podman loads, and after the delivery", s.cutWhileLoading},
		step{"the power is cut after Podman's own pull", s.cutAfterOwnPull},
		step{"a rootless Podman gets a whole image and a delta", func() {
			const asUser = "runuser -u crew -- env --chdir=/ HOME=/home/crew XDG_RUNTIME_DIR=/run/user/1000 "
			s.cluster.Kubectl("delete", "imagedeliveries", "--all").Run(t)
			s.run("useradd --create-home --uid 1000 crew; chmod 700 /home/crew")
			s.refusesJoin(rootlessSocket, "systemctl --user enable --now podman.socket")
			s.run("loginctl enable-linger crew; systemctl start user@1000; " + asUser + "systemctl --user enable --now podman.socket")
			// Podman's first run for a user sets much up, which under emulation takes longer than join waits.
			s.run(asUser + "podman images")
			s.joins(rootlessSocket, "Joined", "user@1000.service")
			s.client = asUser + "podman"
			s.wholeAndDelta("chart")
		}},
		step{"a short name means what its user's alias says", func() {
			image := s.push("geo/maps:1", noise("maps", 1, harness.KiB)...)
			s.write("/home/crew/.config/containers/registries.conf.d/maps.conf", fmt.Sprintf("[aliases]\nmaps = '%s/geo/maps'\n", harness.RegistryName))
			s.run("chown -R crew /home/crew/.config")
			image.Ref = "maps:1"
			s.deliver("short", image, "")
			s.runsOffline(image)
		}},
	)
}

func (s *ship) refusesJoin(flags, want string) {
	s.t.Helper()
	if output, ok := s.try("%s %s", s.join, flags); ok || !strings.Contains(output, want) {
		s.t.Fatalf("join should fail with %q, and says:\n%s", want, output)
	}
}

func (s *ship) joins(flags, want, after string) {
	s.t.Helper()
	output := s.run("%s %s; systemctl show --property=After drayage-edgecore", s.join, flags)
	if _, units, _ := strings.Cut(output, "After="); !strings.Contains(output, want) || !strings.Contains(units, after) {
		s.t.Fatalf("want %q and the unit after %s in:\n%s", want, after, output)
	}
	s.awaitConnected("True")
}

// runsOffline requires that a container starts with no registry, and finds the image's files whole.
func (s *ship) runsOffline(image harness.Image) {
	s.t.Helper()
	s.toImage.Cut()
	defer s.toImage.Restore()
	s.run("%s run --rm --pull never --network none %s", s.client, image.Ref)
}

func (s *ship) wholeAndDelta(name string) { s.shop.wholeAndDelta(name, s.runsOffline) }

func (s *ship) cutWhileLoading() {
	// The cut finds the lower layer in a stage, and the upper one half unpacked.
	image := s.pushLayers("large:1", noise("lower", 20, 16*harness.KiB), noise("upper", 300, 16*harness.KiB))
	before := s.toImage.Down()
	s.holdWritesBack()
	s.submit("large", image, "")
	s.run("until [ -e %s/file-40 ]; do sleep 0.2; done", s.layers)
	s.cutPower()
	if ready := s.fields("imagedelivery/large", "{.status.ready}"); ready != "0" {
		s.t.Fatal("the cut has come too late")
	}
	s.powerOn()
	s.holdWritesBack()
	s.awaitReady("large", "^True")

	// Only what was on the disk at the success may serve the container.
	s.run("systemctl disable --no-reload drayage-edgecore; sync /etc/systemd/system/multi-user.target.wants")
	s.cutPower()
	s.powerOn()
	s.runsOffline(image)
	s.run("systemctl enable --now drayage-edgecore")
	if crossed := s.toImage.Down() - before; crossed > image.Size {
		s.t.Fatalf("%d bytes have crossed the link for %d", crossed, image.Size)
	}
}

func (s *ship) cutAfterOwnPull() {
	image := s.push("pulled:1", noise("pulled", 50, 64*harness.KiB)...)
	s.holdWritesBack()
	// Syncing any file commits the filesystem's journal, as the kernel does every 5 s. The image's name is then on the disk.
	s.run("%s pull %s; touch /mark; sync /mark", s.client, image.Ref)
	s.cutPower()
	s.powerOn()
	if s.run("find %s -name 'file-*' -size 0", s.layers) == "" {
		s.t.Fatal("the cut has emptied no file")
	}
	s.awaitDamage(image, "gone or cut short")
	s.deliver("pulled", image, "")
	s.runsOffline(image)
}
