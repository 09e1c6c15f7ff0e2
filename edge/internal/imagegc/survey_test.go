package imagegc

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"drayage.dev/drayage/edge/internal/imagestore"
)

// labelled is a fake store of labels by image ID, with the real rules on top. Nothing else lasts from one step to the next.
type labelled struct {
	images     map[string]map[string]string
	containers []string
	needs      Needs
}

func newLabelled() *labelled {
	return &labelled{images: map[string]map[string]string{}, needs: Needs{Known: true}}
}

func nameOf(id string) string { return "a.example/" + id + ":1" }

func (l *labelled) edit(change func(catalog)) (written int) {
	var all []imagestore.Listed
	for id, labels := range l.images {
		all = append(all, imagestore.Listed{ID: id, Tags: []string{nameOf(id)}, Labels: maps.Clone(labels)})
	}
	c := readCatalog(all)
	change(c)
	for _, im := range c.images {
		written += len(c.changes(im))
		maps.Copy(l.images[im.ID], c.changes(im))
		maps.DeleteFunc(l.images[im.ID], func(_, value string) bool { return value == "" })
	}
	return written
}

func among(c catalog, ids []string) []*image {
	return slices.DeleteFunc(slices.Clone(c.images), func(im *image) bool { return !slices.Contains(ids, im.ID) })
}

func (l *labelled) deliver(origin Origin, ids ...string) {
	for _, id := range ids {
		if l.images[id] == nil {
			l.images[id] = Brought(nameOf(id), origin)
		}
		l.edit(func(c catalog) { among(c, []string{id})[0].retain(nameOf(id), origin) })
	}
}

func (l *labelled) note(r Release) {
	l.edit(func(c catalog) { c.note(r, among(c, r.Images)) })
}

func (l *labelled) complete(r Release) {
	l.deliver(Origin{Delivery: "shop/j", Series: r.Series, Key: r.Key}, r.Images...)
	l.note(r)
	l.sweep()
}

// sweep removes what has expired, and gives what is left.
func (l *labelled) sweep() (left []surveyed) {
	l.edit(func(c catalog) { left = c.survey(l.containers, l.needs) })
	return slices.DeleteFunc(left, func(s surveyed) bool {
		if s.expired {
			delete(l.images, s.ID)
		}
		return s.expired
	})
}

// play follows steps such as "till 2 keep=1: db app2", "run: db", "job: app1", and "has: db app2", which it checks.
// A release with "again" is only noted, as after a restart, and one with "partly" is not whole.
func (l *labelled) play(t *testing.T, steps ...string) {
	t.Helper()
	for _, step := range steps {
		head, rest, _ := strings.Cut(step, ":")
		words, ids := strings.Fields(head), strings.Fields(rest)
		switch words[0] {
		case "has":
			if have := slices.Sorted(maps.Keys(l.images)); !slices.Equal(have, slices.Sorted(slices.Values(ids))) {
				t.Fatalf("at %q it has %v", step, have)
			}
		case "run":
			l.containers = ids
		case "pause":
			l.images[ids[0]] = map[string]string{pauseLabel: "true"}
		case "needs":
			l.needs.Images = ids
		case "foreign":
			l.images[ids[0]] = map[string]string{}
		case "job":
			l.deliver(Origin{Delivery: "shop/j"}, ids...)
		case "import":
			l.deliver(Origin{Delivery: Imported}, ids...)
		case "retire":
			l.edit(func(c catalog) { c.retire(words[1], words[2]) })
		default:
			r := Release{Series: words[0], Key: strings.Trim(words[1], "-"), Images: ids, Standing: strings.Contains(head, "kept")}
			for _, word := range words[2:] {
				var n int32
				if _, err := fmt.Sscanf(word, "keep=%d", &n); err == nil {
					r.KeepPrevious = &n
				}
				if key, ok := strings.CutPrefix(word, "withdraws="); ok {
					r.Withdraws = key
				}
			}
			if !slices.Contains(words, "again") {
				l.deliver(Origin{Delivery: "shop/j", Series: r.Series, Key: r.Key}, ids...)
			}
			if !slices.Contains(words, "partly") {
				l.note(r)
			}
		}
		l.sweep()
	}
}

func TestWhatASeriesLeavesOnANode(t *testing.T) {
	for name, steps := range map[string][]string{
		"a release in use stays whole, and stays after its containers until another has run": {
			"till 1 keep=1: db app1 cron1", "run: db app1", "till 2 keep=1: db app2 cron2", "till 3 keep=1: db app3", "till 4 keep=1: db app4",
			"has: db app1 cron1 app3 app4", "run:", "has: db app1 cron1 app3 app4", "run: db", "has: db app1 cron1 app3 app4",
			"run: db app4", "has: db app1 cron1 app3 app4", "till 5 keep=1: db app5", "has: db app4 app5",
		},
		"with none to keep": {
			"till 1 keep=0: app1 cron1", "run: app1", "till 2 keep=0: app2", "run:", "has: app1 cron1 app2", "run: app2", "has: app2",
		},
		"the pause image keeps no release in use": {
			"pause: pause", "run: pause", "till 1 keep=0: app1 pause", "till 2 keep=0: app2", "has: app2 pause",
		},
		"only the images that have no container differ": {
			"till 1 keep=0: app cron1", "run: app", "till 2 keep=0: app cron2", "till 3 keep=0: app cron3", "has: app cron1 cron3",
			"run: app cron3", "has: app cron3",
		},
		"the kubelet has brought the image that runs": {
			"foreign: app1", "till 1 keep=0: app1 cron1", "run: app1", "till 2 keep=0: app2", "has: app1 cron1 app2", "run: app2", "has: app1 app2",
		},
		"a rollback": {
			"till 1 keep=2: a", "till 2 keep=2: b", "till 3/01 keep=2: bad cron", "run: bad", "till 4 keep=2 withdraws=3: b",
			"has: a b bad cron", "run:", "has: a b", "run: b", "till 5 keep=2: c", "has: a b c",
		},
		"a rollback of a rollback": {
			"till 1 keep=1: a", "till 2 keep=1: b", "run: b", "till 3 keep=1 withdraws=2: a", "till 4 keep=1 withdraws=3: b", "run:", "has: b",
		},
		"a rollback that only the containers show": {
			"till 1 keep=1: good", "run: good", "till 2 keep=1: bad", "run: good bad", "run: good", "till 3 keep=1: c", "run: c", "has: good bad c",
		},
		"an older kept release comes again": {
			"till 1 keep=0 kept: a", "needs: a", "till 2 keep=0: b", "till 1 keep=0 kept: a", "has: a b", "needs:", "has: b",
		},
		"the same images under a later key take no place": {
			"till 1 keep=1: a", "till 2 keep=1: b", "till 3 keep=1: b", "till 2 keep=1 again: b", "has: a b",
		},
		"a tag moves after its key":   {"till 1 keep=1: a", "till 2 keep=1: b", "till 3 keep=1: b", "till 3 keep=1: c", "has: b c"},
		"a release that is not whole": {"till 1 keep=0: a", "till 2 partly: b", "has: a b", "till 3 keep=0: c", "has: c"},
		"with no keepPrevious":        {"till 1: a", "till 2: b", "till 3: c", "has: a b c", "till 4 keep=1: d", "has: c d"},
		"two series": {
			"till 1 keep=0: db a", "pos 1 keep=0: db", "till 2 keep=0: b", "has: db b", "pos 2 keep=0: c", "has: b c",
		},
		"an import came first": {"import: a other", "till 1 keep=0: a", "till 2 keep=0: b", "has: b other"},
		"a job wants it too":   {"job: a", "till 1 keep=0: a b", "job: b", "till 2 keep=0: c", "has: a b c"},
		"a retirement": {
			"till 1: a", "till 2: b db cron", "pos 1: db", "till 3 partly: c", "run: b", "retire till 4:", "has: b db",
			"till 2 again: b db", "run:", "has: db", "till 5: db d", "retire till 4:", "retire pos 2:", "has: db d", "retire till 5:", "has:",
		},
	} {
		t.Run(name, func(t *testing.T) { newLabelled().play(t, steps...) })
	}
}

func TestKeptDeliveryGainsKeepPreviousAndLosesIt(t *testing.T) {
	l := newLabelled()
	l.needs.Series = []string{"~till"}
	l.play(t, "~till -: c", "~till -: a", "~till -: b", "~till -: d", "~till 1 keep=1: d", "has: b d", "~till -: e", "~till -: f", "has: b d e f")
}

// These are the labels of ab83781, for a series whose kept delivery of the first release still stands.
func carriedNode() *labelled {
	l := newLabelled()
	for id, words := range map[string]string{
		"a": "release=1 standing=expired", "b": "release=2 standing=current", "c": "release=3 standing=current",
		"db": "release=3 standing=current", "half": "", "again": "release=1",
		"job": "release=1 standing=expired shared=job", "pos": "release=1 standing=expired shared=series",
	} {
		l.images[id] = map[string]string{"drayage.dev/brought": nameOf(id), "drayage.dev/delivery": "shop/j", "drayage.dev/series": "till"}
		for word := range strings.FieldsSeq(words) {
			name, value, _ := strings.Cut(word, "=")
			l.images[id]["drayage.dev/"+name] = value
		}
	}
	l.images["plain"] = map[string]string{"drayage.dev/brought": nameOf("plain"), "drayage.dev/delivery": "shop/j"}
	l.needs.Images = []string{"a"}
	return l
}

func TestUpgradeRemovesNothingAndLaterReleasesDo(t *testing.T) {
	const all = "has: a b c db half again job pos plain"
	for name, steps := range map[string][]string{
		"its tasks are noted under their keys": {
			all, "till 1 keep=0 kept again: a", all, "till - keep=1 kept again: c db", "till 3 keep=1 kept again: c db", all,
			"till 4 keep=1: d plain", "has: a c db d job pos plain", "needs:", "till 5 keep=0: e", "has: e job pos plain",
		},
		"its database is lost too": {"till 1 keep=0 kept: a db", all, "till 4 keep=1: d", "till 1 keep=0 kept: a db", "has: a c db d job pos plain"},
		"a release in use may have any later image": {
			"run: b", "till 4 keep=0: d", "has: a b c db d job pos plain", "run: d", "has: a d job pos plain",
		},
	} {
		t.Run(name, func(t *testing.T) { carriedNode().play(t, steps...) })
	}
	l := carriedNode()
	for _, s := range l.sweep() {
		if want := slices.Contains([]string{"a", "b", "c", "db"}, s.ID); s.prunable() == want {
			t.Errorf("%s is used by %v", s.ID, s.use)
		}
		if slices.ContainsFunc(carriedLabels(), func(name string) bool { return l.images[s.ID][name] != "" }) {
			t.Errorf("%s still has %v", s.ID, l.images[s.ID])
		}
	}
}

func TestWhatMayRemoveAnImage(t *testing.T) {
	const tag, pinned = "example.com/till:1", "example.com/till@sha256:0000000000000000000000000000000000000000000000000000000000000000"
	type node struct {
		imagestore.Listed
		containers []string
		needs      Needs
		// then is done to what the labels say.
		then func(catalog, *image)
	}
	retains := func(origin Origin) func(*node) {
		return func(n *node) { n.then = func(_ catalog, im *image) { im.retain(tag, origin) } }
	}
	whole := func(c catalog, im *image) { c.note(Release{Series: "~shop/till"}, []*image{im}) }
	old := func(labels map[string]string) func(*node) { return func(n *node) { n.Labels = labels } }
	const all, none = "prune reclaim", ""
	for name, c := range map[string]struct {
		edit func(*node)
		want string
	}{
		"nothing uses it":           {func(*node) {}, all},
		"a container, by ID":        {func(n *node) { n.containers = []string{"id"} }, none},
		"a container, by digest":    {func(n *node) { n.containers = []string{pinned} }, none},
		"a task":                    {func(n *node) { n.needs.Images = []string{tag} }, none},
		"a pin":                     {func(n *node) { n.Pinned = true }, none},
		"a pin that CRI ignores":    {func(n *node) { n.OthersPin = true }, none},
		"someone else's tag":        {func(n *node) { n.Tags = append(n.Tags, "example.com/till:mine") }, none},
		"not brought":               {func(n *node) { delete(n.Labels, broughtLabel) }, none},
		"a label of a later format": {func(n *node) { n.Labels[releasePrefix+"x"] = "[]" }, "prune"},
		"its kept delivery stands":  {func(n *node) { n.then, n.needs.Series = whole, []string{"~shop/till"} }, none},
		"its kept delivery is gone": {func(n *node) { n.then = whole }, all},
		"a successor in its series": {func(n *node) { n.needs.UnfinishedSeries = []string{"~shop/till"} }, "prune"},
		"one in its repository":     {func(n *node) { n.needs.UnfinishedImages = []string{"example.com/till:2"} }, "prune"},
		"another job has wanted it": {retains(Origin{Delivery: "shop/j"}), "prune"},
		"another without reclaim":   {retains(Origin{Series: "~shop/pos"}), "prune"},
		"another with reclaim":      {retains(Origin{Series: "~shop/pos", Reclaim: true}), all},
		"an import":                 {retains(Origin{Delivery: Imported}), all},
		"its series has ended":      {func(n *node) { n.then = func(c catalog, _ *image) { c.retire("~shop/till", "1") } }, "prune expiry"},
		"carried, with no series":   {old(map[string]string{oldReclaimLabel: tag}), all},
		"carried, expired":          {old(map[string]string{broughtLabel: tag, oldSeriesLabel: "s", oldStandingLabel: "expired"}), "prune expiry"},
		"carried, with another that reclaims": {
			old(map[string]string{oldReclaimLabel: tag, oldSeriesLabel: "s", oldStandingLabel: "expired", oldSharedLabel: "job"}), all,
		},
	} {
		n := node{then: func(catalog, *image) {}, Listed: imagestore.Listed{
			ID: "id", Tags: []string{tag}, RepoDigests: []string{pinned}, Labels: Brought(tag, Origin{Series: "~shop/till", Reclaim: true}),
		}}
		c.edit(&n)
		read := readCatalog([]imagestore.Listed{n.Listed})
		n.then(read, read.images[0])
		s := read.survey(n.containers, n.needs)[0]
		var may []string
		for i, allowed := range []bool{s.prunable(), s.expired, s.reclaimable} {
			if allowed {
				may = append(may, []string{"prune", "expiry", "reclaim"}[i])
			}
		}
		if have := strings.Join(may, " "); have != c.want {
			t.Errorf("%s: have %q, want %q", name, have, c.want)
		}
	}
}

func TestAShortNameThatIsNotResolvedYetNeedsEachImageThatItMayBe(t *testing.T) {
	images := []*image{{brought: []string{"a.example/shop/till:1", "b.example/till:0", "b.example/old-till:1"}}}
	if have := (Needs{ShortNames: []string{"till:1"}}).among(images); !slices.Equal(have.Images, []string{"a.example/shop/till:1", "b.example/till:1"}) {
		t.Errorf("it needs %v", have.Images)
	}
}
