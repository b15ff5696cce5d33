// Package timespan reads lengths of time as people write them: Go's durations, which may start with days.
package timespan

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

// ErrSyntax is the error of Parse. It does not quote the text.
var ErrSyntax = errors.New("no span of time; write it as 30d, 12h or 90m")

// Parse reads a span such as 30d, 1d12h or 90m. It is never negative.
func Parse(text string) (span time.Duration, err error) {
	rest := text
	if digits, after, hasDays := strings.Cut(text, "d"); hasDays {
		var days uint64
		days, err = strconv.ParseUint(digits, 10, 16)
		span, rest = time.Duration(days)*day, cmp.Or(after, "0")
	}
	more, restErr := time.ParseDuration(rest)
	if err != nil || restErr != nil || more < 0 || span+more < 0 {
		return 0, ErrSyntax
	}
	return span + more, nil
}

// Format returns the shortest text that Parse reads as span.
func Format(span time.Duration) string {
	switch text := span.String(); {
	case span > 0 && span%day == 0:
		return fmt.Sprintf("%dd", span/day)
	case strings.HasSuffix(text, "h0m0s"):
		return strings.TrimSuffix(text, "0m0s")
	case strings.HasSuffix(text, "m0s"):
		return strings.TrimSuffix(text, "0s")
	default:
		return text
	}
}

// Flag is a pflag.Value that holds a span: fs.Var((*timespan.Flag)(&ttl), ...).
type Flag time.Duration

// Set implements pflag.Value.
func (f *Flag) Set(text string) error {
	span, err := Parse(text)
	if err != nil {
		return fmt.Errorf("that is %w", err)
	}
	*f = Flag(span)
	return nil
}

func (f *Flag) String() string { return Format(time.Duration(*f)) }

// Type implements pflag.Value.
func (*Flag) Type() string { return "duration" }
