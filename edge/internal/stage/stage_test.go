package stage

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/containerd/platforms"
	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"

	"drayage.dev/drayage/edge/internal/fault"
	"drayage.dev/drayage/edge/internal/precheck"
)

func TestChoose(t *testing.T) {
	for _, tc := range []struct{ node, entries, want string }{
		{"linux/amd64", "unknown/unknown linux/386 linux/amd64 linux/arm64", "linux/amd64"},
		{"linux/arm64", "linux/arm/v7 linux/arm64/v8", "linux/arm64/v8"},
		{"linux/arm/v7", "linux/arm/v5 linux/arm/v6 linux/arm64", "linux/arm/v6"},
		{"linux/amd64", "any linux/amd64", "linux/amd64"},
		{"linux/amd64", "linux/arm64 any", "any"},
		{"linux/arm/v7", "linux/amd64 unknown/unknown linux/arm64", "the node is linux/arm/v7 and the image is built for [linux/amd64, linux/arm64]"},
	} {
		var entries []ocispec.Descriptor
		for name := range strings.FieldsSeq(tc.entries) {
			entry := ocispec.Descriptor{MediaType: name}
			if name != "any" {
				entry.Platform = new(platforms.MustParse(name))
			}
			entries = append(entries, entry)
		}
		chosen, err := choose(entries, platforms.MustParse(tc.node))
		if chosen.MediaType != tc.want && (!fault.Is(err, "PlatformMismatch") || !strings.Contains(err.Error(), tc.want)) {
			t.Errorf("%+v: chose %q, %v", tc, chosen.MediaType, err)
		}
	}
}

func TestStackRefusesWhatIsNoImage(t *testing.T) {
	d := digest.FromString("layer")
	good := ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayerGzip, Digest: d, Size: 1}
	chart, path, negative := good, good, good
	chart.MediaType, path.Digest, negative.Size = "application/vnd.cncf.helm.chart.content.v1.tar+gzip", "sha256:../../x", -1
	for name, descriptors := range map[string][]ocispec.Descriptor{"a chart": {chart}, "a bad digest": {path}, "a bad size": {negative}, "too many": {good, good}} {
		if _, err := stack(descriptors, []digest.Digest{d}); !fault.Is(err, "InvalidImage") {
			t.Errorf("%s gives %v", name, err)
		}
	}
}

func TestNeedsCountWhatIsMissingAndWhatIsSharedOnce(t *testing.T) {
	gzipped := func(name string, size, have int64) layer {
		return layer{Descriptor: ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayerGzip, Digest: digest.Digest(name), Size: size}, chain: digest.Digest(name), have: have}
	}
	base := gzipped("base", 1000, 1000)
	base.unpacked = true
	l := newLedger()
	reserve := func(c *claim, want precheck.Need, layers ...layer) {
		t.Helper()
		_ = c.reserve(layers, func(have precheck.Need) error {
			if have != want {
				t.Errorf("have %+v, want %+v", have, want)
			}
			return nil
		})
	}
	a, b := l.open("a"), l.open("b")
	reserve(a, precheck.Need{Download: 60 + 10, Unpacked: 250 + 25}, base, gzipped("shared", 100, 40), gzipped("a", 10, 0))
	a.blob("shared").have.Add(20)
	reserve(b, precheck.Need{Download: 40 + 20, Unpacked: 250 + 50, Others: 10 + 25}, base, gzipped("shared", 100, 40), gzipped("b", 20, 0))
	if done := b.done(); done != 1060 || b.total != 1120 {
		t.Errorf("b has %d of %d", done, b.total)
	}
	a.close()
	b.close()
	reserve(l.open("c"), precheck.Need{}, base)
}

func TestOnlyUnwantedDataAges(t *testing.T) {
	before := map[string]time.Duration{"old": time.Hour, "wanted again": time.Hour, "gone": time.Hour}
	have := age(before, []digest.Digest{"old", "new", "wanted again"}, []string{"wanted again"}, time.Minute)
	if !maps.Equal(have, map[string]time.Duration{"old": time.Hour + time.Minute, "new": 0}) {
		t.Errorf("have %v", have)
	}
}
