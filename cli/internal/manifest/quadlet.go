package manifest

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// localImage is one that Podman takes from the device itself.
var localImage = regexp.MustCompile(`^(localhost/|(oci|oci-archive|docker-archive|docker-daemon|containers-storage|dir):(/|\.|localhost/))`)

func isQuadlet(path string) bool {
	return slices.Contains([]string{".container", ".image", ".kube", ".volume"}, filepath.Ext(path))
}

// quadlets finds the images of Podman's systemd units.
type quadlets struct {
	wanted *Wanted
	// manifests reads the files of .kube units.
	manifests reader
	// seen has the units that others have referred to.
	seen map[string]bool
}

func (q *quadlets) add(file string, u unit) (err error) {
	q.wanted.units++
	defer func() { q.wanted.units-- }()
	dropIn := reader{forgiving: true, visitUnit: func(_ string, more unit) error { u = append(u, more...); return nil }, visit: func(Document) error { return nil }}
	if isQuadlet(file) {
		for _, name := range dropIns(file) {
			err = cmp.Or(err, dropIn.readFile(name))
		}
	}
	container, pulled := u.last("Container.Image"), u.last("Image.Image")
	err = cmp.Or(err, q.addImage(file, container, slices.Contains([]string{"always", "newer"}, u.last("Container.Pull").Image)),
		q.addImage(file, pulled, !slices.Contains([]string{"missing", "never"}, u.last("Image.Policy").Image)),
		q.addImage(file, u.last("Volume.Image"), false))
	for _, mount := range u.all("Container.Mount") {
		options := map[string]string{}
		for option := range strings.SplitSeq(mount.Image, ",") {
			key, value, _ := strings.Cut(option, "=")
			options[strings.TrimSpace(key)] = value
		}
		if mount.Image = cmp.Or(options["source"], options["src"]); options["type"] == "image" {
			err = cmp.Or(err, q.addImage(file, mount, false))
		} else {
			err = cmp.Or(err, q.addVolume(file, mount.Image))
		}
	}
	for _, volume := range u.all("Container.Volume") {
		name, _, _ := strings.Cut(volume.Image, ":")
		err = cmp.Or(err, q.addVolume(file, name))
	}
	for _, manifest := range u.all("Kube.Yaml") {
		err = cmp.Or(err, q.addManifest(file, manifest))
	}
	return err
}

// addImage takes a value that names an image, or another unit that does. asks means that Podman calls the registry at each start.
func (q *quadlets) addImage(file string, value Image, asks bool) error {
	if _, instance, _ := strings.Cut(strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)), "@"); instance != "" {
		value.Image = strings.NewReplacer("%i", instance, "%I", instance).Replace(value.Image)
	}
	value.Image = strings.TrimPrefix(value.Image, "docker://")
	w, image, place := q.wanted, value.Image, func() Image { return value }
	switch isFile := !strings.ContainsAny(image, "/:"); {
	case image == "":
	case strings.ContainsAny(image, "%$"):
		w.note(&w.Possible, image, "systemd fills it in on the device", place)
	case localImage.MatchString(image), isFile && strings.HasSuffix(image, ".build"):
		w.note(&w.Possible, image, "it comes from the device itself", place)
	case isFile && strings.HasSuffix(image, ".image"):
		if found, err := q.follow(file, image); found || err != nil {
			return err
		}
		w.note(&w.Possible, image, "that unit is not beside this one", place)
	default:
		if asks {
			w.note(&w.Always, image, "Podman will still ask the registry for "+image+" at each start; set Pull=never, or in an .image unit Policy=missing", place)
		}
		return w.addNamed(image, place)
	}
	return nil
}

// addVolume follows a .volume unit, which may be made from an image.
func (q *quadlets) addVolume(file, name string) (err error) {
	if filepath.Ext(name) == ".volume" && filepath.Base(name) == name {
		_, err = q.follow(file, name)
	}
	return err
}

// follow reads the unit of that name beside a file, if there is one.
func (q *quadlets) follow(file, name string) (found bool, _ error) {
	path := filepath.Join(filepath.Dir(file), name)
	if found = isRegular(path); !found || q.seen[path] {
		return found, nil
	}
	q.seen[path] = true
	return true, reader{forgiving: true, visitUnit: q.add}.readFile(path)
}

// addManifest also looks beside the unit for a file whose path is one of the device's.
func (q *quadlets) addManifest(file string, value Image) error {
	for _, path := range []string{value.Image, filepath.Base(value.Image)} {
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(file), path)
		}
		if isRegular(path) {
			q.wanted.played[realPath(path)] = true
			return q.manifests.readFile(path)
		}
	}
	q.wanted.note(&q.wanted.Possible, value.Image, "that manifest is not here; give it to -f too", func() Image { return value })
	return nil
}

func isRegular(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
