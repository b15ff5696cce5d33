package proxy

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"time"
)

// Hijack gives ReverseProxy the client's connection for an upgrade.
func (x *exchange) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := x.control.Hijack()
	if err != nil {
		return nil, nil, err
	}
	x.hijacked = true
	_ = conn.SetDeadline(time.Time{})
	// What the client sent right behind its request is already in the server's buffer.
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	context.AfterFunc(x.ctx, func() { _ = conn.Close() })
	return &clientConn{Conn: conn, input: io.MultiReader(bytes.NewReader(early), conn), stall: x.stall}, buffered, nil
}

// clientConn is the client's end of an upgraded stream.
type clientConn struct {
	net.Conn
	input io.Reader
	stall time.Duration
}

func (c *clientConn) Read(p []byte) (int, error) { return c.input.Read(p) }

// Write fails if the client does not take p in time.
func (c *clientConn) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.stall)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}

// CloseWrite leaves the client a while to read the rest, and to finish what it is sending.
func (c *clientConn) CloseWrite() error {
	return errors.Join(closeWrite(c.Conn), c.SetReadDeadline(time.Now().Add(c.stall)))
}

// memberConn is the member's end of an upgraded stream. It reports no failure, on which ReverseProxy
// would close the client's socket at once. With unread input, that resets it and drops the last output.
type memberConn struct{ io.ReadWriteCloser }

func (c memberConn) Read(p []byte) (int, error) {
	n, err := c.ReadWriteCloser.Read(p)
	if err != nil {
		err = io.EOF
	}
	return n, err
}

func (c memberConn) Write(p []byte) (int, error) {
	_, _ = c.ReadWriteCloser.Write(p)
	return len(p), nil
}

func (c memberConn) CloseWrite() error {
	_ = closeWrite(c.ReadWriteCloser)
	return nil
}

// closeWrite tells the peer that nothing more follows, by closing altogether if there is no other way.
func closeWrite(conn io.Closer) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok && !errors.Is(half.CloseWrite(), errors.ErrUnsupported) {
		return nil
	}
	return conn.Close()
}
