package jsonscan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
)

// decode rebuilds a value through a Cursor, for comparison with encoding/json.
func decode(t *testing.T, c *Cursor) any {
	switch c.Peek() {
	case '{':
		out := map[string]any{}
		c.EnterObject()
		for key, ok := c.Key(); ok; key, ok = c.Key() {
			out[string([]rune(string(key)))] = decode(t, c)
		}
		return out
	case '[':
		out := []any{}
		for c.EnterArray(); c.Item(); {
			out = append(out, decode(t, c))
		}
		return out
	}
	return standard(t, c.Skip())
}

// skipping checks that Skip ends where reading does, for every value inside the one at c.
func skipping(t *testing.T, c Cursor) any {
	for inner, first := c, c.Peek(); first == '{' && inner.EnterObject() || first == '[' && inner.EnterArray(); first = 0 {
		for more := true; more; {
			if first == '{' {
				_, more = inner.Key()
			} else {
				more = inner.Item()
			}
			if more {
				skipping(t, inner)
				inner.Skip()
			}
		}
	}
	plain := Cursor{Text: c.Text, Pos: c.Pos}
	value := c.Skip()
	if want := plain.Skip(); !bytes.Equal(value, want) {
		t.Fatalf("skipped %q, want %q", value, want)
	}
	return standard(t, value)
}

func standard(t *testing.T, text []byte) (v any) {
	d := json.NewDecoder(bytes.NewReader(text))
	d.UseNumber()
	if err := d.Decode(&v); err != nil {
		t.Fatalf("decode %q: %v", text, err)
	}
	return v
}

func FuzzAgreesWithEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{}`, `[]`, `{"a":{"b":[1,-2.5e+3,true,null,"x\"\\\u00e9é"]},"c\/d":[[],{}]}`, ` { "a" : [ 1 , 2 ] } `,
		`{"a":1,}`, `[1 2]`, `{"a"}`, `{"a":1]`, `[01]`, `"\x"`, `"\u12g4"`, "\"tab\there, in a long string\"", `tru`, `-`, `1.`, ``,
		strings.Repeat("[", 300) + strings.Repeat("]", 300), `{"a":"}]"}{"b":2}`, `{"a":{"b":[[1]]},"c":{}}`, `[[{"a":{"b":{"c":[1]}}}],[{},[2]]]`, `{"a":[{"b":1}],"c":1}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		clean, err := Clean(text)
		if valid := json.Valid(bytes.TrimSpace(text)); valid != (err == nil) {
			t.Fatalf("Clean(%q) = %v, but json.Valid says %t", text, err, valid)
		}
		if err != nil || bytes.Count(clean, []byte("["))+bytes.Count(clean, []byte("{")) > 500 {
			return // the checks below take cubic time in the depth
		}
		c := At(clean)
		if got, want := decode(t, &c), standard(t, clean); !reflect.DeepEqual(got, want) {
			t.Fatalf("cursor read %v, want %v", got, want)
		}
		if whole := At(clean); len(whole.Skip()) != len(clean) {
			t.Fatalf("Skip stopped inside %q", clean)
		}
		whole := NewStream(strings.NewReader(string(clean)+"\n"), len(clean)+1, len(clean))
		if value, err := whole.Value(); err != nil || !reflect.DeepEqual(skipping(t, whole.Cursor(value)), standard(t, clean)) {
			t.Fatalf("a stream's cursor misreads %q: %v", clean, err)
		}
		s := NewStream(iotest.OneByteReader(strings.NewReader(string(bytes.TrimSpace(text))+"\n")), 4, len(text))
		if got, err := s.Value(); err != nil || !bytes.Equal(got, clean) {
			t.Fatalf("stream read %q, %v; want %q", got, err, clean)
		}
	})
}

func TestStreamGoesOnAfterBadValues(t *testing.T) {
	text := `{"a":1} {"big":"` + strings.Repeat(`}\"`, 100) + `"}` + "\n" + `{"a":nope}{"a": 2}`
	for name, s := range map[string]*Stream{
		"whole":            NewStream(strings.NewReader(text), 1024, 64),
		"bytewise":         NewStream(iotest.OneByteReader(strings.NewReader(text)), 1024, 64),
		"pooled":           NewPooledStream(strings.NewReader(text), 1024, 64, new(sync.Pool)),
		"pooled, bytewise": NewPooledStream(iotest.OneByteReader(strings.NewReader(text)), 32, 64, new(sync.Pool)),
	} {
		for _, want := range []struct {
			value string
			err   error
		}{{`{"a":1}`, nil}, {"", ErrTooLarge}, {"", ErrSyntax}, {`{"a":2}`, nil}, {"", io.EOF}} {
			if got, err := s.Value(); string(got) != want.value || !errors.Is(err, want.err) {
				t.Errorf("%s: got %q, %v; want %q, %v", name, got, err, want.value, want.err)
			}
		}
	}
}

func TestPooledStreamsThatShareBuffersKeepTheirOwnValues(t *testing.T) {
	dice, pool := rand.New(rand.NewPCG(1, 2)), new(sync.Pool)
	const streams, values = 4, 200
	var all [streams]*Stream
	var want [streams][]string
	for i := range all {
		var reads []io.Reader
		for n := range values {
			value := fmt.Sprintf(`{"n":%d,"of":%q}`, n, strings.Repeat(strconv.Itoa(i), dice.IntN(150)))
			cut := dice.IntN(len(value))
			want[i], reads = append(want[i], value), append(reads, strings.NewReader(value[:cut]), strings.NewReader(value[cut:]+"\n"))
		}
		all[i] = NewPooledStream(io.MultiReader(reads...), 64, 1024, pool)
	}
	for n := range values {
		var got [streams][]byte
		for i, s := range all {
			got[i], _ = s.Value()
		}
		for i := range all {
			if string(got[i]) != want[i][n] {
				t.Fatalf("stream %d read %s, want %s", i, got[i], want[i][n])
			}
		}
	}
}

func TestStreamReportsACutValue(t *testing.T) {
	if _, err := NewStream(strings.NewReader(`{"a":[1`), 16, 64).Value(); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Fatalf("got %v, want an unexpected end", err)
	}
}

// endless repeats one byte for ever.
type endless byte

func (e endless) Read(p []byte) (int, error) {
	for i := range p {
		p[i] = byte(e)
	}
	return len(p), nil
}

func TestStreamGivesUpOnAValueWithoutAnEnd(t *testing.T) {
	for name, r := range map[string]io.Reader{
		"string":               io.MultiReader(strings.NewReader(`{"a":"`), endless('x')),
		"nesting":              endless('['),
		"white space":          endless(' '),
		"cut inside a string":  strings.NewReader("{\"a\":\"x\n{\"a\":1}\n"),
		"cut between brackets": strings.NewReader(`{"a":{"b":1}` + "\n" + `{"a":1}`),
	} {
		if _, err := NewStream(r, 1<<16, 1<<16).Value(); !errors.Is(err, ErrNoEnd) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestStreamPassesOnlyWhatCanBeDecodedInsideAList(t *testing.T) {
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	s := NewStream(strings.NewReader(nested(maxDepth+1)+nested(maxDepth)), 1024, 1<<20)
	if _, err := s.Value(); !errors.Is(err, ErrSyntax) {
		t.Errorf("past the limit: got %v", err)
	}
	if value, err := s.Value(); err != nil || !json.Valid([]byte(`{"object":{"rows":[{"object":`+string(value)+`}]}}`)) {
		t.Errorf("at the limit: error %v, or an event that does not decode", err)
	}
}

func FuzzStrings(f *testing.F) {
	for _, seed := range []string{"", "plain and over eight bytes", "\"\\\x00\x7f<é\u2028", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		quoted, want := AppendString(nil, text), string([]rune(text))
		if standard(t, quoted) != want || string(Text(quoted)) != want {
			t.Fatalf("%q is written as %s and read as %q", text, quoted, Text(quoted))
		}
	})
}
