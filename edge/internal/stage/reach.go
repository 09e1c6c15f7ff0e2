package stage

import (
	"context"
	"math"

	"drayage.dev/drayage/edge/internal/cri"
	"drayage.dev/drayage/edge/internal/registry"
)

// Reach asks for an image's digest by the route that a pull would take, with no
// login. It needs none of the Stager's disk, budget or site.
func (s *Stager) Reach(ctx context.Context, reference string) (digest string, _ error) {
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
