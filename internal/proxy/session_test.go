package proxy

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"net/http"
	"slices"
	"testing"
)

func spdyFrame(stream uint32, payload int) []byte {
	return append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, stream), uint32(payload)), bytes.Repeat([]byte{'x'}, payload)...)
}

func webSocketFrame(channel uint32, payload int) []byte {
	head := []byte{webSocketBinary, byte(payload + 1)}
	if payload+1 > 0xffff {
		head = binary.BigEndian.AppendUint64([]byte{webSocketBinary, 127}, uint64(payload+1))
	} else if payload+1 > 125 {
		head = binary.BigEndian.AppendUint16([]byte{webSocketBinary, 126}, uint16(payload+1))
	}
	return append(append(head, byte(channel)), bytes.Repeat([]byte{'x'}, payload)...)
}

func TestASessionThatIsCutAnywhereEndsInAFailure(t *testing.T) {
	for upgrade, c := range map[string]struct {
		frame          func(stream uint32, payload int) []byte
		output, errors uint32
	}{"SPDY/3.1": {spdyFrame, 3, spdyErrorStream}, "websocket": {webSocketFrame, 1, 3}} {
		f := framingOf(http.Header{"Upgrade": {upgrade}, "X-Stream-Protocol-Version": {"v4.channel.k8s.io"}, "Sec-Websocket-Protocol": {"v5.channel.k8s.io"}})
		ctx, cut := context.WithCancelCause(t.Context())
		relay := func(sent []byte) []byte {
			var got bytes.Buffer
			if err := f.relay(ctx, &got, bytes.NewReader(sent)); err != nil {
				t.Fatal(err)
			}
			return got.Bytes()
		}
		frames := [][]byte{c.frame(c.errors, 0), c.frame(c.output, 5), c.frame(c.output, 300), c.frame(c.output, 2*wholeFrameBytes), c.frame(c.errors, 20)}
		whole, failure := slices.Concat(frames...), relay(nil)
		if !bytes.Equal(relay(whole), whole) || !bytes.Contains(failure, []byte("has ended")) {
			t.Fatalf("%s: a whole session is changed, or an empty one gives %q", upgrade, failure)
		}
		start := 0
		for _, frame := range frames {
			for _, part := range []int{1, 3, len(frame) - 1} {
				want := start // a frame that is cut is left out, or filled up if it is long
				if part >= len(frame) {
					continue
				} else if part > wholeFrameBytes {
					want += len(frame)
				}
				if got := relay(whole[:start+part]); len(got) != want+len(failure) || !bytes.HasPrefix(got, whole[:start]) || !bytes.HasSuffix(got, failure) {
					t.Errorf("%s: cut %d bytes into the frame at %d, the client gets %d bytes, want %d and the failure", upgrade, part, start, len(got), want)
				}
			}
			start += len(frame)
		}
		if upgrade == "websocket" && !bytes.Equal(relay([]byte{webSocketClose, 0}), failure) {
			t.Error("a close without a result is passed on")
		}
		cut(errors.New("the cause"))
		if got := relay(frames[len(frames)-1]); !bytes.Contains(got, []byte("the cause")) {
			t.Errorf("%s: a result that comes after the cut gives %q", upgrade, got)
		}
	}
}
