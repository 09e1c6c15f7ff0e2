package dray

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	containerdlog "github.com/containerd/log"
	"github.com/containerd/platforms"
	ocispec "github.com/opencontainers/image-spec/specs-go/v1"
	"github.com/spf13/cobra"

	"drayage.dev/drayage/cli/internal/bundler"
	"drayage.dev/drayage/cli/internal/readiness"
	"drayage.dev/drayage/internal/base/text"
	"drayage.dev/drayage/internal/bundle"
	"drayage.dev/drayage/internal/command"
)

type bundleOptions struct {
	findFlags
	anyPlatform            bool
	job, to, hostsDirs     string
	platforms, since, sign []string
}

func bundleCommand(f *clusterFlags) *cobra.Command {
	var o bundleOptions
	cmd := &cobra.Command{
		Use:   "bundle [IMAGE...] [-f FILE|DIR|- | --job JOB] --platform OS/ARCH --to DIR",
		Short: "Write images to a directory, to carry them to a site",
		Long: "Bundle writes an OCI image layout, which a node reads from under its --bundle-dir or with edgecore import.\n" +
			"It uses Docker's credentials, and needs a cluster only for --job. Run it again to resume, mend or add to a bundle.",
		Example: "  dray bundle -f release.yaml --platform linux/arm64 --to /media/stick/release\n" +
			"  dray bundle --job till-43 --since registry.example.com/shop/till:42 --platform linux/amd64 --to E:\\release",
		Args: cobra.ArbitraryArgs, ValidArgsFunction: cobra.NoFileCompletions,
	}
	cmd.AddCommand(verifyCommand())
	o.add(cmd)
	output, flags := outputFlag(cmd), cmd.Flags()
	flags.StringVar(&o.job, "job", "", "a job's images, at the digests that it has fixed")
	flags.StringVar(&o.to, "to", "", "the bundle's directory")
	flags.StringSliceVar(&o.platforms, "platform", nil, "the nodes' platforms, such as linux/amd64; dray nodes -o wide shows them")
	flags.StringSliceVar(&o.since, "since", nil, "leave out the layers of a release that the site has: its images, its manifests or its bundle")
	flags.StringArrayVar(&o.sign, "sign", nil, "a cosign.key, or env://VARIABLE, to sign the names and digests with; a node that has pinned it imports the bundle by itself")
	flags.BoolVar(&o.anyPlatform, "any-platform", false, "accept an image that is built for another platform, for emulation or a wrong label")
	flags.StringVar(&o.hostsDirs, "registry-hosts-dir", "", "directories of hosts.toml files and certificates, for mirrors, private CAs and plain HTTP (default: Docker's certs.d)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// containerd's library would log whole URLs, signatures and all.
		containerdlog.L.Logger.SetOutput(io.Discard)
		written, err := o.write(cmd, f, args)
		switch {
		case err != nil:
			return err
		case output.structured():
			return writeStructured(cmd.OutOrStdout(), *output, written)
		}
		rows := [][]string{{"IMAGE", "DIGEST"}}
		for _, image := range written.Images {
			rows = append(rows, []string{image.Image, image.Digest})
		}
		line := fmt.Sprintf("%s has %s in %s, of which %s is new", o.to, text.Count(len(written.Images), "image"), text.Bytes(written.Bytes), text.Bytes(written.FetchedBytes))
		if written.OmittedBytes > 0 {
			line += fmt.Sprintf("; --since has left out %s", text.Bytes(written.OmittedBytes))
		}
		return errors.Join(text.Table(cmd.OutOrStdout(), rows), say(cmd, "%s", line))
	}
	return cmd
}

func parsePlatforms(names []string) (parsed []ocispec.Platform, _ error) {
	for _, name := range names {
		platform, err := platforms.Parse(strings.TrimSpace(name))
		// The library would fill in this machine's system or processor, which is not the nodes'.
		if err != nil || !strings.Contains(name, "/") {
			return nil, fmt.Errorf("--platform %q is no OS/ARCH; give one such as linux/amd64, linux/arm64 or linux/arm/v7", name)
		}
		parsed = append(parsed, platform)
	}
	return parsed, nil
}

func (o *bundleOptions) write(cmd *cobra.Command, f *clusterFlags, args []string) (written bundler.Written, err error) {
	switch {
	case o.to == "":
		return written, errors.New("say where the bundle goes with --to, such as --to /media/stick/release")
	case len(o.platforms) == 0:
		return written, errors.New("say what the nodes are with --platform, such as linux/amd64; dray nodes -o wide shows it")
	case o.job != "" && len(o.files.paths) > 0:
		return written, errors.New("--job does not go with -f; run this again to add those images to the bundle")
	}
	progress := command.NewProgress(cmd.ErrOrStderr())
	defer progress.Clear()
	b := &bundler.Bundler{AnyPlatform: o.anyPlatform, HostsDirs: filepath.SplitList(o.hostsDirs), Progress: progress.Show, Notice: func(line string) {
		progress.Clear()
		notice(cmd, "%s", line)
	}}
	if home, err := os.UserHomeDir(); err == nil && o.hostsDirs == "" {
		b.HostsDirs = []string{filepath.Join(home, ".docker", "certs.d"), "/etc/docker/certs.d"}
	}
	if b.Platforms, err = parsePlatforms(o.platforms); err != nil {
		return written, err
	}
	if b.Signers, err = readSigners(cmd, o.sign); err != nil {
		return written, fmt.Errorf("--sign: %w", err)
	}
	wanted, err := o.images(cmd, f, b, args)
	if err != nil {
		return written, err
	}
	for _, release := range o.since {
		if err := o.leaveOut(cmd, b, release); err != nil {
			return written, fmt.Errorf("--since: %w", err)
		}
	}
	written, err = b.Write(cmd.Context(), o.to, wanted)
	if whole, openErr := bundle.Open(o.to); err == nil && openErr == nil {
		noteGaps(b, whole.Images)
	}
	return written, err
}

func noteGaps(b *bundler.Bundler, images []bundle.Image) {
	if !slices.ContainsFunc(images, func(image bundle.Image) bool { return readiness.LooksLikePauseImage(image.Name) }) {
		b.Notice("the bundle has no pause image, and a node that lacks its own starts no Pod; " +
			"for such a node, add the one that dray nodes -o json or edgecore import names")
	}
	var unsigned []string
	for _, image := range images {
		if image.Signed.IsZero() {
			unsigned = append(unsigned, image.Name)
		}
	}
	if len(unsigned) > 0 && len(unsigned) < len(images) {
		b.Notice("no node imports " + text.Some(unsigned, 3) + " by itself, since only the bundle's other names are signed; add those again with --sign")
	}
}

// leaveOut reads one value of --since: a bundle, manifests, or else the name of an image.
func (o *bundleOptions) leaveOut(cmd *cobra.Command, b *bundler.Bundler, release string) error {
	var r findFlags
	args := []string{release}
	if info, err := os.Stat(release); err == nil {
		if _, err := os.Stat(filepath.Join(release, ocispec.ImageLayoutFile)); err == nil || (!info.IsDir() && filepath.Ext(release) == ".tar") {
			earlier, err := bundle.Open(release)
			if err != nil {
				return fmt.Errorf("%s: %w", release, err)
			}
			return b.SinceBundle(earlier)
		}
		r.files.paths, args = args, nil
	} else if slices.Contains([]string{".yaml", ".yml", ".json", ".tar"}, filepath.Ext(release)) {
		return err
	}
	images, open, err := r.toBundle(cmd, args)
	if err == nil {
		open = slices.DeleteFunc(open, func(short bundler.ShortName) bool { return o.exclude.Match(short.Name) })
		err = bundler.CheckShortNames(open, o.since, "to another --since", b.Notice)
	}
	for i := 0; i < len(images) && err == nil; i++ {
		err = b.Since(cmd.Context(), images[i].Name)
	}
	return err
}
