package main

import (
	"errors"
	"fmt"
	"go/ast"
	"go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"path/filepath"
	"strconv"
	"strings"

	"drayage.dev/drayage/internal/base/text"
)

// Each line has a package, one of its constants, and what that limits. A name that ends in Bytes is a size.
const stated = `
# Jobs
cli/internal/dray maxImages Images in a job
cli/internal/series maxNodeNames Names of nodes in a job
cli/internal/manifest maxFileBytes A file for -f
pkg/jobs maxSandboxBytes A job's sandboxConfig
pkg/jobs maxHandlerBytes A job's runtimeHandlers
cloud/internal/pullsecret maxLoginBytes One set of credentials
pkg/jobs maxHistory Releases in a series' history
pkg/jobs maxHistoryBytes That history, beyond its last two releases
cloud/internal/adapter/kubeedge maxNodeStatusBytes The nodes in an ImagePrePullJob's status. The failed ones go first
# Images
internal/oci MaxDocumentBytes A manifest, an index or a config
internal/oci MaxValues Entries in all its lists and objects
internal/oci maxIndexDepth Indexes within each other
internal/oci MaxLayers Layers of an image
edge/internal/imagestore/containerd maxStacked Layers that overlayfs can mount
internal/oci maxKeptBytes An image's media types and URLs
cloud/internal/depot/deltas maxTarBytes A layer, uncompressed, of which a delta is made
# Nodes
pkg/messages MaxTasks Tasks on a node. Those that have ended give way first, and then newer ones wait
pkg/messages MaxHubFrameBytes Those tasks together
edge/internal/fetch maxLayers Layers in transit on a node
pkg/messages MaxRegistries Registries that a Podman node joins with
pkg/messages MaxSiteNodes Nodes that share at a site
pkg/messages MaxPeerAddresses Addresses on which a node listens for them
internal/nodeimages MaxImages Images in a node's inventory, which says if it has more
internal/nodeimages MaxBytes That inventory
pkg/messages MaxMessageBytes The message for an image. The rest is cut off
pkg/messages MaxLogBytes The log that dray logs gives
edge/internal/slots maxStarts Starts of an upgrade that power cuts may interrupt
internal/pki MaxPredecessors Rotations of the CA that a node may be behind
# Bundles
internal/bundle maxImages Images in a bundle
internal/bundle maxFiles Files in a bundle
edge/internal/bundles maxBundles Bundles that are plugged in
edge/internal/bundles maxDepth Directories between --bundle-dir and a bundle
edge/internal/bundles maxDirs Directories that are searched. edgecore status says if the search was cut short
edge/internal/bundles maxEntries Entries that are read of each
# Signatures
internal/signature MaxKeys Keys that are pinned on a device
internal/bundle MaxSigners Keys that sign one bundle
internal/signature MaxSignatures Signatures of one image, of which the last count
internal/registry maxReferrerPages Pages of its referrers
internal/signature MaxFileBytes A signature's manifest or file
internal/signature maxSignatureBytes What is signed in it
`

func limits(p *page) error {
	p.heading(1, "Limits")
	p.line("[The API](api.md) has the limits of each field, and [the hub](../dev/hub.md) those that guard its port.")
	for line := range strings.Lines(strings.TrimSpace(stated)) {
		if title, isTitle := strings.CutPrefix(strings.TrimSpace(line), "# "); isTitle {
			p.heading(2, title)
			p.table("What", "Limit")
			continue
		}
		words := strings.SplitN(line, " ", 3)
		value, err := constantIn(words[0], words[1])
		if err != nil {
			return err
		}
		shown := strconv.FormatInt(value, 10)
		if strings.HasSuffix(words[1], "Bytes") {
			shown = strings.Replace(text.Bytes(value), ".0 ", " ", 1)
		}
		p.row(words[2], shown)
	}
	return nil
}

// constantIn reads a package alone, so it knows only the constants that depend on no other.
func constantIn(dir, name string) (int64, error) {
	paths, err := filepath.Glob(filepath.Join(dir, "*.go"))
	positions := token.NewFileSet()
	var files []*ast.File
	for _, path := range paths {
		if !strings.HasSuffix(path, "_test.go") {
			file, parseErr := parser.ParseFile(positions, path, nil, parser.SkipObjectResolution)
			files, err = append(files, file), errors.Join(err, parseErr)
		}
	}
	if err != nil {
		return 0, err
	}
	checked, _ := (&types.Config{IgnoreFuncBodies: true, Error: func(error) {}}).Check(dir, positions, files, nil) // Each import is an error.
	if found, isConstant := checked.Scope().Lookup(name).(*types.Const); isConstant {
		if value, exact := constant.Int64Val(constant.ToInt(found.Val())); exact {
			return value, nil
		}
	}
	return 0, fmt.Errorf("%s has no whole constant %s", dir, name)
}
