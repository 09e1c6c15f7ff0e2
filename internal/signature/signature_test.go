package signature_test

import (
	"bytes"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/opencontainers/go-digest"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"golang.org/x/text/encoding/unicode"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"drayage.dev/drayage/internal/base/reason"
	"drayage.dev/drayage/internal/signature"
	"drayage.dev/drayage/internal/signature/signaturetest"
	"drayage.dev/drayage/pkg/messages"
)

const image = "registry.example.com/shop/till:1"

var (
	root, other = digest.FromString("root"), digest.FromString("other")
	first, next = signaturetest.Signer("first"), signaturetest.Signer("next")
)

// written is what cosign 2.6.0 and 3.0.4 have put into a registry for one image.
type written struct {
	Root digest.Digest
	Keys map[string]string
	// Attached has the manifest or index under the tag of each case, whose name starts with that of its key.
	Attached map[string]digest.Digest
	Files    map[digest.Digest]string
}

func load(t testing.TB) (w written) {
	data, err := os.ReadFile("testdata/cosign.json")
	if err == nil {
		err = json.Unmarshal(data, &w)
	}
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func collect(files map[digest.Digest]string, top string) *messages.Signatures {
	c := &signature.Collector{Read: func(d ocispec.Descriptor) ([]byte, error) {
		if data, found := files[d.Digest]; found {
			return []byte(data), nil
		}
		return nil, nil
	}}
	_ = c.Add(ocispec.Descriptor{Data: []byte(top)}) // Read never fails.
	return &c.Found
}

func TestWhatCosignWritesMeetsOnlyItsOwnKeyAndDigest(t *testing.T) {
	w := load(t)
	for name, top := range w.Attached {
		found := collect(w.Files, w.Files[top])
		for keyName, text := range w.Keys {
			keys, err := signature.ParseKeys([]byte(text))
			rules := signature.Rules{{Keys: keys}}
			want := strings.HasPrefix(name, keyName+" ") && !strings.Contains(name, "attestation")
			if met := rules.Unmet(w.Root, found.GetSignatures()) == nil; met != want || err != nil || found.GetDamaged() {
				t.Errorf("%s with the key %s: met is %t; %v, %v", name, keyName, met, err, found)
			}
			if rules.Unmet(other, found.GetSignatures()) == nil {
				t.Errorf("%s passes for another image", name)
			}
		}
	}
	if len(w.Attached) < 2*len(w.Keys) {
		t.Errorf("there are only %d cases", len(w.Attached))
	}
}

func TestNoChangedBitPasses(t *testing.T) {
	w := load(t)
	keys, _ := signature.ParseKeys([]byte(w.Keys["p256"]))
	rapid.Check(t, func(t *rapid.T) {
		name := rapid.SampledFrom([]string{"p256 by cosign 2", "p256 by cosign 3"}).Draw(t, "format")
		s := collect(w.Files, w.Files[w.Attached[name]]).GetSignatures()[0]
		part := rapid.SampledFrom([][]byte{s.GetMessage(), s.GetValue()}).Draw(t, "part")
		part[rapid.IntRange(0, len(part)-1).Draw(t, "byte")] ^= 1 << rapid.IntRange(0, 7).Draw(t, "bit")
		if (signature.Rules{{Keys: keys}}).Unmet(w.Root, []*messages.Signature{s}) == nil {
			t.Fatal("it passes")
		}
	})
}

func TestEachRuleMustBeMetByAnyOfItsKeys(t *testing.T) {
	policy := []*messages.SignatureRule{signaturetest.Rule("registry.example.com/shop/*", first, next), signaturetest.Rule("*/till", "security")}
	naming := func(s signaturetest.Signer) *messages.Signature {
		return s.SignMessage(signature.Naming{Name: image, Digest: root, Time: time.Now()}.Message())
	}
	for _, c := range []struct {
		image      string
		pinned     []signature.Key
		signatures []*messages.Signature
		unmet      string
	}{
		{"registry.example.com/tools/debug:1", nil, nil, ""},
		{"registry.example.com/tools/debug:1", []signature.Key{first.Key()}, nil, "--trust-key"},
		{"registry.example.com/tools/debug:1", []signature.Key{first.Key()}, []*messages.Signature{naming(first)}, ""},
		{"registry.example.com/shop/stock@" + root.String(), nil, []*messages.Signature{next.Sign(root)}, ""},
		{image, nil, []*messages.Signature{first.Sign(root)}, "*/till in NodePolicy signed"},
		{image, nil, []*messages.Signature{first.Sign(root), signaturetest.Signer("security").Sign(root)}, ""},
		{image, nil, []*messages.Signature{first.Sign(other), signaturetest.Signer("security").Sign(root)}, "shop/*"},
		{image, []signature.Key{next.Key()}, []*messages.Signature{first.Sign(root), signaturetest.Signer("security").Sign(root)}, "--trust-key"},
	} {
		unmet := signature.RulesFor(c.pinned, policy, c.image).Unmet(root, c.signatures)
		if (unmet == nil) != (c.unmet == "") || (unmet != nil && !strings.Contains(unmet.Name, c.unmet)) {
			t.Errorf("%s: want %q unmet, have %+v", c.image, c.unmet, unmet)
		}
	}
}

func TestRefusalNamesTheImageTheRuleAndTheCause(t *testing.T) {
	keyless := next.Sign(root)
	keyless.Certificate = true
	with := func(s ...*messages.Signature) *messages.Signatures { return &messages.Signatures{Signatures: s} }
	rule := signature.RulesFor(nil, []*messages.SignatureRule{signaturetest.Rule("*", first)}, image)[0]
	for _, c := range []struct {
		found      *messages.Signatures
		why, cause string
	}{
		{nil, reason.SignatureMissing, "has no signature"},
		{with(first.SignMessage([]byte(`{"critical":{"type":"atomic container signature"}}`))), reason.SignatureMissing, "has no signature"},
		{with(next.Sign(root)), reason.SignatureInvalid, "1 signature by another key"},
		{with(first.Sign(other)), reason.SignatureInvalid, "of another image, " + other.String()[:19]},
		{&messages.Signatures{Damaged: true}, reason.SignatureInvalid, "damaged"},
		{with(keyless), reason.SignatureMissing, "only cosign's keys are supported"},
		{&messages.Signatures{Notation: true}, reason.SignatureMissing, "only cosign's keys are supported"},
		{&messages.Signatures{Truncated: true}, reason.SignatureMissing, "limits of 64 signatures"},
	} {
		refusal := rule.Refusal(image, root, c.found)
		for _, part := range []string{image, "NodePolicy signed", first.Key().String(), c.cause, reason.NextStep(c.why)} {
			if refusal.Reason != c.why || !strings.Contains(refusal.Message, part) || len(refusal.Message) > messages.MaxMessageBytes {
				t.Errorf("want %s with %q, have %v", c.why, part, refusal)
			}
		}
	}
	if refusal := (signature.Rule{}).Refusal(image, root, with(first.Sign(root))); refusal.Reason != reason.InvalidKey {
		t.Errorf("a rule with no key gives %v", refusal)
	}
}

func TestKeysAreReadAsPeopleSaveThem(t *testing.T) {
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(first.PEM())
	weak, _ := rsa.GenerateKey(rand.Reader, 1024) //nolint:gosec // It is to be refused.
	weakKey, _ := x509.MarshalPKIXPublicKey(weak.Public())
	for text, want := range map[string]string{
		first.PEM(): "", "\uFEFF" + strings.ReplaceAll(first.PEM(), "\n", "\r\n"): "", utf16: "", strings.TrimSpace(first.PEM()): "",
		"  " + strings.ReplaceAll(first.PEM(), "\n", " \n  "): "", "The shop's key\n" + first.PEM() + next.PEM(): "",
		"": "no PEM public key", strings.ReplaceAll(first.PEM(), "\n", " "): "with its line breaks",
		first.PEM() + next.PEM()[:60]:                                              "damaged",
		strings.ReplaceAll(first.PEM(), "PUBLIC", "ENCRYPTED SIGSTORE PRIVATE"):    "must stay secret",
		strings.ReplaceAll(first.PEM(), "PUBLIC KEY", "CERTIFICATE"):               "only keys are supported",
		string(pem.EncodeToMemory(&pem.Block{Type: "PUBLIC KEY", Bytes: weakKey})): "1024 bits",
		strings.Repeat(first.PEM(), signature.MaxKeys+1):                           "the limit is 16",
	} {
		path := filepath.Join(t.TempDir(), "cosign.pub")
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
		keys, err := signature.ReadKeys([]string{path})
		if (err == nil) != (want == "") || (err == nil && !bytes.Equal(keys[0], first.Key())) || (err != nil && !strings.Contains(err.Error(), want)) {
			t.Errorf("%q gives %v, %v", text, keys, err)
		}
	}
}

func TestOfManySignaturesTheNewestAreRead(t *testing.T) {
	files, manifest := map[digest.Digest]string{}, ocispec.Manifest{}
	for i := range 300 {
		s := signaturetest.Signer(fmt.Sprint(i)).Sign(root)
		files[digest.FromBytes(s.GetMessage())] = string(s.GetMessage())
		manifest.Layers = append(manifest.Layers, ocispec.Descriptor{
			MediaType: "application/vnd.dev.cosign.simplesigning.v1+json", Digest: digest.FromBytes(s.GetMessage()), Size: int64(len(s.GetMessage())),
			Annotations: map[string]string{"dev.cosignproject.cosign/signature": base64.StdEncoding.EncodeToString(s.GetValue())},
		})
	}
	data, _ := json.Marshal(manifest)
	found := collect(files, string(data))
	newest := signature.Rules{{Keys: []signature.Key{signaturetest.Signer("299").Key()}}}
	if len(found.GetSignatures()) != signature.MaxSignatures || !found.GetTruncated() || newest.Unmet(root, found.GetSignatures()) != nil {
		t.Errorf("%d are found, truncated: %t", len(found.GetSignatures()), found.GetTruncated())
	}
	if found := collect(nil, string(data)); len(found.GetSignatures()) > 0 || !found.GetDamaged() {
		t.Errorf("with no payload it finds %v", found)
	}
}

func TestAttachmentIsToldFromAnImageWhateverItsName(t *testing.T) {
	w := load(t)
	for name, top := range w.Attached {
		tag, _ := signature.Tags(w.Root)
		if subject, is := signature.Attachment("registry.example.com/till:"+tag, []byte(w.Files[top])); !is || subject != w.Root {
			t.Errorf("%s gives %s, %t", name, subject, is)
		}
	}
	for data, want := range map[string]bool{
		w.Files[w.Attached["p256 by cosign 2"]]: true, `{"subject":{"digest":"sha256:a"},"layers":[{"mediaType":"text/spdx"}]}`: true,
		`{"subject":{"digest":"sha256:a"},"layers":[{"mediaType":"application/vnd.oci.image.layer.v1.tar+gzip"}]}`: false,
		`{"manifests":[{"platform":{"os":"linux"}}]}`:                                                              false, "": false,
	} {
		if _, is := signature.Attachment(image, []byte(data)); is != want {
			t.Errorf("%s gives %t", data, is)
		}
	}
}

// FuzzCollector takes a manifest and the one file that it gets for any digest. Nothing but the genuine signatures may pass.
func FuzzCollector(f *testing.F) {
	w := load(f)
	keys, _ := signature.ParseKeys([]byte(w.Keys["ed"]))
	var genuine [][]byte
	for _, top := range w.Attached {
		for _, s := range collect(w.Files, w.Files[top]).GetSignatures() {
			genuine = append(genuine, s.GetMessage())
		}
	}
	for _, text := range w.Files {
		var m ocispec.Manifest
		if json.Unmarshal([]byte(text), &m) == nil && len(m.Layers) > 0 {
			f.Add([]byte(text), []byte(w.Files[m.Layers[0].Digest]))
		}
	}
	f.Fuzz(func(t *testing.T, manifest, file []byte) {
		c := &signature.Collector{Read: func(ocispec.Descriptor) ([]byte, error) { return file, nil }}
		signature.Attachment(string(file), manifest)
		if err := c.Add(ocispec.Descriptor{Data: manifest}); err != nil || len(c.Found.GetSignatures()) > signature.MaxSignatures {
			t.Fatal(err, len(c.Found.GetSignatures()))
		}
		rule := signature.Rule{Keys: keys}
		_ = rule.Refusal(image, w.Root, &c.Found)
		for _, s := range signature.Of(w.Root, c.Found.GetSignatures()) {
			if rule.Signed(s) && !slices.ContainsFunc(genuine, func(message []byte) bool { return bytes.Equal(message, s.GetMessage()) }) {
				t.Fatalf("%v passes", s)
			}
		}
	})
}

func FuzzKeysAndLists(f *testing.F) {
	list, _ := proto.Marshal(&messages.Signatures{Signatures: []*messages.Signature{first.Sign(root)}})
	f.Add(list)
	for _, text := range load(f).Keys {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		keys, _ := signature.ParseKeys(data)
		if (signature.Rule{Keys: append(keys, data)}).Signed(&messages.Signature{Message: data, Value: data}) {
			t.Fatal("a text is its own signature")
		}
		if found, _ := signature.Decode(bytes.NewReader(data)); len(signature.Of(root, found.GetSignatures())) > signature.MaxSignatures {
			t.Fatal("the limit is passed")
		}
	})
}
