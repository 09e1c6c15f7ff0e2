package manifest

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"drayage.dev/drayage/internal/base/imageref"
	"drayage.dev/drayage/internal/base/text"
	"drayage.dev/drayage/internal/finder"
)

// maxNotices keeps a file that is no manifest from filling the memory.
const maxNotices = 10_000

var (
	userInfo    = regexp.MustCompile(`//.*@`)
	hostAndPort = regexp.MustCompile(`^(localhost|[\w-]+(\.[\w-]+)+):\d{2,5}$`)
)

// Image is one that is wanted, with the first place that names it. Its JSON form is part of dray's output.
type Image struct {
	Image string `json:"image"`
	File  string `json:"file,omitempty"`
	Line  int    `json:"line,omitempty"`
	Field string `json:"field,omitempty"`
}

// Place is empty for an argument.
func (i Image) Place() string {
	if i.File == "" {
		return ""
	}
	return strings.TrimSuffix(fmt.Sprintf("%s:%d: %s", i.File, i.Line, i.Field), ": ")
}

// Notice is about a value that was left out, or about an image that will still need the registry.
type Notice struct {
	Image
	Why string `json:"why"`
}

// Wanted is images, each once however it is spelt, and what came with them. Set the first fields before adding any.
type Wanted struct {
	// EvenBuilt takes the images that Compose builds on the device too.
	EvenBuilt bool
	Scope     finder.Scope
	Exclude   imageref.Patterns

	Images []Image
	// Possible may be images, Compose makes Built on the device, and for Always the runtime asks the registry.
	Possible, Built, Always []Notice
	Secrets, Accounts       []string
	// Classes has the images of each RuntimeClass's Pods, spelt as in Images. Handlers has the handler of each class that the manifests define.
	Classes  map[string][]string
	Handlers map[string]string
	// Named counts the images that files have named, taken or not.
	Named int
	// ForPodman has the names with no registry in Quadlet units.
	ForPodman map[string]bool

	// known gives the spelling in Images of each full name.
	known map[string]string
	noted map[string]bool
	// units counts those that are being read, one within another, and played has the files that they have led to.
	units  int
	played map[string]bool
	// namedIn gives the files that name each full name outside a unit. It has "" for an argument or a name written in full.
	namedIn map[string][]string
	// file is that of the document that is being read.
	file string
	// unrendered is the first object whose images only its controller knows.
	unrendered *Notice
}

// AddImage takes an image that no file names.
func (w *Wanted) AddImage(image string) error {
	return w.add(image, func() Image { return Image{Image: image} })
}

// place is asked only for an image that is new, since finding a line is slow.
func (w *Wanted) add(image string, place func() Image) error {
	ref, err := imageref.Parse(image)
	if err != nil || w.Exclude.Match(image) {
		return err
	}
	if w.known == nil {
		w.known, w.namedIn, w.ForPodman = map[string]string{}, map[string][]string{}, map[string]bool{}
	}
	full := ref.String()
	switch {
	case !imageref.IsShort(image):
		w.namedIn[full] = []string{""}
	case w.units > 0:
		w.ForPodman[image] = true
	default:
		w.namedIn[full] = append(w.namedIn[full], w.file)
	}
	if w.known[full] == "" {
		w.known[full], w.Images = image, append(w.Images, place())
	}
	return nil
}

// OnlyForPodman reports whether one of Images is wanted only as a name in ForPodman.
func (w *Wanted) OnlyForPodman(image imageref.Ref) bool {
	return !slices.ContainsFunc(w.namedIn[image.String()], func(file string) bool { return file == "" || !w.played[realPath(file)] })
}

func (w *Wanted) note(list *[]Notice, image, why string, place func() Image) {
	if w.noted == nil {
		w.noted = map[string]bool{}
	}
	if key := image + " " + why; !w.noted[key] && len(*list) < maxNotices && !w.Exclude.Match(image) {
		w.noted[key], *list = true, append(*list, Notice{place(), why})
	}
}

// Read takes the images of files, directories and "-".
func (w *Wanted) Read(ctx context.Context, paths []string, recursive bool, stdin io.Reader) error {
	w.Classes, w.Handlers, w.played = map[string][]string{}, map[string]string{}, map[string]bool{}
	r := reader{recursive: recursive, stdin: stdin, forgiving: true, visit: func(d Document) error { return w.addFrom(ctx, d) }}
	r.visitUnit = (&quadlets{wanted: w, manifests: r, seen: map[string]bool{}}).add
	used, unused := map[string]bool{}, map[string]string{}
	if w.Scope == finder.Everywhere {
		r.build = func(path string, isDir bool) (bool, error) {
			return r.render(path, isDir, used, func(file, why string) { unused[file] = why })
		}
	}
	if err := r.read(paths); err != nil {
		return err
	}
	for _, file := range slices.Sorted(maps.Keys(unused)) {
		if !used[realPath(file)] {
			w.note(&w.Possible, file, unused[file], func() Image { return Image{Image: file, File: file, Line: 1} })
		}
	}
	if w.Named == 0 && w.unrendered != nil {
		return fmt.Errorf("%s: %s is not read, since %s", w.unrendered.Place(), w.unrendered.Image.Image, w.unrendered.Why)
	}
	// There is no doubt about an image that is taken anyway.
	taken := func(n Notice) bool {
		ref, err := imageref.Parse(n.Image.Image)
		return err == nil && w.known[ref.String()] != ""
	}
	w.Possible, w.Built = slices.DeleteFunc(w.Possible, taken), slices.DeleteFunc(w.Built, taken)
	return nil
}

func (w *Wanted) addFrom(ctx context.Context, d Document) error {
	w.file = d.File
	line, isLine := d.Value.(string)
	switch how := howToRender(d); {
	case isLine && hostAndPort.MatchString(line):
		return fmt.Errorf("%s is %q, which is a registry's address; add the image's path, or write docker.io/library/ before it if it is an image", d.image(line, nil).Place(), line)
	case isLine:
		return w.take(d, finder.Found{Findings: []finder.Finding{{Image: line, Required: true}}})
	case how != "":
		name := d.Text("kind") + "/" + d.name()
		place := func() Image { return d.image(name, nil) }
		w.note(&w.Possible, name, how, place)
		w.unrendered = cmp.Or(w.unrendered, &Notice{place(), how})
		return nil
	case d.Text("kind") == "RuntimeClass":
		w.Handlers[d.name()] = d.Text("handler")
		return nil
	case isCompose(d):
		return w.addCompose(ctx, d)
	case d.Text("kind") == "" && (w.Scope == finder.ImageFields || d.Text("Pulled") != ""): // Helm says first which chart it has pulled.
		return nil
	}
	return w.take(d, finder.In(d.Value, w.Scope))
}

func (d Document) image(name string, path Path) Image {
	return Image{Image: name, File: d.File, Line: d.Line(path), Field: path.String()}
}

func (d Document) name() string {
	object, _ := d.Value.(map[string]any)
	return Document{Value: object["metadata"]}.Text("name")
}

func (w *Wanted) take(d Document, found finder.Found) error {
	for _, f := range found.Findings {
		place := func() Image { return d.image(f.Image, f.Path) }
		switch {
		case f.Doubt != "":
			w.note(&w.Possible, f.Image, f.Doubt, place)
			continue
		case f.Always:
			w.note(&w.Always, f.Image, "the kubelet will still need the registry to start "+f.Image+
				", since its pull policy is Always, which is the default for :latest; set imagePullPolicy: IfNotPresent", place)
		}
		if err := w.addNamed(f.Image, place); err != nil {
			return err
		}
		if ref, _ := imageref.Parse(f.Image); f.RuntimeClass != "" && w.known[ref.String()] != "" {
			w.Classes[f.RuntimeClass] = union(w.Classes[f.RuntimeClass], []string{w.known[ref.String()]})
		}
	}
	w.Secrets, w.Accounts = union(w.Secrets, found.Secrets), union(w.Accounts, found.Accounts)
	return nil
}

// addNamed takes an image from a place where nothing else may stand.
func (w *Wanted) addNamed(image string, place func() Image) error {
	if w.Named++; w.add(image, place) != nil {
		return fmt.Errorf("%s is %q, which is no image; correct it, or set the value that the template left out", place().Place(), text.Clean(userInfo.ReplaceAllString(image, "//"), 200))
	}
	return nil
}

// union stops at far more names than a job takes.
func union(names, more []string) []string {
	const most = 1000
	for _, name := range more {
		if len(names) < most && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
