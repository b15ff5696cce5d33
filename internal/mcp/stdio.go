package mcp

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"sync"
)

const (
	// maxMessageBytes bounds a line of standard input.
	maxMessageBytes = 16 << 20

	parseError = `{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"a line is not JSON; send each message on one line"}}` + "\n"
)

// stdio is a client's connection. It answers a line that is not JSON itself, since the SDK would end the session.
type stdio struct {
	lines  *bufio.Scanner
	unread bytes.Buffer

	mu  sync.Mutex // guards out
	out io.Writer
}

func newStdio(in io.Reader, out io.Writer) *stdio {
	s := &stdio{lines: bufio.NewScanner(in), out: out}
	s.lines.Buffer(nil, maxMessageBytes)
	return s
}

func (s *stdio) Read(p []byte) (int, error) {
	for s.unread.Len() == 0 {
		if !s.lines.Scan() {
			return 0, cmp.Or(s.lines.Err(), io.EOF)
		}
		if line := bytes.TrimSpace(s.lines.Bytes()); json.Valid(line) {
			s.unread.Write(line)
			s.unread.WriteByte('\n')
		} else if len(line) > 0 {
			if _, err := io.WriteString(s, parseError); err != nil {
				return 0, err
			}
		}
	}
	return s.unread.Read(p)
}

func (s *stdio) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.out.Write(p)
}

func (*stdio) Close() error { return nil }
