package proxy

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/remotecommand"
)

// An exec or an attach ends with a Status on its error stream. Over SPDY, client-go takes the lack of one
// for the exit status 0. So the gateway follows the member's frames, and ends a session that breaks off with a failure.

// wholeFrameBytes is the longest frame that is passed on only once it is whole. A kubelet's have about half of that.
const wholeFrameBytes = 64 << 10

type frameKind uint8

const (
	other frameKind = iota
	// result is a Status on the error stream, or the end of that stream. closing ends the connection.
	result
	closing
)

// framing is the little that the gateway knows of SPDY or WebSocket.
type framing struct {
	// peek returns the length of the next frame, and its kind.
	peek func(*bufio.Reader) (length int64, _ frameKind, _ error)
	// fail returns the frames that put a Status on the error stream.
	fail func(status []byte) []byte
}

// framingOf returns the framing of an upgraded reply, or nil unless it is an exec or an attach that reports a Status.
func framingOf(header http.Header) *framing {
	protocols := []string{remotecommand.StreamProtocolV4Name, remotecommand.StreamProtocolV5Name}
	switch upgrade := header.Get("Upgrade"); {
	case strings.EqualFold(upgrade, "SPDY/3.1") && slices.Contains(protocols, header.Get("X-Stream-Protocol-Version")):
		return &framing{peekSPDY, failSPDY}
	case strings.EqualFold(upgrade, "websocket") && slices.Contains(protocols, header.Get("Sec-Websocket-Protocol")):
		return &framing{peekWebSocket, failWebSocket}
	}
	return nil
}

// spdyErrorStream is the first stream that a client opens, and spdyFinal the flag that closes one.
const spdyErrorStream, spdyFinal = 1, 1

func peekSPDY(r *bufio.Reader) (length int64, _ frameKind, _ error) {
	head, err := r.Peek(8) // a stream's ID or the kind of control frame, the flags, and 24 bits of length
	if err != nil {
		return 0, other, err
	}
	payload := int64(binary.BigEndian.Uint32(head[4:]) & 0xffffff)
	if binary.BigEndian.Uint32(head) == spdyErrorStream && (payload > 0 || head[4]&spdyFinal != 0) {
		return 8 + payload, result, nil
	}
	return 8 + payload, other, nil
}

func failSPDY(status []byte) []byte {
	head := binary.BigEndian.AppendUint32(nil, spdyErrorStream)
	return append(binary.BigEndian.AppendUint32(head, spdyFinal<<24|uint32(len(status))), status...)
}

// The first bytes of whole WebSocket frames of data, and of a close. A server's frames have no mask.
const webSocketBinary, webSocketClose = 0x82, 0x88

func peekWebSocket(r *bufio.Reader) (length int64, _ frameKind, _ error) {
	head, err := r.Peek(2)
	if err != nil {
		return 0, other, err
	}
	payload, size := int64(head[1]&0x7f), 2
	if payload >= 126 {
		size += 2 + 6*int(payload-126)
		if head, err = r.Peek(size); err != nil {
			return 0, other, err
		}
		payload = int64(binary.BigEndian.Uint64(append(make([]byte, 10-size), head[2:]...)) &^ (3 << 62))
	}
	// The first byte of a message is its channel. Some servers greet each channel with an empty one.
	if head, err = r.Peek(size + int(min(payload, 1))); err != nil {
		return 0, other, err
	}
	switch length = int64(size) + payload; {
	case head[0] == webSocketClose:
		return length, closing, nil
	case head[0] == webSocketBinary && payload > 1 && head[size] == remotecommand.StreamErr:
		return length, result, nil
	}
	return length, other, nil
}

func failWebSocket(status []byte) []byte {
	frames := binary.BigEndian.AppendUint16([]byte{webSocketBinary, 126}, uint16(1+len(status)))
	return append(append(append(frames, remotecommand.StreamErr), status...), webSocketClose, 2, 0x03, 0xe8) // 1000, a normal close
}

// relay copies frames until src or ctx ends. If there was no result by then, it adds a failure that gives the cause. It returns dst's error.
func (f *framing) relay(ctx context.Context, dst io.Writer, src io.Reader) error {
	frames, hasResult := bufio.NewReaderSize(src, wholeFrameBytes), false
	for {
		length, kind, err := f.peek(frames)
		if err == nil {
			_, err = frames.Peek(int(min(length, wholeFrameBytes)))
		}
		// What comes after the cut may be the command's answer to it, such as a success at the end of its input.
		if err != nil || ctx.Err() != nil || kind == closing && !hasResult {
			break
		}
		rest := &io.LimitedReader{R: frames, N: length}
		if _, err := pump(dst, rest); err != nil {
			return err
		}
		if rest.N > 0 { // a long frame was cut, and must be filled up before another can follow
			_, err := pump(dst, bytes.NewReader(make([]byte, min(rest.N, 1<<24))))
			if err != nil || kind == result {
				return err
			}
			break
		}
		hasResult = hasResult || kind == result
	}
	if hasResult {
		return nil
	}
	text := whyCut(ctx)
	status, _ := json.Marshal(metav1.Status{Status: metav1.StatusFailure, Message: "the session was cut, and its command may still be running in the pod: " + text[:min(len(text), 4<<10)]})
	_, err := dst.Write(f.fail(status))
	return err
}

func whyCut(ctx context.Context) string {
	switch cause := context.Cause(ctx); {
	case cause == nil:
		return "the connection to the cluster has ended"
	case errors.Is(cause, context.Canceled):
		return "the gateway is shutting down"
	default:
		return cause.Error()
	}
}
