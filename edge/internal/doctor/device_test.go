package doctor

import (
	"testing"
	"time"
)

func TestClockIsJudgedAgainstTheHubsOrElseTheCalendar(t *testing.T) {
	now := time.Date(2030, time.January, 1, 0, 0, 0, 0, time.UTC)
	for _, c := range []struct {
		now  time.Time
		skew *time.Duration
		want grade
	}{
		{now, new(-time.Second), good}, {now, new(-time.Hour), warning}, {now, new(48 * time.Hour), bad}, {now, nil, warning}, {time.Unix(0, 0), nil, bad},
	} {
		if have := judgeClock(c.now, c.skew); have.grade != c.want {
			t.Errorf("want %s, have %v", c.want, have)
		}
	}
}
