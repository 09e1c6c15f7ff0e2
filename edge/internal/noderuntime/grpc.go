package noderuntime

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"

	"github.com/containerd/platforms"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/imagestore/containerd"
	"drayage.dev/drayage/edge/internal/imagestore/cri"
)

// criCertsDirs are where CRI-O and containerd keep registries' certificates. CRI does not say.
const criCertsDirs = "/etc/containers/certs.d:/etc/containerd/certs.d:/etc/docker/certs.d"

// grpcRuntime is a containerd, or another runtime that serves CRI.
type grpcRuntime struct {
	namespace  string
	hostsDirs  string
	cri        *cri.Client
	containerd *containerd.Detector
}

func dialGRPC(o containerd.Options, log *slog.Logger) (*grpcRuntime, error) {
	client, err := cri.Dial(o.Endpoint)
	if err != nil {
		return nil, err
	}
	return &grpcRuntime{o.Namespace, cmp.Or(o.HostsDirs, criCertsDirs), client, containerd.NewDetector(client, o, platforms.DefaultSpec(), log)}, nil
}

func (g *grpcRuntime) ping(ctx context.Context) error {
	if g.namespace != DefaultNamespace {
		return g.containerd.Ping(ctx)
	}
	return g.cri.Ping(ctx)
}

func (g *grpcRuntime) detect(ctx context.Context) (found detected, err error) {
	found.over, found.connection = g, g.cri.Connection()
	found.store, err = g.choose(ctx)
	return found, err
}

func (g *grpcRuntime) choose(ctx context.Context) (imagestore.Store, error) {
	if g.namespace != DefaultNamespace {
		return g.containerd.InNamespace(ctx)
	}
	info, err := g.cri.Describe(ctx)
	if err != nil {
		return nil, err
	}
	why := fmt.Sprintf("the runtime is %s and staging needs containerd's own API, so pulls are plain and do not resume", info.Name)
	if info.Name == "containerd" {
		if store, err := g.containerd.BehindCRI(ctx, info); !errors.Is(err, containerd.ErrNoAPI) {
			return store, err
		}
		why = "the runtime's socket serves CRI alone and staging needs containerd's own API; join with containerd's socket"
	}
	info.Namespace, info.NoFetching = DefaultNamespace, why
	return cri.Store{Client: g.cri, Described: info, Platform: platforms.DefaultSpec(), HostsDirs: filepath.SplitList(g.hostsDirs)}, nil
}
