package depot

import (
	"context"
	"time"

	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"google.golang.org/protobuf/proto"

	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/source"
	"drayage.dev/drayage/pkg/messages"
)

// signaturesLifetime has a fleet share one answer, and a kept task see a new signature at its next try. A retry asks anew.
const signaturesLifetime = 45 * time.Second

// signaturesOf gives those of a task's image, as a blob. The depot checks none, since the node takes nobody's word.
func (d *Depot) signaturesOf(ctx context.Context, t taskImage, root string) (ocispec.Descriptor, error) {
	if err := d.grant(ctx, &t); err != nil {
		return ocispec.Descriptor{}, err
	}
	if root != t.root.Digest.String() {
		return ocispec.Descriptor{}, refuse(reason.DepotUnavailable, "the hub's depot has other content under this name", "run dray pull")
	}
	data, err := d.signatures.get(ctx, t.access.key()+t.task, func() ([]byte, error) {
		ctx, cancel := context.WithTimeoutCause(d.life, grantTimeout, errNoAnswer)
		defer cancel()
		found, err := d.gatherSignatures(ctx, t)
		if err != nil && len(found.GetSignatures()) == 0 {
			return nil, err
		}
		return proto.MarshalOptions{}.MarshalAppend([]byte{}, found)
	})
	return ocispec.Descriptor{Size: int64(len(data)), Data: data}, err
}

func (d *Depot) gatherSignatures(ctx context.Context, t taskImage) (*messages.Signatures, error) {
	g, err := d.granted(ctx, t.access)
	if err != nil {
		return nil, err
	}
	hosts, err := d.hosts(ctx, t.access, g.login)
	if err != nil {
		return nil, err
	}
	neverEnough := func([]*messages.Signature) bool { return false }
	return source.GatherSignatures(ctx, hosts, source.Policy{}, neverEnough, func(s source.Source) (*messages.Signatures, error) {
		return s.Signatures(ctx, t.root.Digest)
	})
}
