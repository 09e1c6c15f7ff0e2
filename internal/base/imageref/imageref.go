// Package imageref parses image names, for every program and in the runtime's way.
package imageref

import (
	"strings"

	"github.com/distribution/reference"
	"github.com/opencontainers/go-digest"

	_ "crypto/sha256" // A digest parses only if its hash is linked.
	_ "crypto/sha512"
)

// Ref is a fully qualified image name. It has a tag or a digest, never both.
type Ref struct {
	// Registry is a host, and Path the repository on it.
	Registry, Path string
	Tag            string
	Digest         digest.Digest
}

// Parse reads a name as it is written in a Pod. Of a tag and a digest, the digest counts.
func Parse(name string) (Ref, error) {
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return Ref{}, err
	}
	ref := Ref{Registry: reference.Domain(named), Path: reference.Path(named)}
	switch named := named.(type) {
	case reference.Digested:
		ref.Digest = named.Digest()
	case reference.Tagged:
		ref.Tag = named.Tag()
	}
	return ref, nil
}

// Repository is the name without its tag or digest.
func (r Ref) Repository() string { return r.Registry + "/" + r.Path }

// At names other content of the same repository. With no digest it gives r.
func (r Ref) At(content digest.Digest) Ref {
	if content != "" {
		r.Tag, r.Digest = "", content
	}
	return r
}

// String is the name under which the runtime lists the image.
func (r Ref) String() string {
	if r.Digest != "" {
		return r.Repository() + "@" + r.Digest.String()
	}
	return r.Repository() + ":" + r.Tag
}

// Written takes a name apart and fills in nothing, for a chart's values.
func Written(name string) (repository, tag string, content digest.Digest, _ error) {
	parsed, err := reference.Parse(name)
	if named, ok := parsed.(reference.Named); ok {
		repository = named.Name()
	}
	if tagged, ok := parsed.(reference.Tagged); ok {
		tag = tagged.Tag()
	}
	if digested, ok := parsed.(reference.Digested); ok {
		content = digested.Digest()
	}
	return repository, tag, content, err
}

// IsDigest reports whether text is a digest with a hash that can be computed. Most uses of any other would panic.
func IsDigest(text string) bool { return digest.Digest(text).Validate() == nil }

// Fits reports whether content is a digest that a name may stand for: one
// that parses and, if the name has a digest, that one.
func Fits(name, content string) bool {
	named := DigestIn(name)
	return IsDigest(content) && (named == "" || named == content)
}

// DigestIn gives the digest in a name that parses, or "". It is far quicker than Parse.
func DigestIn(name string) string {
	_, named, _ := strings.Cut(name, "@")
	return named
}

// Full gives an image's name in full, or as it is if it does not parse.
func Full[T ~string](image T) string {
	if ref, err := Parse(string(image)); err == nil {
		return ref.String()
	}
	return string(image)
}

// Qualify gives a short name in full, in the repository of another name. It gives "" unless that ends with the short name's own.
func Qualify(short, other string) string {
	ending, _, _, shortErr := Written(short)
	ref, err := Parse(other)
	if prefix, ends := strings.CutSuffix(ref.Repository(), "/"+ending); ends && shortErr == nil && err == nil {
		return Full(prefix + "/" + short)
	}
	return ""
}

// IsShort reports whether a name that parses leaves out its registry.
func IsShort(name string) bool {
	first, _, several := strings.Cut(name, "/")
	return !several || (!strings.ContainsAny(first, ".:") && first != "localhost" && first == strings.ToLower(first))
}
