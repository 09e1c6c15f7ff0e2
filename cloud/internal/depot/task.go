package depot

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/oci"
	api "drayage.dev/drayage/pkg/apis/drayage/v1alpha1"
	"drayage.dev/drayage/pkg/jobs"
)

// taskImage is an image of a node's own task.
type taskImage struct {
	node jobs.Assignee
	// task is the node's own ID for it.
	task     string
	slice    *api.ImageDeliverySlice
	name     api.ImageName
	registry string
	platform oci.Platform
	// access and root are set once the registry has let the task read the image.
	access access
	root   ocispec.Descriptor
}

// inDepot reports whether some replica's depot has read the image for this task.
func (t taskImage) inDepot() bool {
	return t.slice != nil && jobs.BindingOf(&t.slice.Spec, t.name).InDepot
}

// notYours invites another try, since this hub's cache may be behind the one that has sent the node its task.
func notYours() error {
	return busy(http.StatusForbidden, shortWait, "the hub's depot does not find this among the node's tasks")
}

func (d *Depot) taskImage(node jobs.Assignee, task, name, platform string) (taskImage, error) {
	slice := d.tasks.OpenTask(node, task)
	if slice == nil {
		return taskImage{}, notYours()
	}
	contents := slice.Spec.Contents()
	index := slices.IndexFunc(contents, func(c api.Content) bool {
		return c.FullName == name || (c.FullName == "" && imageref.Full(slice.Spec.NameOf(c.ImageName)) == name)
	})
	parsed, err := platforms.Parse(platform)
	if index < 0 || err != nil {
		return taskImage{}, notYours()
	}
	ref, _ := imageref.Parse(name) // It is one of the task's.
	return taskImage{
		node: node, task: task, slice: slice, name: contents[index].ImageName, registry: ref.Registry,
		platform: oci.Platform{Node: parsed, Any: slice.Spec.Work.AnyPlatform},
	}, nil
}

// grant has the registry allow the task its image.
func (d *Depot) grant(ctx context.Context, t *taskImage) (err error) {
	t.access, err = d.pinnedAccess(ctx, *t)
	if err != nil {
		return err
	}
	g, err := d.granted(ctx, t.access)
	t.root = g.root
	return err
}

// taskAccess is a task's access to a name in its image's registry, with the task's own Secrets.
func (d *Depot) taskAccess(ctx context.Context, t taskImage, name string) (access, error) {
	image := Image{Namespace: t.slice.Namespace, Task: t.slice.Spec.Task, Name: name, Secrets: t.slice.Spec.Work.PullSecrets, Naming: jobs.NamingOf(&t.slice.Spec, t.name)}
	return d.accessFor(ctx, image, time.Time{})
}

// pinnedAccess names a task's image by its digest.
func (d *Depot) pinnedAccess(ctx context.Context, t taskImage) (access, error) {
	spec := &t.slice.Spec
	a, err := d.taskAccess(ctx, t, spec.NameOf(t.name))
	if err != nil || a.name.Digest != "" {
		return a, err
	}
	// A digest that only nodes have reported counts for nothing here.
	if b := jobs.BindingOf(spec, t.name); b.InDepot {
		a.name = a.name.At(digest.Digest(cmp.Or(b.Fixed, b.Proposed)))
		return a, nil
	}
	// The leader has no word on the tag, so this replica asks. A retry asks anew.
	byTag := a
	byTag.round = t.task
	g, err := d.granted(ctx, byTag)
	a.name = a.name.At(g.root.Digest)
	return a, err
}
