package budget

import (
	"strings"
	"testing"
	"time"

	"drayage.dev/drayage/pkg/messages"
)

const (
	daily    = 0b1111111
	sunday   = 0b0000001
	saturday = 0b1000000
)

func schedule(zone string, days, startMinute, endMinute uint32) *messages.Schedule {
	return &messages.Schedule{TimeZone: zone, Windows: []*messages.Window{{Days: days, Start: startMinute, End: endMinute}}}
}

func at(t *testing.T, moment string) time.Time {
	parsed, err := time.Parse("2006-01-02 15:04", moment)
	if err != nil {
		t.Fatal(err)
	}
	return parsed
}

// In 2030 Berlin's clocks skip 02:00 to 03:00 on Sunday 31 March, and repeat that hour on Sunday 27 October.
func TestHolds(t *testing.T) {
	const berlin = "Europe/Berlin"
	windows := func(schedules ...*messages.Schedule) *messages.Policy { return &messages.Policy{Schedules: schedules} }
	night, saturdayNight, atTwo := schedule(berlin, daily, 22*60, 6*60), schedule(berlin, saturday, 22*60, 6*60), schedule(berlin, sunday, 2*60, 3*60)
	for name, c := range map[string]struct {
		policy *messages.Policy
		utc    string
		used   int64
		want   string
	}{
		"no policy":                        {nil, "2030-01-01 12:00", 1 << 50, ""},
		"a minute before the window":       {windows(night), "2030-01-01 20:59", 0, "until Tue 2030-01-01 22:00 CET"},
		"at its start":                     {windows(night), "2030-01-01 21:00", 0, ""},
		"after midnight":                   {windows(night), "2030-01-02 04:59", 0, ""},
		"at its end":                       {windows(night), "2030-01-02 05:00", 0, "until Wed 2030-01-02 22:00 CET"},
		"in summer":                        {windows(night), "2030-07-01 20:00", 0, ""},
		"Saturday's runs into Sunday":      {windows(saturdayNight), "2030-01-06 03:00", 0, ""},
		"and not into Saturday's morning":  {windows(saturdayNight), "2030-01-05 03:00", 0, "until Sat 2030-01-05 22:00 CET"},
		"the short night ends by the wall": {windows(night), "2030-03-31 04:00", 0, "until Sun 2030-03-31 22:00 CEST"},
		"and so does the long one":         {windows(night), "2030-10-27 04:30", 0, ""},
		"an hour that is skipped":          {windows(atTwo), "2030-03-24 02:00", 0, "until Sun 2030-04-07 02:00 CEST"},
		"one that is repeated, first":      {windows(atTwo), "2030-10-27 00:30", 0, ""},
		"and second":                       {windows(atTwo), "2030-10-27 01:30", 0, ""},
		"a whole day":                      {windows(schedule(berlin, sunday, 0, 24*60)), "2030-01-06 22:59", 0, ""},
		"a day from noon":                  {windows(schedule(berlin, sunday, 720, 720)), "2030-01-07 10:59", 0, ""},
		"a zone off the hour":              {windows(schedule("Asia/Kathmandu", daily, 60, 120)), "2030-01-01 19:14", 0, "until Wed 2030-01-02 01:00 +0545"},
		"two policies must agree":          {windows(night, schedule("UTC", daily, 3*60, 12*60)), "2030-01-01 23:00", 0, "until Wed 2030-01-02 04:00 CET"},
		"two that never do":                {windows(night, schedule("UTC", daily, 9*60, 12*60)), "2030-01-01 23:00", 0, "never all open"},
		"a zone that is unknown":           {windows(schedule("Mars/Olympus", daily, 0, 24*60)), "2030-01-01 23:00", 0, "PolicyUnenforceable"},
		"a byte left":                      {&messages.Policy{MonthlyBytes: 100}, "2030-12-15 00:00", 99, ""},
		"none left":                        {&messages.Policy{MonthlyBytes: 100}, "2030-12-15 00:00", 100, "until Wed 2031-01-01 00:00 UTC"},
		"none left, and windows": {
			&messages.Policy{MonthlyBytes: 100, MonthTimeZone: berlin, Schedules: []*messages.Schedule{saturdayNight}}, "2030-12-15 00:00", 100, "until Sat 2031-01-04 22:00 CET",
		},
	} {
		if hold := rulesOf(c.policy).hold(at(t, c.utc), c.used); (hold == nil) != (c.want == "") || (hold != nil && !strings.Contains(hold.Error(), c.want)) {
			t.Errorf("%s: have %v, want %q", name, hold, c.want)
		}
	}
}

func TestMonthRolls(t *testing.T) {
	r, usage := rulesOf(&messages.Policy{MonthTimeZone: "Pacific/Auckland"}), &messages.Usage{Month: "2030-01", Bytes: 7}
	for name, c := range map[string]struct {
		utc     string
		vouched bool
		month   string
		bytes   int64
	}{
		"the month's last minute":               {"2030-01-31 10:59", false, "2030-01", 7},
		"the next one's first":                  {"2030-01-31 11:00", false, "2030-02", 0},
		"a boot in 1970":                        {"1970-01-01 00:00", false, "2030-01", 7},
		"a hub corrects a clock that ran ahead": {"2029-06-10 00:00", true, "2029-06", 7},
	} {
		if have := r.rolled(usage, at(t, c.utc), c.vouched); have.GetMonth() != c.month || have.GetBytes() != c.bytes {
			t.Errorf("%s: have %v", name, have)
		}
	}
}

func TestClockThatJumpsAheadGivesNoNewAllowance(t *testing.T) {
	r := rulesOf(nil)
	ahead := r.rolled(&messages.Usage{Month: "2030-01", Bytes: 7}, at(t, "2036-02-07 00:00"), false)
	ahead.Bytes += 2
	if back := r.rolled(ahead, at(t, "2030-01-20 00:00"), true); back.GetMonth() != "2030-01" || back.GetBytes() != 9 {
		t.Errorf("have %v", back)
	}
}
