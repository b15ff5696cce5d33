package proxy

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

// upgrade joins the client's connection to the member's until both directions have ended. An error
// means that nothing has been written. isCommand marks an exec or an attach.
func (c *client) upgrade(resp *http.Response, asked string, isCommand bool) error {
	far, ok := resp.Body.(io.ReadWriteCloser)
	if got := resp.Header.Get("Upgrade"); !ok || asked == "" || !strings.EqualFold(got, asked) {
		return fmt.Errorf("switched to the protocol %q where %q was asked for", got, asked)
	}
	near, buffered, err := c.control.Hijack()
	if err != nil {
		return fmt.Errorf("the client's connection cannot be upgraded: %w", err)
	}
	closeBoth := func() {
		_ = near.Close()
		_ = far.Close()
	}
	defer closeBoth()
	// The client has a moment to read why its session ends.
	defer context.AfterFunc(c.ctx, func() {
		_ = far.Close()
		time.AfterFunc(time.Second, closeBoth)
	})()
	_ = near.SetDeadline(time.Time{})

	// What the client sent right behind its request is already in the server's buffer.
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	head := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = resp.Header.Write(head) // a bytes.Buffer does not fail
	head.WriteString("\r\n")

	sent := make(chan struct{})
	go func() {
		defer close(sent)
		switch readErr, writeErr := pump(far, io.MultiReader(bytes.NewReader(early), near)); {
		case readErr != nil:
			closeBoth()
		case writeErr != nil:
			// The member's last output may still be on its way. Closing a socket with unread
			// input would reset it and drop that output.
			_, _ = io.Copy(io.Discard, near)
		default:
			closeWrite(far)
		}
	}()

	to := stallWriter{near, c.stall}
	_, writeErr := pump(to, head)
	if frames := framingOf(resp.Header); writeErr == nil && frames != nil && isCommand {
		writeErr = frames.relay(c.ctx, to, far)
	} else if writeErr == nil {
		_, writeErr = pump(to, far)
	}
	if writeErr != nil {
		closeBoth()
	} else {
		// The client has a while to read the rest and to finish what it is sending.
		closeWrite(near)
		timer := time.AfterFunc(c.stall, closeBoth)
		defer timer.Stop()
	}
	<-sent
	return nil
}

// pump copies until src ends, and tells which side failed.
func pump(dst io.Writer, src io.Reader) (readErr, writeErr error) {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)
	for {
		n, err := src.Read(buf[:])
		if n > 0 {
			if _, err := dst.Write(buf[:n]); err != nil {
				return nil, err
			}
		}
		if errors.Is(err, io.EOF) {
			return nil, nil
		} else if err != nil {
			return err, nil
		}
	}
}

// closeWrite tells the peer that nothing more follows, by closing altogether if there is no other way.
func closeWrite(conn io.Closer) {
	if half, ok := conn.(interface{ CloseWrite() error }); !ok || errors.Is(half.CloseWrite(), errors.ErrUnsupported) {
		_ = conn.Close()
	}
}

// stallWriter fails a write that the peer does not take in time.
type stallWriter struct {
	conn  net.Conn
	limit time.Duration
}

func (w stallWriter) Write(p []byte) (int, error) {
	if err := w.conn.SetWriteDeadline(time.Now().Add(w.limit)); err != nil {
		return 0, err
	}
	return w.conn.Write(p)
}
