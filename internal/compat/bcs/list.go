package bcs

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/fleetgate/fleetgate/internal/budget"
)

// A list shorter than this is sent only when it is whole, so that a failure can still be a Status.
const heldListBytes = 256 << 10

// listDefinitions converts the member's list one definition at a time, since all may take gigabytes.
func (c *call) listDefinitions() error {
	resp, err := c.state.Conn.Open(c.req.Context(), c.passthrough(nil))
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	c.w.Header()["Warning"] = resp.Header.Values("Warning")
	c.w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	sink := &listSink{call: c}
	out := bufio.NewWriterSize(sink, heldListBytes)
	if err := c.copyList(out, resp.Body); err != nil && sink.begun {
		panic(http.ErrAbortHandler) // no client may take a part for the whole
	} else if err != nil {
		return c.badReply(err)
	}
	_ = out.Flush() // fails only if the client has gone
	return nil
}

// listSink notes that the reply has begun.
type listSink struct {
	*call
	begun bool
}

func (s *listSink) Write(p []byte) (int, error) {
	s.begun = true
	return s.w.Write(p)
}

func (c *call) copyList(out *bufio.Writer, from io.Reader) error {
	account := budget.From(c.req.Context())
	meter := account.Meter(c.req.Context(), from, replyFactor)
	in := json.NewDecoder(meter)
	var meta metav1.ListMeta
	var released int64
	_, _ = fmt.Fprintf(out, `{"kind":"%sList","apiVersion":%q,"items":[`, definitionKind, apiVersion) // out keeps its first error
	if token, err := in.Token(); token != json.Delim('{') {
		return errors.Join(errors.New("it is no list"), err)
	}
	for separator := ""; in.More(); {
		key, err := in.Token()
		switch {
		case err != nil:
		case key == "metadata":
			err = in.Decode(&meta)
		case key != "items":
			err = in.Decode(new(json.RawMessage))
		default:
			var opening json.Token
			for opening, err = in.Token(); err == nil && opening != nil && in.More(); separator = "," {
				_, _ = out.WriteString(separator)
				err = c.copyDefinition(out, in)
				account.Release(meter.Reserved() - released)
				released = meter.Reserved()
			}
			if err == nil && opening != nil {
				_, err = in.Token()
			}
		}
		if err != nil {
			return err
		}
	}
	if _, err := in.Token(); err != nil {
		return err
	}
	text, err := json.Marshal(&meta)
	_, _ = fmt.Fprintf(out, `],"metadata":%s}`, text)
	return err
}

func (c *call) copyDefinition(out io.Writer, in *json.Decoder) error {
	var text json.RawMessage
	err := in.Decode(&text)
	if err == nil {
		text, err = c.asV4(text)
	}
	if err == nil {
		_, err = out.Write(text)
	}
	return err
}
