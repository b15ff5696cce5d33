package decoding

import (
	"bytes"
	"encoding/json"
	"math"
	"net/http"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
)

const (
	// indicators are the characters without which no node or comment begins.
	indicators = ",:-?[{#"
	// indicatorBytes is what the parser needs for the up to three nodes behind an indicator,
	// and parserFactor for a byte of text.
	indicatorBytes, parserFactor = 600, 4
	// The conversion to JSON holds a tree, two sets of maps, and the text in several stages.
	yamlObjectBytes, yamlValueBytes, yamlFactor = 1000, 250, 6
	// mask stands for an indicator that seems to be text.
	mask = "\ue000"
	// saturated is past any budget, and far from overflowing.
	saturated = math.MaxInt32 << 8
)

// YAML measures a document for a consumer that converts it to JSON, and then needs w. Measuring
// takes memory too, which it reserves meanwhile. Errors are Statuses.
func YAML(req *http.Request, raw []byte, w Weights) (Measure, error) {
	w.Object, w.Value, w.Byte = w.Object+yamlObjectBytes, w.Value+yamlValueBytes, w.Byte+yamlFactor
	if json.Valid(raw) {
		w.Value += yamlValueBytes // keys are nodes too
		return Measure{Cost: JSON(raw, w), Text: int64(len(raw))}, nil
	}
	// A long text, such as a file in a ConfigMap, may be full of indicators that mean nothing. If the
	// parser finds all masks inside such texts, it reads the document itself in just the same way.
	if parseCost(raw) > budget.SmallBytes {
		if masked := maskTexts(raw); len(masked) > len(raw) {
			if m, err := measure(req, masked, w, true); apierrors.IsTooManyRequests(err) || err == nil && m.Cost < saturated {
				return m, err
			}
		}
	}
	return measure(req, raw, w, false)
}

// parseCost bounds the memory of a document's tree.
func parseCost(raw []byte) int64 {
	cost := parserFactor * int64(len(raw))
	for i, c := range raw {
		switch c {
		case '-', ':', '?':
			// Before a letter or a digit these are text, or part of an entry that a "," or a bracket began.
			if i+1 == len(raw) || !isAlphanumeric(raw[i+1]) {
				cost += indicatorBytes
			}
		case ',', '[', '{', '#':
			cost += indicatorBytes
		}
	}
	if bytes.Contains(raw, []byte("%TAG")) || !utf8.Valid(raw) { // each tag may repeat a directive's prefix
		cost += int64(len(raw)) * int64(bytes.Count(raw, []byte("!")))
	}
	return cost
}

func isAlphanumeric(c byte) bool { return '0' <= c && c <= '9' || 'a' <= c|0x20 && c|0x20 <= 'z' }

// maskTexts replaces the indicators in what looks like blocks of text and quoted texts.
func maskTexts(raw []byte) []byte {
	var out []byte
	copied := 0
	for i := 2; i < len(raw); i++ {
		if raw[i-1] != ' ' || raw[i-2] != ':' && raw[i-2] != '-' {
			continue
		}
		start, end := i+1, i+1
		switch raw[i] {
		case '"', '\'':
			end += quoteLength(raw[start:], raw[i])
		case '|', '>':
			if header := bytes.IndexByte(raw[i:min(i+len("|+2 \r\n"), len(raw))], '\n'); header > 0 {
				start = i + header
				end = start + blockLength(raw[start:])
			}
		default:
			continue
		}
		out = append(out, raw[copied:start]...)
		for _, c := range raw[start:end] {
			if strings.IndexByte(indicators, c) >= 0 {
				out = append(out, mask...)
			} else {
				out = append(out, c)
			}
		}
		copied, i = end, max(i, end-1)
	}
	if copied == 0 {
		return raw
	}
	return append(out, raw[copied:]...)
}

// quoteLength returns the length of a text up to its closing quote.
func quoteLength(text []byte, quote byte) int {
	for i := 0; i < len(text); i++ {
		if quote == '"' && text[i] == '\\' || quote == '\'' && bytes.HasPrefix(text[i:], []byte("''")) {
			i++
		} else if text[i] == quote {
			return i
		}
	}
	return len(text)
}

// blockLength returns the length of the lines that are indented at least as far as the first with text.
func blockLength(text []byte) (length int) {
	first := 0
	for line := range bytes.Lines(text) {
		if len(bytes.TrimSpace(line)) > 0 {
			indent := len(line) - len(bytes.TrimLeft(line, " "))
			if indent < max(first, 1) {
				break
			} else if first == 0 {
				first = indent
			}
		}
		length += len(line)
	}
	return length
}

// measure parses a document. A masked one is saturated if a mask may have hidden a real indicator.
func measure(req *http.Request, raw []byte, w Weights, masked bool) (Measure, error) {
	parsing := parseCost(raw)
	if err := Reserve(req, parsing); err != nil {
		return Measure{}, err
	}
	defer budget.From(req.Context()).Release(parsing)
	var document yaml.Node
	if err := yaml.Unmarshal(raw, &document); err != nil {
		return Measure{}, apistatus.BadRequest("the body does not parse as YAML: %.300v", err)
	}
	anchored := map[*yaml.Node]Measure{} // an anchor comes before its aliases
	var walk func(*yaml.Node) Measure
	walk = func(n *yaml.Node) Measure {
		if n.Alias != nil {
			return anchored[n.Alias]
		}
		m := Measure{Cost: w.Value + w.Byte*quotedLength(n.Value) + int64(len(n.Tag)), Text: max(1, int64(len(n.Value)))}
		if n.Kind == yaml.MappingNode {
			m.Cost = w.Object
		}
		const text = yaml.LiteralStyle | yaml.FoldedStyle | yaml.SingleQuotedStyle | yaml.DoubleQuotedStyle
		if masked {
			masks := int64(strings.Count(n.Value, mask))
			m.Text -= masks * int64(len(mask)-1)
			if masks > 0 && n.Style&text == 0 {
				m.Cost = saturated
			}
		}
		for _, child := range n.Content {
			part := walk(child)
			m = Measure{Cost: min(m.Cost+part.Cost, saturated), Text: min(m.Text+part.Text, saturated), levels: max(m.levels, part.levels+1)}
		}
		if m.levels > shallowLevels { // each byte may come to stand on a line of its own
			m.Cost = min(m.Cost+m.Text/levelsPerCopy+m.Text*w.Indent, saturated)
		}
		if n.Anchor != "" {
			anchored[n] = m
		}
		return m
	}
	return walk(&document), nil
}
