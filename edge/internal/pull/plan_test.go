package pull

import (
	"fmt"
	"testing"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"pgregory.net/rapid"

	"drayage.dev/drayage/edge/internal/precheck"
	"drayage.dev/drayage/internal/oci"
)

func layerOf(blob, chain string, size int64) oci.Layer {
	return oci.Layer{Descriptor: ocispec.Descriptor{MediaType: ocispec.MediaTypeImageLayerGzip, Digest: digest.Digest(blob), Size: size}, Chain: digest.Digest(chain)}
}

func TestPlanCountsWhatIsMissingAndWhatIsSharedOnce(t *testing.T) {
	have := holdings{unpacked: 1, stored: map[digest.Digest]int64{"twice": 40}}
	own := planFor(oci.Image{Layers: []oci.Layer{
		layerOf("wasm", "", 7), layerOf("base", "1", 1000), layerOf("twice", "2", 100), layerOf("own", "3", 10), layerOf("twice", "4", 100),
	}}, have)
	for i, want := range []action{keepBlob, present, unpackBlob, unpackBlob, unpackBlob} {
		if own[i].action != want {
			t.Errorf("layer %d takes action %d", i, own[i].action)
		}
	}
	if need := own.needs().beyond(needs{}); need != (precheck.Need{Download: 7 + 60 + 10, Unpacked: 250 + 25 + 250}) || own.size() != 1217 {
		t.Errorf("it needs %+v of %d", need, own.size())
	}
	other := planFor(oci.Image{Layers: []oci.Layer{layerOf("base", "1", 1000), layerOf("twice", "2", 100), layerOf("theirs", "5", 20)}}, have)
	if need := other.needs().beyond(own.needs()); need != (precheck.Need{Download: 20, Unpacked: 50}) {
		t.Errorf("the other needs %+v besides", need)
	}
}

func TestAFlatStoreTakesTheLowerLayersAgainForEach(t *testing.T) {
	image := oci.Image{Layers: []oci.Layer{layerOf("base", "1", 1000), layerOf("middle", "2", 100), layerOf("top", "3", 10)}}
	if need := planFor(image, holdings{unpacked: 1, flat: true}).needs().beyond(needs{}); need.Unpacked != 2750+2775 {
		t.Errorf("it needs %+v", need)
	}
}

func TestHavingMoreNeverTakesMore(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var image oci.Image
		less, more := holdings{stored: map[digest.Digest]int64{}}, holdings{stored: map[digest.Digest]int64{}}
		for i, blob := range rapid.SliceOfN(rapid.Int64Range(1, 5), 1, 8).Draw(t, "blobs") {
			layer := layerOf(fmt.Sprint(blob), fmt.Sprint(i), 100*blob)
			less.stored[layer.Digest] = rapid.Int64Range(0, layer.Size).Draw(t, "stored")
			more.stored[layer.Digest] = rapid.Int64Range(less.stored[layer.Digest], 2*layer.Size).Draw(t, "stored later")
			image.Layers = append(image.Layers, layer)
		}
		less.unpacked = rapid.IntRange(0, len(image.Layers)).Draw(t, "unpacked")
		more.unpacked = rapid.IntRange(less.unpacked, len(image.Layers)).Draw(t, "unpacked later")
		before, after := planFor(image, less).needs().beyond(needs{}), planFor(image, more).needs().beyond(needs{})
		if after.Download < 0 || after.Download > before.Download || after.Unpacked > before.Unpacked || (more.unpacked == len(image.Layers)) != (after.Total() == 0) {
			t.Fatalf("it needed %+v, and then %+v", before, after)
		}
	})
}

func TestAdmissionToTheDisk(t *testing.T) {
	for state, want := range map[diskState]admission{
		{room: 100, own: 60, others: 40}:                admit,
		{room: -5, own: 0, others: 40}:                  admit,
		{room: 100, own: 60, others: 41, evictable: 99}: queue,
		{room: 100, own: 120, discardable: 20}:          queue,
		{room: 100, own: 120, evictable: 20}:            evict,
		{room: 100, own: 121, evictable: 20}:            refuse,
		{room: 100, own: 101, others: 1}:                refuse,
	} {
		if have := state.decide(); have != want {
			t.Errorf("%+v gives %d, want %d", state, have, want)
		}
	}
}
