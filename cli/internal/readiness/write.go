package readiness

import (
	"cmp"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"drayage.dev/drayage/internal/base/text"
)

// Write shows the report to a person.
func (r *Report) Write(w io.Writer, images int, now time.Time) error {
	_, err := fmt.Fprintf(w, "%d of %s ready with %s\n%s",
		r.ReadyNodes, text.Count(r.Nodes, "node"), text.Count(images, "image"), digestReport(r.Digests))
	if err != nil || len(r.NotReady) == 0 {
		return err
	}
	age := func(t time.Time) string { return duration.HumanDuration(max(now.Sub(t), 0)) }
	rows := [][]string{{}, {"NODE", "IMAGE", "STATE", "LAST KNOWN"}}
	for _, m := range r.NotReady {
		why, last := m.Reason, ""
		switch {
		case m.OfflineSince != nil:
			why += " for " + age(*m.OfflineSince)
		case m.Reason == noAnswer:
			why += " (the link may be slow)"
		}
		switch {
		case m.LastKnown != nil && m.LastKnown.Present:
			last = "had it " + age(m.LastKnown.Time) + " ago"
		case m.LastKnown != nil:
			last = "did not have it " + age(m.LastKnown.Time) + " ago"
		case m.answered():
			last = m.Message
		default:
			last = "unknown"
		}
		rows = append(rows, []string{m.Node, m.Image, why, last})
	}
	return text.Table(w, rows)
}

func digestReport(tags []Tag) (report string) {
	for _, tag := range tags {
		heading := "differs from node to node:"
		if tag.Wanted != "" {
			heading = fmt.Sprintf("is %s in %s, and the nodes have:", tag.Wanted, tag.Delivery)
		}
		report += "\n" + text.Printable(cmp.Or(tag.FullName, tag.Image)+" "+heading) + "\n"
		for _, digest := range slices.Sorted(maps.Keys(tag.Nodes)) {
			nodes := text.Count(len(tag.Nodes[digest]), "node") + ": " + text.Some(tag.Nodes[digest], 5)
			report += "  " + text.Printable(cmp.Or(digest, "an unknown digest")+" on "+nodes) + "\n"
		}
	}
	return report
}
