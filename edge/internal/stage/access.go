package stage

import (
	"context"
	"errors"
	"math"

	"drayage.dev/drayage/edge/internal/cri"
	"drayage.dev/drayage/edge/internal/registry"
)

// Access is the runtime as staging sees it. Commands use it with no daemon running.
type Access struct {
	*cri.Runtime
	store    *containerd
	hostsDir string
}

// NewAccess prepares an Access. hostsDir, if set, overrides the runtime's own.
func NewAccess(rt *cri.Runtime, hostsDir string) *Access {
	return &Access{rt, newContainerd(rt), hostsDir}
}

// Leave lifts every pin of ours and frees all partial data, which nothing else would.
func (s *Access) Leave(ctx context.Context) error {
	setup, err := s.setup(ctx)
	if !setup.isContainerd {
		return err
	}
	leased, err := s.store.leased(ctx)
	for _, image := range leased {
		err = errors.Join(err, s.store.release(ctx, image, true))
	}
	return errors.Join(err, s.UnpinOthers(ctx, nil))
}

// Reach asks for an image's digest by the route that a pull would take, with no login.
func (s *Access) Reach(ctx context.Context, reference string) (digest string, _ error) {
	setup, err := s.setup(ctx)
	if err != nil {
		return "", err
	}
	name, _ := cri.Split(reference)
	repository := registry.New(name, setup.hostsDirs, nil, unmetered{})
	defer repository.Close()
	root, err := repository.Resolve(ctx, reference)
	return root.Digest.String(), err
}

type unmetered struct{}

func (unmetered) Piece() int { return math.MaxInt }
func (unmetered) Spend(int)  {}
