package progress

import (
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"drayage.dev/drayage/internal/text"
	"drayage.dev/drayage/pkg/jobs"
)

// staleAfter is longer than a node goes between reports while bytes arrive.
const staleAfter = 90 * time.Second

// paces holds each unfinished node's speed. A node reports in steps of up to a
// minute, so speed is taken from one step to the next and not from look to look.
type paces map[string]pace

type pace struct {
	bytes     int64
	at        time.Time
	perSecond float64
	// stepped means that at is when a report came, and not just the first look.
	stepped bool
}

func (p paces) next(nodes []jobs.NodeState, now time.Time) paces {
	next := paces{}
	for _, node := range nodes {
		if node.Phase.Ended() {
			continue
		}
		last, known := p[node.Name]
		switch {
		case !known || node.Reason != "" || node.BytesDone < last.bytes:
			last = pace{bytes: node.BytesDone, at: now}
		case node.BytesDone > last.bytes && !last.stepped:
			last = pace{bytes: node.BytesDone, at: now, stepped: true}
		case node.BytesDone > last.bytes:
			latest := float64(node.BytesDone-last.bytes) / max(now.Sub(last.at).Seconds(), 0.001)
			if last.perSecond > 0 {
				latest = (latest + last.perSecond) / 2
			}
			last = pace{node.BytesDone, now, latest, true}
		case now.Sub(last.at) > staleAfter:
			last.perSecond = 0
		}
		next[node.Name] = last
	}
	return next
}

func (p paces) total() (perSecond float64) {
	for _, node := range p {
		perSecond += node.perSecond
	}
	return perSecond
}

// outlook words a speed and the time that some bytes would take at it; nothing while it is not known.
func outlook(left int64, perSecond float64) string {
	if perSecond < 1 {
		return ""
	}
	const century = 100 * 365 * 24 * 3600
	return text.Bytes(int64(perSecond)) + "/s, " + duration.HumanDuration(time.Duration(min(float64(left)/perSecond+1, century))*time.Second) + " left"
}
