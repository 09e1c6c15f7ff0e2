package noderuntime

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"drayage.dev/drayage/edge/internal/imagestore/cri"
	"drayage.dev/drayage/edge/internal/imagestore/engine"
)

const probeTimeout = 20 * time.Second

// Place is where a runtime usually has its socket.
type Place struct {
	Name, Endpoint string
	// units start it.
	units string
	// builtIn means that it is part of a Kubernetes distribution.
	builtIn bool
}

func usualPlaces() []Place {
	return []Place{
		{"containerd", DefaultEndpoint, "containerd.service", false},
		{"the containerd of k3s or RKE2", "unix:///run/k3s/containerd/containerd.sock", "k3s.service k3s-agent.service rke2-server.service rke2-agent.service", true},
		{"the containerd of k0s", "unix:///run/k0s/containerd.sock", "k0sworker.service k0scontroller.service", true},
		{"the containerd of MicroK8s", "unix:///var/snap/microk8s/common/run/containerd.sock", "snap.microk8s.daemon-containerd.service", true},
		{"CRI-O", "unix:///run/crio/crio.sock", "crio.service", false},
		// Podman comes first, since Docker's socket may be a link to its own.
		{"Podman", podmanSocket, "podman.socket", false},
		{"Docker", cmp.Or(LocalDockerHost(), dockerSocket), "docker.service", false},
	}
}

// Units gives the systemd units that start a runtime, by its socket or else by its store's name.
func Units(endpoint, name string) string {
	if rest, rootless := strings.CutPrefix(endpoint, "unix:///run/user/"); rootless {
		if uid, _, _ := strings.Cut(rest, "/"); strings.Trim(uid, "0123456789") == "" {
			return "user@" + uid + ".service"
		}
	}
	places := usualPlaces()
	i := slices.IndexFunc(places, func(p Place) bool { return p.builtIn && sameFile(p.Endpoint, endpoint) })
	if i < 0 {
		i = slices.IndexFunc(places, func(p Place) bool { return strings.EqualFold(p.Name, name) })
	}
	return places[max(i, 0)].units
}

// Found is a runtime that answers.
type Found struct {
	Place
	// Kubelets means that a kubelet uses it.
	Kubelets bool
	// empty means that it serves CRI, and has no image there.
	empty bool
}

// Find looks in the usual places.
func Find(ctx context.Context) (all []Found) {
	var kubeletSettings string
	for _, name := range []string{"config.yaml", "instance-config.yaml", "kubeadm-flags.env"} {
		data, _ := os.ReadFile("/var/lib/kubelet/" + name) // Most devices have none.
		kubeletSettings += string(data)
	}
	for _, place := range usualPlaces() {
		if !exists(place.Endpoint) || slices.ContainsFunc(all, func(f Found) bool { return sameFile(f.Endpoint, place.Endpoint) }) {
			continue
		}
		if found, answers := probe(ctx, place); answers {
			found.Kubelets = found.Kubelets || place.builtIn || strings.Contains(kubeletSettings, strings.TrimPrefix(place.Endpoint, "unix://")) ||
				(place.Name == "Docker" && strings.Contains(kubeletSettings, "cri-dockerd"))
			all = append(all, found)
		}
	}
	_, err := exec.LookPath("kubelet")
	return narrow(all, err == nil || cri.HasKubelet())
}

func probe(ctx context.Context, place Place) (found Found, answers bool) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	found.Place = place
	if place.Name == "Docker" || place.Name == "Podman" {
		client := engine.NewClient(place.Endpoint)
		defer client.Close()
		_, err := client.Ping(ctx)
		return found, err == nil
	}
	client, err := cri.Dial(place.Endpoint)
	if err != nil {
		return found, false
	}
	defer func() { _ = client.Close() }() // It has only asked.
	images, err := client.List(ctx)
	found.Kubelets, found.empty = client.HasPods(ctx), len(images) == 0
	return found, err == nil
}

// narrow leaves those that a kubelet uses, if there are any. With no kubelet, an empty containerd beside Docker is only Docker's own.
func narrow(all []Found, hasKubelet bool) []Found {
	if used := slices.DeleteFunc(slices.Clone(all), func(f Found) bool { return !f.Kubelets }); len(used) > 0 {
		return used
	}
	hasDocker := slices.ContainsFunc(all, func(f Found) bool { return f.Name == "Docker" })
	return slices.DeleteFunc(all, func(f Found) bool { return hasDocker && !hasKubelet && f.Name == "containerd" && f.empty })
}

// PodmanHint says how to enable Podman's socket, if an endpoint looks like one. With none, it goes by whether Podman is installed.
func PodmanHint(endpoint string) string {
	switch _, err := exec.LookPath("podman"); {
	case strings.Contains(endpoint, "podman") && strings.HasPrefix(endpoint, "unix:///run/user/"):
		return "have its user run systemctl --user enable --now podman.socket, and loginctl enable-linger"
	case strings.Contains(endpoint, "podman"), endpoint == "" && err == nil:
		return "enable Podman's socket with systemctl enable --now podman.socket"
	}
	return ""
}
