package output

import (
	"context"
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const eraseLine = "\r\x1b[K"

// Progress is a line on a terminal that says what a command is waiting for. It appears after a second, and is gone
// when the command ends. It is safe for concurrent use.
type Progress struct {
	mu sync.Mutex // guards the rest, and writes to the terminal
	// terminal is nil if nothing is to be shown.
	terminal io.Writer
	text     string
	// shown says that the line is on the screen, and midLine that a line of other output has yet to end.
	shown, midLine bool
}

// terminalWidth returns zero if w is no terminal that can erase a line.
func terminalWidth(w io.Writer) int {
	file, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(file.Fd())) || os.Getenv("TERM") == "dumb" {
		return 0
	}
	if width, _, err := term.GetSize(int(file.Fd())); err == nil && width > 0 {
		return width
	}
	return 80
}

// ShowProgress shows text on stderr, if that is a terminal, until stop is called.
func ShowProgress(stderr io.Writer, text string) (_ *Progress, stop func()) {
	return showProgress(stderr, terminalWidth(stderr), text)
}

func showProgress(stderr io.Writer, width int, text string) (_ *Progress, stop func()) {
	p := &Progress{text: text}
	if width == 0 {
		return p, func() {}
	}
	p.terminal = stderr
	ctx, cancel := context.WithCancel(context.Background())
	var drawing sync.WaitGroup
	drawing.Go(func() {
		for start := time.Now(); wakeup.Sleep(ctx, time.Second); {
			p.mu.Lock()
			if !p.midLine {
				// The text is cut, since a line that wraps could not be erased.
				_, _ = fmt.Fprintf(p.terminal, "%s%.*s", eraseLine, width-1, fmt.Sprintf("%s (%v)", p.text, time.Since(start).Round(time.Second)))
				p.shown = true
			}
			p.mu.Unlock()
		}
	})
	return p, func() {
		cancel()
		drawing.Wait()
		p.mu.Lock()
		defer p.mu.Unlock()
		p.eraseLocked()
	}
}

// Set replaces the text.
func (p *Progress) Set(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.text = safetext.Line(text)
}

func (p *Progress) eraseLocked() {
	if p.shown {
		_, _ = io.WriteString(p.terminal, eraseLine)
		p.shown = false
	}
}

// Beside returns a writer to w that takes the line away first. w may lead to the same terminal through a pipe.
func (p *Progress) Beside(w io.Writer) io.Writer {
	if p.terminal == nil {
		return w
	}
	return besideProgress{p, w, terminalWidth(w) > 0}
}

type besideProgress struct {
	progress   *Progress
	out        io.Writer
	isTerminal bool
}

func (w besideProgress) Write(text []byte) (int, error) {
	w.progress.mu.Lock()
	defer w.progress.mu.Unlock()
	if w.progress.eraseLocked(); len(text) > 0 && w.isTerminal {
		w.progress.midLine = text[len(text)-1] != '\n'
	}
	return w.out.Write(text)
}
