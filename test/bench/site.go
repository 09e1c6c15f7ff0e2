package main

import (
	"fmt"
	"math"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"drayage.dev/drayage/internal/wake"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/test/internal/harness"
)

const (
	siteNodes = 5
	siteLine  = 50e6 / 8
	siteRate  = 2 * harness.MiB
)

// shop is five nodes behind one line.
type shop struct {
	t        harness.T
	cluster  *harness.Cluster
	registry *harness.Registry
	line     *harness.Link
	nodes    []*harness.Node
	jobs     int
}

func site(t harness.T) []row {
	s := &shop{t: t, cluster: harness.NewCluster(t), registry: harness.NewRegistry(t)}
	s.line = harness.NewLink(t, s.registry.Address)
	s.line.Limit(siteLine)
	cloud := s.cluster.NewCloudcore(t)
	for i := range siteNodes {
		s.nodes = append(s.nodes, cloud.NewNode(t, harness.NodeOptions{Name: fmt.Sprint("till-", i), Site: "shop", Registry: s.line.Address}))
	}
	return slices.Concat(s.together(), s.fetcherKilled(), s.rates(), s.window())
}

func (s *shop) image(sizes ...int64) harness.Image {
	s.jobs++
	defer unix.Sync()
	return s.registry.Push(fmt.Sprintf("app-%d:1", s.jobs), sizes...)
}

// submit returns a function that waits until the delivery's status has come so far.
func (s *shop) submit(image harness.Image, nodes ...*harness.Node) (await func(func(api.ImageDeliveryStatus) bool)) {
	d := &api.ImageDelivery{ObjectMeta: metav1.ObjectMeta{Namespace: "default", GenerateName: "job-"}}
	d.Spec.Images = []api.Image{api.Image(image.Ref)}
	for _, node := range nodes {
		d.Spec.NodeNames = append(d.Spec.NodeNames, node.Name)
	}
	harness.Must(s.t, s.cluster.Client.Create(s.t.Context(), d))
	return func(reached func(api.ImageDeliveryStatus) bool) {
		harness.Await(s.t, image.Ref, func() error {
			wake.Sleep(s.t.Context(), 33*time.Millisecond) // Asking costs the cores that are being measured.
			var now api.ImageDelivery
			harness.Must(s.t, s.cluster.Client.Get(s.t.Context(), client.ObjectKeyFromObject(d), &now))
			return harness.Unless(reached(now.Status), "%s", now.Status.Message)
		})
	}
}

func succeeded(status api.ImageDeliveryStatus) bool { return status.Phase == api.PhaseSucceeded }

// measure gives how long do takes, and the bytes that cross the line as a multiple of the image.
func (s *shop) measure(image harness.Image, do func()) (took time.Duration, times float64) {
	start, before := time.Now(), s.line.Down()
	do()
	took = time.Since(start)
	for _, node := range s.nodes {
		if !node.Runtime.Has(image) {
			s.t.Fatalf("%s is not on %s", image.Ref, node.Name)
		}
	}
	return took, float64(s.line.Down()-before) / float64(image.Size)
}

func (s *shop) together() []row {
	image := s.image(20*harness.MiB, 20*harness.MiB, 20*harness.MiB)
	bare, bareBytes := s.measure(image, func() {
		var pulls errgroup.Group
		for _, node := range s.nodes {
			pulls.Go(func() error { return node.Runtime.Pull(image) })
		}
		harness.Must(s.t, pulls.Wait())
	})
	image = s.image(20*harness.MiB, 20*harness.MiB, 20*harness.MiB)
	ours, bytes := s.measure(image, func() { s.submit(image, s.nodes...)(succeeded) })
	return []row{
		{"5 nodes at a site, bytes on its line", fmt.Sprintf("%.2f×", bareBytes), "", bytes, 1.05, bytesFormat},
		{"  until all have it, at 50 Mbit/s", fmt.Sprintf("%.1f s", bare.Seconds()), fmt.Sprintf("%.1f s, %.2f× sooner", ours.Seconds(), bare.Seconds()/ours.Seconds()),
			ours.Seconds() / bare.Seconds(), 1 / 3.5, "%.3f× the time"},
	}
}

// fetcherKilled uses one layer, so that one node has all that has crossed.
func (s *shop) fetcherKilled() []row {
	image := s.image(60 * harness.MiB)
	_, bytes := s.measure(image, func() {
		before := map[*harness.Node]int64{}
		for _, node := range s.nodes {
			before[node] = node.RegistryLink.Down()
		}
		await, fetcher := s.submit(image, s.nodes...), -1
		harness.Await(s.t, "half the layer", func() error {
			fetcher = slices.IndexFunc(s.nodes, func(n *harness.Node) bool { return n.RegistryLink.Down()-before[n] > image.Size/2 })
			return harness.Unless(fetcher >= 0, "no node has fetched it")
		})
		s.nodes[fetcher].Kill()
		await(func(status api.ImageDeliveryStatus) bool { return status.Succeeded == siteNodes-1 })
		s.nodes[fetcher].Start()
		await(succeeded)
	})
	return []row{{"  the fetching node killed halfway", "", "", bytes, 1.3, bytesFormat}}
}

func (s *shop) policy(fields string, inForce func(*api.EffectivePolicy) bool) {
	s.cluster.Apply("apiVersion: drayage.dev/v1alpha1\nkind: NodePolicy\nmetadata: {name: line}\nspec: {nodeSelector: {}, %s}", fields).Run(s.t)
	for _, node := range s.nodes {
		harness.Await(s.t, "the policy", func() error {
			policy := node.Object().Status.Policy
			return harness.Unless(policy != nil && inForce(policy), "%s has %+v", node.Name, policy)
		})
	}
}

func (s *shop) rates() []row {
	s.policy(fmt.Sprint("maxBytesPerSecond: ", siteRate), func(p *api.EffectivePolicy) bool { return p.MaxBytesPerSecond > 0 })
	rate := func(name string, images map[*harness.Node]harness.Image) row {
		start, before := time.Now(), s.line.Down()
		var awaits []func(func(api.ImageDeliveryStatus) bool)
		for node, image := range images {
			awaits = append(awaits, s.submit(image, node))
		}
		for _, await := range awaits {
			await(succeeded)
		}
		measured := float64(s.line.Down()-before) / time.Since(start).Seconds()
		return row{name, "", fmt.Sprintf("%.3f MiB/s", measured/harness.MiB), 100 * math.Abs(measured/siteRate-1), 10, "%.1f%% off"}
	}
	one := rate("one node limited to 2 MiB/s", map[*harness.Node]harness.Image{s.nodes[0]: s.image(20*harness.MiB, 10*harness.MiB, 10*harness.MiB)})
	each := map[*harness.Node]harness.Image{}
	for _, node := range s.nodes {
		each[node] = s.image(6*harness.MiB, 2*harness.MiB)
	}
	return []row{one, rate("  a site, each node with its own image", each)}
}

func (s *shop) window() []row {
	opens := time.Now().UTC().Add(6 * time.Hour).Hour()
	s.policy(fmt.Sprintf("timeZone: UTC, windows: [{start: '%d:00', end: '%[1]d:30'}]", opens), func(p *api.EffectivePolicy) bool { return len(p.Schedules) > 0 })
	image := s.image(8 * harness.MiB)
	s.submit(image, s.nodes...)(func(status api.ImageDeliveryStatus) bool {
		return status.Waiting == siteNodes && status.Reason == "OutsideWindow"
	})
	wake.Sleep(s.t.Context(), 15*time.Second)
	return []row{{"layer bytes outside a window", "", "", float64(s.registry.LayerBytes(image)), 0, "%.0f"}}
}
