package stage

import (
	"context"
	"fmt"
	"slices"
	"strings"

	containersapi "github.com/containerd/containerd/api/services/containers/v1"
	contentapi "github.com/containerd/containerd/api/services/content/v1"
	imagesapi "github.com/containerd/containerd/api/services/images/v1"
	introspectionapi "github.com/containerd/containerd/api/services/introspection/v1"
	leasesapi "github.com/containerd/containerd/api/services/leases/v1"
	snapshotsapi "github.com/containerd/containerd/api/services/snapshots/v1"
	"github.com/containerd/containerd/v2/core/content"
	"github.com/containerd/containerd/v2/core/content/proxy"
	"github.com/containerd/containerd/v2/core/leases"
	"github.com/containerd/containerd/v2/pkg/namespaces"
	"github.com/containerd/errdefs"
	"github.com/containerd/errdefs/pkg/errgrpc"
	"github.com/opencontainers/go-digest"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/fieldmaskpb"

	"drayage.dev/drayage/edge/internal/cri"
)

const (
	criNamespace = "k8s.io"
	// ownPrefix starts the names of our leases and ingests. Sharing containerd's
	// ingests would block the kubelet's pull of the same layer.
	ownPrefix = "drayage-"
)

// containerd is the part of its API that staging uses. Its errors are faults.
type containerd struct {
	runtime       *cri.Runtime
	content       content.Store
	images        imagesapi.ImagesClient
	containers    containersapi.ContainersClient
	leases        leasesapi.LeasesClient
	snapshots     snapshotsapi.SnapshotsClient
	introspection introspectionapi.IntrospectionClient
}

func newContainerd(runtime *cri.Runtime) *containerd {
	conn := runtime.Conn()
	return &containerd{
		runtime, proxy.NewContentStore(contentapi.NewContentClient(conn)), imagesapi.NewImagesClient(conn), containersapi.NewContainersClient(conn),
		leasesapi.NewLeasesClient(conn), snapshotsapi.NewSnapshotsClient(conn), introspectionapi.NewIntrospectionClient(conn),
	}
}

func inNamespace(ctx context.Context) context.Context {
	return namespaces.WithNamespace(ctx, criNamespace)
}

func ownName(d digest.Digest) string { return ownPrefix + d.Algorithm().String() + "-" + d.Encoded() }

func (c *containerd) blame(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	return c.runtime.Blame(ctx, errgrpc.ToGRPC(err))
}

// lease keeps what is written under the returned context until release. It has
// no expiry, since that would go by a wall clock that may be wrong.
func (c *containerd) lease(ctx context.Context, image digest.Digest) (context.Context, error) {
	ctx = inNamespace(ctx)
	_, err := c.leases.Create(ctx, &leasesapi.CreateRequest{ID: ownName(image)})
	if status.Code(err) == codes.AlreadyExists {
		err = nil
	}
	return leases.WithLease(ctx, ownName(image)), c.blame(ctx, err)
}

// hold puts a blob, be it whole, partial or yet to come, under the context's lease.
func (c *containerd) hold(ctx context.Context, blob digest.Digest) error {
	if err := c.holdResource(ctx, "ingests", ownName(blob)); err != nil {
		return err
	}
	return c.holdResource(ctx, "content", blob.String())
}

func (c *containerd) holdResource(ctx context.Context, kind, id string) error {
	lease, _ := leases.FromContext(ctx)
	_, err := c.leases.AddResource(ctx, &leasesapi.AddResourceRequest{ID: lease, Resource: &leasesapi.Resource{Type: kind, ID: id}})
	return c.blame(ctx, err)
}

// release ends a lease. With collect, it returns once the space is free.
func (c *containerd) release(ctx context.Context, image digest.Digest, collect bool) error {
	_, err := c.leases.Delete(inNamespace(ctx), &leasesapi.DeleteRequest{ID: ownName(image), Sync: collect})
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return c.blame(ctx, err)
}

// leased lists the images that have a lease of ours.
func (c *containerd) leased(ctx context.Context) ([]digest.Digest, error) {
	list, err := c.leases.List(inNamespace(ctx), &leasesapi.ListRequest{})
	var images []digest.Digest
	for _, lease := range list.GetLeases() {
		name, ours := strings.CutPrefix(lease.GetID(), ownPrefix)
		if image, err := digest.Parse(strings.Replace(name, "-", ":", 1)); ours && err == nil {
			images = append(images, image)
		}
	}
	return images, c.blame(ctx, err)
}

// survey fills in how much of each layer the node has, and leases that. It may
// belong to an image or a job that is about to go.
func (c *containerd) survey(ctx context.Context, layers []layer, snapshotter string) (_ []layer, err error) {
	for i := range layers {
		l := &layers[i]
		// A snapshot needs its parent, so none follows the first that is missing.
		if i == 0 || layers[i-1].unpacked {
			if l.unpacked, err = c.unpacked(ctx, *l, snapshotter); err != nil {
				return nil, err
			}
		}
		if l.have = l.Size; !l.unpacked {
			if l.have, err = c.stored(ctx, l.Digest); err != nil {
				return nil, err
			}
		}
		if !l.unpacked && l.have > 0 {
			if err := c.hold(ctx, l.Digest); err != nil {
				return nil, err
			}
		}
	}
	// A snapshot keeps its parents.
	for _, l := range slices.Backward(layers) {
		if l.unpacked {
			return layers, c.holdResource(ctx, "snapshots/"+snapshotter, l.chain.String())
		}
	}
	return layers, nil
}

// unpacked reports whether CRI would skip the layer. Its blob may be gone then,
// if the runtime discards unpacked layers.
func (c *containerd) unpacked(ctx context.Context, l layer, snapshotter string) (bool, error) {
	_, err := c.snapshots.Stat(ctx, &snapshotsapi.StatSnapshotRequest{Snapshotter: snapshotter, Key: l.chain.String()})
	if status.Code(err) == codes.NotFound {
		return false, nil
	}
	return err == nil, c.blame(ctx, err)
}

// stored gives the bytes of a blob that the content store has, whole or in part.
func (c *containerd) stored(ctx context.Context, blob digest.Digest) (int64, error) {
	info, err := c.content.Info(ctx, blob)
	if !errdefs.IsNotFound(err) {
		return info.Size, c.blame(ctx, err)
	}
	// An ingest that cannot be read counts for nothing, and is begun again when it is opened.
	partial, _ := c.content.Status(ctx, ownName(blob))
	return partial.Offset, nil
}

// tag points a name at what another names. An existing record keeps its
// labels, such as a pin.
func (c *containerd) tag(ctx context.Context, existing, name string) error {
	ctx = inNamespace(ctx)
	found, err := c.images.Get(ctx, &imagesapi.GetImageRequest{Name: existing})
	if err != nil {
		return c.blame(ctx, err)
	}
	image := &imagesapi.Image{Name: name, Target: found.GetImage().GetTarget(), Labels: map[string]string{"io.cri-containerd.image": "managed"}}
	if _, err = c.images.Create(ctx, &imagesapi.CreateImageRequest{Image: image}); status.Code(err) == codes.AlreadyExists {
		_, err = c.images.Update(ctx, &imagesapi.UpdateImageRequest{Image: image, UpdateMask: &fieldmaskpb.FieldMask{Paths: []string{"target"}}})
	}
	return c.blame(ctx, err)
}

// labelled lists the image records that have a label. Another runtime has none.
func (c *containerd) labelled(ctx context.Context, label string) ([]*imagesapi.Image, error) {
	list, err := c.images.List(inNamespace(ctx), &imagesapi.ListImagesRequest{Filters: []string{fmt.Sprintf("labels.%q", label)}})
	if status.Code(err) == codes.Unimplemented {
		return nil, nil
	}
	return list.GetImages(), err
}

// label sets labels on an image record, and removes those with an empty value.
// It sends the record's target along, without which containerd 2.4.2 crashes.
func (c *containerd) label(ctx context.Context, record *imagesapi.Image, labels map[string]string) error {
	mask := &fieldmaskpb.FieldMask{}
	for name := range labels {
		mask.Paths = append(mask.Paths, "labels."+name)
	}
	image := &imagesapi.Image{Name: record.GetName(), Target: record.GetTarget(), Labels: labels}
	_, err := c.images.Update(inNamespace(ctx), &imagesapi.UpdateImageRequest{Image: image, UpdateMask: mask})
	return err
}
