// Package safetext makes text from objects safe to show in a terminal or a spreadsheet.
package safetext

import (
	"encoding/json"
	"fmt"
	"io"
	"net/netip"
	"regexp"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// isUnsafe reports whether a terminal may act on r, and not just show it.
func isUnsafe(r rune) bool {
	return unicode.IsControl(r) || r >= '\u061c' && unicode.In(r, unicode.Bidi_Control, unicode.Zl, unicode.Zp)
}

// Line writes the control characters of text, line breaks and tabs included, as Go escapes.
func Line(text string) string {
	if utf8.ValidString(text) && !strings.ContainsFunc(text, isUnsafe) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if isUnsafe(r) {
			out.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}

// Say prints one Line of progress or of a result. A failure to print stops nothing, since what it tells of has happened.
func Say(out io.Writer, format string, args ...any) {
	_, _ = fmt.Fprintln(out, Line(fmt.Sprintf(format, args...)))
}

// JSON escapes the control characters that valid JSON may hold raw. The value stays the same.
func JSON(data []byte) []byte {
	out := make([]byte, 0, len(data))
	for _, r := range string(data) {
		if r >= 0x7f && isUnsafe(r) {
			out = fmt.Appendf(out, `\u%04x`, r)
		} else {
			out = utf8.AppendRune(out, r)
		}
	}
	return out
}

// Encode writes value as YAML if format is "yaml", and otherwise as indented JSON.
func Encode(out io.Writer, format string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	data = append(JSON(data), '\n')
	if err == nil && format == "yaml" {
		data, err = jsonscan.ToYAML(data)
	}
	if err == nil {
		_, err = out.Write(data)
	}
	return err
}

// Cells escapes the cells of a CSV file.
type Cells struct{ kept, converted, inner *regexp.Regexp }

// NewCells compiles the rules. Only a command that writes CSV pays for them.
func NewCells() Cells {
	return Cells{
		// Integers that survive a round trip, ages, amounts of memory, times in UTC, and hosts whose names start with a digit.
		kept: regexp.MustCompile(`^(0|[1-9]\d{0,10}|(\d+[smhdy])+|\d+[KMGTPE]i|\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ|\d[\w-]*(\.[\w-]+)+\.[a-z]{2,}([:/][\w./:@-]*)?)$`),
		// Where the comma is the decimal sign, a spreadsheet starts a new cell at a semicolon.
		inner: regexp.MustCompile(`;([ "]*[-=+@])`),
		// Words that are read as a date.
		converted: regexp.MustCompile(`(?i)^(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[-/., ]*\d[-/.,: \d]*\s*$`),
	}
}

// Text returns text as a cell that a spreadsheet neither runs nor converts: with a leading
// apostrophe unless it is known to be left alone.
func (c Cells) Text(text string) string {
	text = c.inner.ReplaceAllString(Line(text), ";'$1")
	first, _ := utf8.DecodeRuneInString(text)
	if text == "" || c.kept.MatchString(text) || isAddresses(text) || (first == '<' || unicode.IsLetter(first)) && !c.converted.MatchString(text) {
		return text
	}
	return "'" + text
}

// isAddresses reports whether text is a list of IP addresses, each of which may have a port or the length of a prefix.
func isAddresses(text string) bool {
	for address := range strings.SplitSeq(text, ",") {
		_, notPlain := netip.ParseAddr(address)
		_, noPort := netip.ParseAddrPort(address)
		_, noPrefix := netip.ParsePrefix(address)
		if notPlain != nil && noPort != nil && noPrefix != nil {
			return false
		}
	}
	return true
}
