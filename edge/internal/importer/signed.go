package importer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"drayage.dev/drayage/edge/internal/imagestore"
	"drayage.dev/drayage/edge/internal/store"
	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/base/text"
	"drayage.dev/drayage/internal/bundle"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/wake"
	"drayage.dev/drayage/pkg/messages"
)

// An import that has failed is tried again while its stick is in, since the runtime may have been down or the disk full.
const firstRetry, maxRetry = 5 * time.Second, time.Hour

// Signed imports by itself the images of plugged-in bundles whose names a pinned key has signed.
type Signed struct {
	Importer
	Log *slog.Logger
}

// Run works until ctx is done.
func (s Signed) Run(ctx context.Context) error {
	for tries := 0; ; tries++ {
		gained := s.Bundles.Gained()
		var retry <-chan time.Time
		s.Bundles.Use(func(path string, b *bundle.Bundle) []string {
			problems, failed := s.takeAll(ctx, path, b)
			if failed {
				retry = time.After(wake.Backoff{First: firstRetry, Max: maxRetry}.Delay(tries))
			}
			return problems
		})
		select {
		case <-ctx.Done():
			return nil
		case <-gained:
			tries = -1
		case <-retry:
		}
	}
}

func (s Signed) takeAll(ctx context.Context, path string, b *bundle.Bundle) (problems []string, failed bool) {
	signed := slices.DeleteFunc(slices.Clone(b.Images), func(image bundle.Image) bool { return !s.hasSignedName(image) })
	if others := len(b.Images) - len(signed); others > 0 && slices.ContainsFunc(b.Images, func(image bundle.Image) bool { return len(image.Signatures) > 0 }) {
		problems = append(problems, fmt.Sprintf("no key that is pinned here has signed the names of %s in it; run dray bundle --sign with the key %v", text.Count(others, "image"), s.Ledger.Keyring.Pinned))
	}
	if len(signed) == 0 {
		return problems, false
	}
	defer s.Done.Notify()
	for _, image := range signed {
		refusal, err := s.take(ctx, b, image)
		if err != nil {
			failed, refusal = true, reason.Line(fault.Of(err).Reason, fault.Of(err).Message)
		}
		if refusal != "" && ctx.Err() == nil {
			s.Log.Warn("an image of a signed bundle is not imported", "path", path, "image", image.Name, "cause", refusal)
			problems = append(problems, text.Clean(image.Name+": "+refusal, messages.MaxMessageBytes))
		}
	}
	return append(problems, s.missingPauseImage(ctx)), failed
}

// take imports one image, unless that would move its tag back.
func (s Signed) take(ctx context.Context, b *bundle.Bundle, image bundle.Image) (refusal string, _ error) {
	tag, have, err := s.look(ctx, image.Name)
	if err != nil {
		return "", err
	}
	if refusal = whyTooOld(image, tag, have); refusal != "" || isTaken(image, tag, have) {
		return refusal, nil
	}
	// A job may move the tag while the layers come.
	lookAgain := func(ctx context.Context) error {
		tag, have, err := s.look(ctx, image.Name)
		if err != nil {
			return err
		}
		if refusal = whyTooOld(image, tag, have); refusal != "" {
			return errors.New(refusal)
		}
		if image.Signed.Before(tag.Since) {
			return nil // It only mends the image that the tag has.
		}
		return s.Ledger.Importing(image.Name, image.Root.Digest, image.Signed)
	}
	switch err := s.importOne(ctx, b, image, false, lookAgain, func(event) {}); {
	case refusal != "":
		return refusal, nil
	case err != nil:
		return "", err
	}
	s.Log.Info("imported an image of a signed bundle", "image", image.Name, "digest", image.Root.Digest)
	return "", nil
}

// look gives what the ledger and the runtime have under a name now.
func (s Signed) look(ctx context.Context, name string) (tag store.Tag, have imagestore.Presence, err error) {
	if err = s.Ledger.Review(ctx); err == nil {
		have, err = s.Images.Lookup(ctx, imagestore.Image{Reference: name})
	}
	if have.Defect == nil {
		have.Defect = s.Ledger.Keyring.Unchecked(have.Digests, name)
	}
	return s.Ledger.Tags.Get(name), have, err
}

// whyTooOld is empty unless the image would move its tag back.
func whyTooOld(image bundle.Image, tag store.Tag, have imagestore.Presence) string {
	if imageref.DigestIn(image.Name) != "" || !image.Signed.Before(tag.Since) || slices.Contains(have.Digests, image.Root.Digest.String()) {
		return ""
	}
	return fmt.Sprintf("it was signed at %s, and the node has had another image under this tag since %s; make a new bundle, or run edgecore import as root to go back",
		image.Signed.UTC().Format(time.RFC3339), tag.Since.UTC().Format(time.RFC3339))
}

// isTaken reports whether an import has nothing to add. One that was interrupted has yet to hold its image.
func isTaken(image bundle.Image, tag store.Tag, have imagestore.Presence) bool {
	newer := imageref.DigestIn(image.Name) == "" && image.Signed.After(tag.Since)
	return have.Satisfies(image.Root.Digest.String()) && !newer && tag.Importing != image.Root.Digest
}
