package depot

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"k8s.io/utils/lru"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/fault"
	"drayage.dev/drayage/internal/oci"
	"drayage.dev/drayage/internal/source"
)

const (
	// maxDocumentsBytes holds the manifests and configs of some thousands of images.
	maxDocumentsBytes = 32 << 20
	// maxDecoding bounds the memory when many nodes ask for a large manifest at once.
	maxDecoding = 4
)

// documentCache keeps manifests and configs in memory, by repository and digest, so that a full disk spends no quota.
type documentCache struct {
	recent *lru.Cache
	// mu guards bytes, and so every call that can evict.
	mu    sync.Mutex
	bytes int
}

func newDocumentCache() *documentCache {
	c := &documentCache{}
	c.recent = lru.NewWithEvictionFunc(0, func(_ lru.Key, data any) { c.bytes -= cap(data.([]byte)) })
	return c
}

func (c *documentCache) get(name imageref.Ref) []byte {
	cached, _ := c.recent.Get(name)
	data, _ := cached.([]byte)
	return data
}

func (c *documentCache) put(name imageref.Ref, data []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.recent.Remove(name)
	c.recent.Add(name, data)
	for c.bytes += cap(data); c.bytes > maxDocumentsBytes; {
		c.recent.RemoveOldest()
	}
}

// root describes the manifest that a name with a digest refers to, or is zero if it is not here.
func (c *documentCache) root(name imageref.Ref) ocispec.Descriptor {
	root, err := oci.Describe(c.get(name), name.Digest)
	if err != nil {
		return ocispec.Descriptor{}
	}
	return root
}

// document gives a manifest or a config of an image whose access has been granted.
func (d *Depot) document(ctx context.Context, a access, wanted ocispec.Descriptor) ([]byte, error) {
	name := a.name.At(wanted.Digest)
	if data := d.documents.get(name); data != nil {
		return data, nil
	}
	if data := oci.Embedded(wanted); data != nil {
		return data, nil
	}
	// Each access fetches for itself, since another's failure says nothing of its login.
	return d.fetches.get(ctx, a.key()+wanted.Digest.String(), func() ([]byte, error) {
		// Another request's fetch may have ended since the look above.
		if data := d.documents.get(name); data != nil {
			return data, nil
		}
		ctx, cancel := context.WithTimeout(d.life, grantTimeout)
		defer cancel()
		data, err := withGrant(ctx, d, a, false, func(s source.Source) ([]byte, error) { return source.ReadDocument(ctx, s, withoutURLs(wanted)) })
		if err == nil {
			d.documents.put(name, data)
		}
		return data, err
	})
}

// withoutURLs keeps a manifest's author from sending cloudcore to any address for a blob.
func withoutURLs(blob ocispec.Descriptor) ocispec.Descriptor {
	return ocispec.Descriptor{MediaType: blob.MediaType, Digest: blob.Digest, Size: blob.Size}
}

// withGrant asks the registry's hosts with the login that it has accepted, and finds one anew if that has expired.
func withGrant[T any](ctx context.Context, d *Depot, a access, suspect bool, ask func(source.Source) (T, error)) (answer T, err error) {
	for range 2 {
		g, grantErr := d.granted(ctx, a)
		if grantErr != nil {
			return answer, grantErr
		}
		answer, err = askHosts(ctx, d, a, g.login, suspect, ask)
		if !fault.Is(err, reason.Unauthorized) {
			break
		}
		d.grants.forget(a.key())
	}
	return answer, err
}

var errFound = errors.New("found")

// find looks for a digest among what a node of this platform needs of an image, and
// reads no further than it must. A document comes with its Data. It gives zero if there is none.
func (d *Depot) find(ctx context.Context, a access, root ocispec.Descriptor, platform oci.Platform, wanted digest.Digest) (found ocispec.Descriptor, _ error) {
	d.decoding <- struct{}{}
	defer func() { <-d.decoding }()
	image, err := oci.Load(root, platform, func(document ocispec.Descriptor) ([]byte, error) {
		<-d.decoding // A slow registry must not hold up other images.
		defer func() { d.decoding <- struct{}{} }()
		data, err := d.document(ctx, a, document)
		if err == nil && document.Digest == wanted {
			found = ocispec.Descriptor{Digest: wanted, Size: int64(len(data)), Data: data}
			return nil, errFound
		}
		return data, err
	})
	if errors.Is(err, errFound) {
		return found, nil
	}
	if i := slices.IndexFunc(image.Layers, func(l oci.Layer) bool { return l.Digest == wanted }); i >= 0 {
		found = withoutURLs(image.Layers[i].Descriptor)
	}
	return found, err
}
