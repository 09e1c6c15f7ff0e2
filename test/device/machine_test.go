//go:build device

package device

import (
	"bufio"
	"encoding/base64"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/test/internal/harness"
)

const (
	// patience allows for an emulated processor, and for the 5 minutes between a kubelet's collections.
	patience = 10 * time.Minute
	// host is the test's own 127.0.0.1, as the machine reaches it.
	host = "10.0.2.2"
)

// machine is a device under QEMU's emulation, with the disk that build/device.sh makes.
type machine struct {
	t        *testing.T
	dir      string
	qemu     *harness.Process
	commands net.Conn
	answers  *bufio.Reader
}

func built(name string) string { return filepath.Join(os.Getenv("DRAYAGE_TOOLS"), "device", name) }

// newMachine takes the runtime that is installed on its disk.
func newMachine(t *testing.T, runtime string) *machine {
	m := &machine{t: t, dir: harness.TempDir(t)}
	harness.Command{Path: "cp", Args: []string{"--sparse=always", built(runtime + ".disk"), m.path("disk")}}.Run(t)
	m.qemu = harness.NewProcess(t, m.path("console.log"), "qemu-system-x86_64", strings.Fields(fmt.Sprintf(`
		-accel tcg -cpu max -m 2G -nodefaults -display none -serial stdio -kernel %s -initrd %s -append console=ttyS0
		-drive file=%[3]s/disk,format=raw,if=virtio,cache=writeback -nic user,model=virtio-net-pci -device qemu-xhci
		-monitor unix:%[3]s/monitor,server=on,wait=off -chardev socket,id=commands,path=%[3]s/commands,server=on,wait=off
		-device virtio-serial -device virtserialport,chardev=commands,name=commands`, built("vmlinuz"), built("initrd.img"), m.dir))...)
	m.powerOn()
	return m
}

func (m *machine) path(name string) string { return filepath.Join(m.dir, name) }

func (m *machine) dial(socket string) (conn net.Conn) {
	m.qemu.AwaitUp(func() (err error) {
		conn, err = new(net.Dialer).DialContext(m.t.Context(), "unix", m.path(socket))
		return err
	})
	m.t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// powerOn returns once the machine takes commands.
func (m *machine) powerOn() {
	m.qemu.Start()
	m.commands = m.dial("commands")
	m.answers = bufio.NewReader(m.commands)
	m.run("systemctl is-system-running --wait || true; until busybox ip route | grep -q default; do sleep 1; done")
}

// holdWritesBack lasts until the next boot. On a real processor, a pull is over long before the kernel writes its files, which takes 30 s.
func (m *machine) holdWritesBack() { m.run("echo 360000 >/proc/sys/vm/dirty_expire_centisecs") }

// cutPower loses all that the machine's kernel has not yet written to the disk.
func (m *machine) cutPower() { m.qemu.Kill() }

func (m *machine) reboot() {
	m.run("systemd-run --on-active=1 systemctl poweroff")
	_, _ = m.answers.ReadString('\n') // It ends when QEMU does.
	m.qemu.Kill()
	m.powerOn()
}

// try runs a shell script as root, and reports whether it has succeeded.
func (m *machine) try(format string, args ...any) (output string, ok bool) {
	m.t.Helper()
	harness.Must(m.t, m.commands.SetDeadline(time.Now().Add(patience)))
	_, err := fmt.Fprintln(m.commands, base64.StdEncoding.EncodeToString(fmt.Appendf(nil, format, args...)))
	harness.Must(m.t, err)
	line, err := m.answers.ReadString('\n')
	harness.Must(m.t, err)
	status, encoded, _ := strings.Cut(strings.TrimSpace(line), " ")
	decoded, err := base64.StdEncoding.DecodeString(encoded)
	harness.Must(m.t, err)
	return string(decoded), status == "0"
}

func (m *machine) run(format string, args ...any) string {
	m.t.Helper()
	output, ok := m.try(format, args...)
	if !ok {
		m.t.Fatalf("on the device, a script fails:\n%s", output)
	}
	return output
}

func (m *machine) write(path, content string) {
	m.t.Helper()
	m.run("mkdir -p %s; echo %s | base64 -d >%s", filepath.Dir(path), base64.StdEncoding.EncodeToString([]byte(content)), path)
}

// plug connects a disk image by USB.
func (m *machine) plug(image string) {
	_, err := fmt.Fprintf(m.dial("monitor"), "drive_add 0 if=none,id=stick,format=raw,file=%s\ndevice_add usb-storage,drive=stick\n", image)
	harness.Must(m.t, err)
}

func (m *machine) await(what string, check func() (state string, ok bool)) {
	m.t.Helper()
	for end := time.Now().Add(patience); ; {
		state, ok := check()
		if ok {
			return
		}
		if time.Now().After(end) || !wake.Sleep(m.t.Context(), time.Second) {
			journal, _ := m.try("df /; journalctl --boot --unit drayage-edgecore --unit kubelet | grep -v NetworkPluginNotReady | tail -n 80 | cut -c-400")
			m.t.Fatalf("gave up waiting for %s: %s\n%s", what, state, journal)
		}
	}
}

// reach gives a link to an address of the test's, and the address that the machine must dial for it.
func reach(t *testing.T, target string) (_ *harness.Link, address string) {
	link := harness.NewLinkOn(t, "127.0.0.1", target)
	return link, strings.Replace(link.Address, "127.0.0.1", host, 1)
}
