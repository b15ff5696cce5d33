package timespan

import (
	"strings"
	"testing"
	"time"
)

func TestParseAndFormat(t *testing.T) {
	for text, want := range map[string]time.Duration{"30d": 30 * day, "36h": 36 * time.Hour, "1h30m": 90 * time.Minute, "10s": 10 * time.Second, "0s": 0} {
		if got, err := Parse(text); err != nil || got != want || Format(got) != text {
			t.Errorf("%q is %v (%v) and is written as %q, want %v", text, got, err, Format(got), want)
		}
	}
	if got, err := Parse("1d12h"); err != nil || got != 36*time.Hour {
		t.Errorf("1d12h is %v (%v)", got, err)
	}
	for _, text := range []string{"", "2", "d", "-1h", "1d-1h", "1.5d", "2 hours", "1w", "99999d", "65535d2000000h"} {
		if got, err := Parse(text); err == nil {
			t.Errorf("%q is read as %v", text, got)
		}
	}
}

func TestTimesOfThePast(t *testing.T) {
	now := time.Date(2026, 12, 29, 10, 30, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"2h": "2026-12-29T07:30:00Z", "1d": "2026-12-28T09:30:00Z", "0": "2026-12-29T09:30:00Z", "2026-12-29T10:00:00.5+02:00": "2026-12-29T08:00:00.5Z",
		"10:05": "2026-12-29T09:05:00Z", "9:05:36": "2026-12-29T08:05:36Z", "2026-12-28 23:50": "2026-12-28T22:50:00Z", "2026-12-28": "2026-12-27T23:00:00Z",
		"2026-12-29T09:30:00.5Z": "2026-12-29T09:30:00Z", "0001-01-01T00:00:00Z": "1970-01-01T00:00:00Z",
		"10:31": "future", "2027-01-01T00:00:00Z": "future", "": "no time", "-2h": "no time", "25:00": "no time", "10": "no time",
	} {
		at, err := ParseLocal(text, now)
		if got := at.UTC().Format(time.RFC3339Nano); err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%q is %s, %v; want %s", text, got, err, want)
		}
	}
}
