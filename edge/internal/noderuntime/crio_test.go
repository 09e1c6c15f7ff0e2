package noderuntime

import (
	"testing"
	"time"
)

func TestCRIOWaitsOnlyForAPodmanThatIsExpectedAndNotForEver(t *testing.T) {
	start := time.Unix(1, 0)
	for _, c := range []struct {
		served, listens, waits bool
	}{{false, false, false}, {true, false, true}, {false, true, true}} {
		outage, first := podmanOutage{expected: c.served}.failedAt(start, c.listens)
		outage, soon := outage.failedAt(start.Add(podmanPatience-time.Second), false)
		if _, late := outage.failedAt(start.Add(podmanPatience), c.listens); first != c.waits || soon != c.waits || late {
			t.Errorf("%+v: it waits at first %t, then %t, and at last %t", c, first, soon, late)
		}
	}
}
