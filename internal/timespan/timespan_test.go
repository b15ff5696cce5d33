package timespan

import (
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
