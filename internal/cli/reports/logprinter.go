package reports

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

const logTimeLayout = "2006-01-02T15:04:05.000Z07:00"

// logPrinter prints lines to standard output, and all else to standard error. JSON has both.
type logPrinter struct {
	out    *bufio.Writer
	stderr io.Writer

	json, namespaces, timestamps bool
	// colours set the prefixes off. Text cannot have any, so a line that wraps cannot pass for another.
	colours  bool
	prefixes map[fleet.LogSource]string
	// gaps are those that are open, and losses the clusters in which lines may be missing for good.
	gaps   sets.Set[fleet.LogSource]
	losses sets.Set[string]
}

func newLogPrinter(c Command, o LogOptions) *logPrinter {
	file, isFile := c.Stdout.(*os.File)
	return &logPrinter{
		out: bufio.NewWriterSize(c.Stdout, 64<<10), stderr: c.Stderr, json: c.Output == "json", namespaces: o.Namespace == "", timestamps: o.Timestamps,
		colours:  isFile && term.IsTerminal(int(file.Fd())) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb",
		prefixes: map[fleet.LogSource]string{}, gaps: sets.New[fleet.LogSource](), losses: sets.New[string](),
	}
}

func (p *logPrinter) print(e *fleet.LogEvent) error {
	var notice string
	switch e.Type {
	case fleet.LogLine:
	case fleet.LogGap:
		p.gaps.Insert(e.LogSource)
		notice = fmt.Sprintf("Warning: cannot read %s: %s", e.LogSource, e.Message)
	case fleet.LogGapClosed:
		p.gaps.Delete(e.LogSource)
		notice = fmt.Sprintf("Reading %s again.", e.LogSource)
	case fleet.LogLoss:
		p.losses.Insert(e.Cluster)
		notice = fmt.Sprintf("Warning: %s: %s", e.LogSource, e.Message)
	case fleet.LogNote:
		notice = "Note: " + e.Message + "."
	case fleet.LogStart:
		clear(p.gaps) // the gateway tells again of those that last
		return nil
	case fleet.LogRemoved:
		p.gaps.Delete(e.LogSource)
		delete(p.prefixes, e.LogSource)
		return nil
	default:
		return nil
	}
	if p.json {
		p.printJSON(*e)
	} else if notice == "" {
		p.printLine(e)
	}
	if notice == "" {
		return nil
	}
	defer safetext.Say(p.stderr, "%s", notice)
	return p.flush()
}

func (p *logPrinter) printJSON(e fleet.LogEvent) {
	e.Position, e.PodID = "", 0
	shown := struct {
		fleet.LogEvent
		Text *string `json:"text,omitempty"`
	}{LogEvent: e}
	if e.Type == fleet.LogLine { // also an empty one has a text
		shown.Text = &e.Text
	}
	data, _ := json.Marshal(&shown) // it has been read from JSON
	_, _ = p.out.Write(append(safetext.JSON(data), '\n'))
}

func (p *logPrinter) printLine(e *fleet.LogEvent) {
	line := append(p.out.AvailableBuffer(), p.prefix(e.LogSource)...)
	if p.timestamps {
		line = append(e.Time.Local().AppendFormat(line, logTimeLayout), ' ')
	}
	for rest, more := e.Text, true; more; { // a tab only moves on, and stack traces need it
		var part string
		part, rest, more = strings.Cut(rest, "\t")
		if line = append(line, safetext.Line(part)...); more {
			line = append(line, '\t')
		}
	}
	if e.Omitted > 0 {
		line = fmt.Appendf(line, " [%d more bytes]", e.Omitted)
	}
	_, _ = p.out.Write(append(line, '\n')) // flush returns the error
}

func (p *logPrinter) prefix(s fleet.LogSource) string {
	prefix, known := p.prefixes[s]
	if known {
		return prefix
	}
	if prefix = s.Pod + fleet.Separator + s.Cluster + "/" + s.Container; p.namespaces {
		prefix = s.Namespace + "/" + prefix
	}
	if prefix = "[" + safetext.Line(prefix) + "]"; p.colours {
		const green, colours = 32, 5 // and those after it; red would look like an error
		prefix = fmt.Sprintf("\x1b[%dm%s\x1b[0m", green+crc32.ChecksumIEEE([]byte(prefix))%colours, prefix)
	}
	p.prefixes[s] = prefix + " "
	return p.prefixes[s]
}

func (p *logPrinter) flush() error {
	if err := p.out.Flush(); err != nil {
		return outputError{fmt.Errorf("write the logs: %w", err)}
	}
	return nil
}

// incomplete returns an error if a gap is open, or lines were lost.
func (p *logPrinter) incomplete() error {
	clusters := p.losses.Clone()
	for source := range p.gaps {
		clusters.Insert(source.Cluster)
	}
	switch {
	case clusters.Has(""):
		return errors.New("the logs are incomplete")
	case len(clusters) > 0:
		return fmt.Errorf("the logs are incomplete for %s; --clusters leaves clusters out", fleet.NameSome(sets.List(clusters)))
	}
	return nil
}
