package timespan

import (
	"fmt"
	"time"
)

// clockSlack is how far a time may lie ahead and still be taken for now, since a client has a clock of its own.
const clockSlack = time.Second

// ParsePast reads a time in RFC 3339, or an age such as 2h. It refuses one in the future. Its errors quote the text.
func ParsePast(text string, now time.Time) (time.Time, error) {
	if age, err := Parse(text); err == nil && text != "" {
		return now.Add(-age), nil
	}
	t, err := time.Parse(time.RFC3339Nano, text)
	if err != nil {
		return t, fmt.Errorf("%.100q is no time; write it as 2026-12-29T10:00:00Z, or as an age such as 2h", text)
	}
	return notAfter(t, now, text)
}

// ParseLocal is ParsePast for people. It also reads a time of today such as 10:05, or 2026-12-29 10:05, in the zone of now.
func ParseLocal(text string, now time.Time) (time.Time, error) {
	for _, date := range []string{"", now.Format(time.DateOnly) + " "} {
		for _, layout := range []string{time.DateTime, "2006-01-02 15:04", "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
			if t, err := time.ParseInLocation(layout, date+text, now.Location()); err == nil {
				if date != "" && t.After(now.Add(clockSlack)) {
					return t, fmt.Errorf("%q lies in the future, since it is now %s; for yesterday, write \"%s %[1]s\"", text, now.Format(time.TimeOnly), now.AddDate(0, 0, -1).Format(time.DateOnly))
				}
				return notAfter(t, now, text)
			}
		}
	}
	if _, err := ParsePast(text, now.AddDate(10000, 0, 0)); err != nil {
		return time.Time{}, fmt.Errorf("%.100q is no time; write it as 10:05, \"2026-12-29 10:05\" or 2026-12-29T10:05:00Z, or as an age such as 2h", text)
	}
	return ParsePast(text, now)
}

func notAfter(t, now time.Time, text string) (time.Time, error) {
	switch {
	case t.After(now.Add(clockSlack)):
		return t, fmt.Errorf("%.100q lies in the future, since it is now %s; give an earlier time, or an age such as 2h", text, now.Format(time.RFC3339))
	case t.After(now):
		return now, nil
	case t.Unix() < 0: // the zero time would stand for the present
		return time.Unix(0, 0), nil
	}
	return t, nil
}
