// Package enginetest runs a real Docker or Podman for tests. Each has its own directories, and its own
// namespaces for the network, mounts and processes, so that it changes nothing of this machine and reaches nothing but a registry.
package enginetest

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// Kind is an engine with one of its image stores.
type Kind string

// The programs that build/tools.sh installs.
const (
	Docker           Kind = "docker"
	DockerContainerd Kind = "docker-containerd"
	Podman           Kind = "podman"
)

// Kinds gives all.
func Kinds() []Kind { return []Kind{Docker, DockerContainerd, Podman} }

const vfsSuffix = "-vfs"

// OnVFS has the driver vfs in place of an overlay. Such an Engine's Kind is the plain one.
func (k Kind) OnVFS() Kind { return k + vfsSuffix }

// RegistryName is the registry that an engine reaches.
const RegistryName = "registry.example.com"

// isolate hides what the engines write to fixed paths. $1 is the engine's directory.
const isolate = `set -e
mount -t tmpfs tmpfs /run
for dir in /etc /opt /var/lib /var/tmp; do
	mkdir -p "/run/upper$dir" "/run/work$dir"
	case $1 in "$dir"/*) continue ;; esac
	mount -t overlay overlay -o "lowerdir=$dir,upperdir=/run/upper$dir,workdir=/run/work$dir" "$dir"
done
rm -f /etc/hosts
echo "127.0.0.1 localhost ` + RegistryName + `" >/etc/hosts
shift
exec "$@"`

// Engine is one that is ready to be started.
type Engine struct {
	Kind Kind
	// Home has the settings of Podman's user, which edgecore must see too.
	Dir, Home, Socket string
	// Command starts it, with Env besides the test's own environment.
	Command, Env []string

	network *network
}

// Prepare writes an engine's settings into an empty directory. Its requests for RegistryName go to an address on loopback.
func Prepare(kind Kind, dir, registry string) (*Engine, error) {
	plain, onVFS := strings.CutSuffix(string(kind), vfsSuffix)
	e := &Engine{Kind: Kind(plain), Dir: dir, Home: filepath.Join(dir, "home"), Socket: filepath.Join(dir, "engine.sock")}
	e.Env = []string{"HOME=" + e.Home, "TMPDIR=" + dir, "HTTP_PROXY=", "HTTPS_PROXY=", "http_proxy=", "https_proxy="}
	prepare, near := e.prepareDocker, "127.0.0.1:80"
	if e.Kind == Podman {
		prepare, near = func() ([]string, error) { return e.preparePodman(registry) }, registry
	}
	command, err := prepare()
	if err != nil {
		return nil, fmt.Errorf("%w; make test sets up every part", err)
	}
	if onVFS {
		command = slices.Insert(command, 1, "--storage-driver", "vfs")
	}
	if e.network, err = newNetwork(near, registry); err != nil {
		return nil, err
	}
	e.Command = append([]string{
		"nsenter", "--net=" + e.network.path, "unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc", "sh", "-c", isolate, "sh", dir,
	}, command...)
	return e, nil
}

// Close comes after the engine has ended.
func (e *Engine) Close() error { return e.network.close() }

// program gives where a tool really is, since those that it needs lie beside it.
func program(name string) (string, error) {
	link, err := exec.LookPath(name)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(link)
}

func (e *Engine) prepareDocker() ([]string, error) {
	name, containerdName := "dockerd-classic", "containerd-1.6"
	if e.Kind == DockerContainerd {
		name, containerdName = "dockerd-containerd", "containerd"
	}
	dockerd, dockerdErr := program(name)
	containerd, containerdErr := program(containerdName)
	e.Env = append(e.Env, "PATH="+strings.Join([]string{filepath.Dir(dockerd), filepath.Dir(containerd), os.Getenv("PATH")}, ":"))
	return []string{
		dockerd, "--config-file", filepath.Join(e.Dir, "daemon.json"), "--host", "unix://" + e.Socket, "--data-root", filepath.Join(e.Dir, "root"),
		"--exec-root", filepath.Join(e.Dir, "run"), "--iptables=false", "--ip6tables=false", "--ip-forward=false", "--ip-masq=false", "--bridge=none", "--userland-proxy=false",
	}, errors.Join(dockerdErr, containerdErr, e.SetMirrors())
}

// SetMirrors writes the daemon.json that Docker reads at its next start.
func (e *Engine) SetMirrors(mirrors ...string) error {
	list, err := json.Marshal(append([]string{}, mirrors...))
	// Debian's runc has no time namespaces.
	settings := fmt.Appendf(nil, `{"insecure-registries": [%q], "registry-mirrors": %s, "features": {"time-namespaces": false}}`, RegistryName, list)
	return errors.Join(err, os.WriteFile(filepath.Join(e.Dir, "daemon.json"), settings, 0o600))
}

func (e *Engine) preparePodman(registry string) ([]string, error) {
	podman, err := program("podman")
	e.Env = append(e.Env, "PATH="+filepath.Dir(podman)+":"+os.Getenv("PATH"))
	err = errors.Join(err, e.Configure("policy.json", `{"default": [{"type": "insecureAcceptAnything"}]}`),
		e.Configure("registries.conf", fmt.Sprintf("[[registry]]\nprefix = %q\nlocation = %q\ninsecure = true\n", RegistryName, registry)))
	return []string{
		podman, "--root", filepath.Join(e.Dir, "root"), "--runroot", filepath.Join(e.Dir, "run"), "--cgroup-manager", "cgroupfs", "--events-backend", "file",
		"system", "service", "--time", "0", "unix://" + e.Socket,
	}, err
}

// Configure writes one of Podman's files.
func (e *Engine) Configure(name, content string) error {
	dir := filepath.Join(e.Home, ".config", "containers")
	return errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
}
