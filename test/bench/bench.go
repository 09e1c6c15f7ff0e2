package main

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	kubeedge "drayage.dev/drayage/pkg/apis/kubeedge/v1alpha1"
	"drayage.dev/drayage/test/internal/harness"
)

type bench struct {
	t        harness.T
	cloud    *harness.Cloudcore
	registry *harness.Registry
	node     *harness.Node
	changes  watch.Interface
	jobs     int
}

func newBench(t harness.T) *bench {
	b := &bench{t: t, registry: harness.NewRegistry(t), cloud: harness.NewCluster(t).NewCloudcore(t)}
	b.node = b.cloud.NewNode(t, harness.NodeOptions{Name: "bench", Registry: b.registry.Address})
	var err error
	b.changes, err = b.cloud.Cluster.Client.Watch(t.Context(), &kubeedge.ImagePrePullJobList{},
		&client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: "0"}})
	harness.Must(t, err)
	t.Cleanup(b.changes.Stop)
	// The first pull of each kind opens connections and files that later ones reuse.
	warmUp := b.registry.Push("warm-up:1", harness.MiB)
	b.bare(warmUp)
	b.forget(warmUp)
	b.deliver(warmUp)
	b.forget(warmUp)
	return b
}

func (b *bench) submit(image harness.Image) *kubeedge.ImagePrePullJob {
	b.jobs++
	job := &kubeedge.ImagePrePullJob{}
	job.Name = fmt.Sprint("job-", b.jobs)
	job.Spec.ImagePrePullTemplate = kubeedge.ImagePrePullTemplate{Images: []api.Image{api.Image(image.Ref)}, NodeNames: []string{b.node.Name}}
	harness.Must(b.t, b.cloud.Cluster.Client.Create(b.t.Context(), job))
	return job
}

// finish returns at the moment when a watcher sees the job succeed.
func (b *bench) finish(job client.Object) {
	for change := range b.changes.ResultChan() {
		seen, ok := change.Object.(*kubeedge.ImagePrePullJob)
		switch {
		case !ok || seen.UID != job.GetUID():
		case seen.Status.State == kubeedge.StateSuccessful:
			return
		case seen.Status.State == kubeedge.StateFailed:
			b.t.Fatalf("%s failed: %s", seen.Name, seen.Status.Reason)
		}
	}
	b.t.Fatalf("the watch on jobs has ended")
}

// deliver times a job from its creation to its final status.
func (b *bench) deliver(image harness.Image) time.Duration {
	start := time.Now()
	b.finish(b.submit(image))
	took := time.Since(start)
	b.require(image)
	return took
}

func (b *bench) bare(image harness.Image) time.Duration {
	start := time.Now()
	harness.Must(b.t, b.node.Runtime.Pull(image))
	took := time.Since(start)
	b.require(image)
	return took
}

func (b *bench) require(image harness.Image) {
	if !b.node.Runtime.Has(image) {
		b.t.Fatalf("%s is not in the runtime", image.Ref)
	}
}

// forget leaves the runtime without the image, and the disk with nothing to
// write, so that no round pays for the one before it.
func (b *bench) forget(image harness.Image) {
	b.node.Runtime.Remove(image)
	b.node.Runtime.DropLeases()
	b.node.Runtime.Collect()
	unix.Sync()
}

// link gives the node a new line to the registry, with nothing counted on it.
func (b *bench) link() *harness.Link {
	link := harness.NewLink(b.t, b.registry.Address)
	b.route(link.Address)
	return link
}

func (b *bench) route(address string) {
	b.node.Runtime.SetHosts(harness.RegistryName, "server = %q", "http://"+address)
}
