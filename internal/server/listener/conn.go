package listener

import (
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// maxPending is the number of unsent bytes at which Write blocks.
const maxPending = 128 << 10

// conn hands what is written to a goroutine, which sends all that has gathered in one call and
// ends when nothing is left. An idle connection has neither that goroutine nor a buffer.
type conn struct {
	net.Conn
	listener *Listener
	changed  chan struct{} // wakes a waiting Write
	gone     chan struct{} // closed with the socket

	mu       sync.Mutex // guards the fields below; not held while sending
	pending  *[]byte
	sending  bool
	closed   bool
	err      error
	deadline time.Time // applies to Write; sendAll sets the socket's own
}

// Write is called by TLS with one record at a time, and never concurrently.
func (c *conn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		switch {
		case c.err != nil:
			return 0, c.err
		case c.closed:
			return 0, net.ErrClosed
		case !c.deadline.IsZero() && !time.Now().Before(c.deadline):
			return 0, os.ErrDeadlineExceeded
		case c.pending == nil:
			c.pending = c.listener.buffers.Get().(*[]byte)
		case len(*c.pending) >= maxPending:
			c.waitLocked()
			continue
		}
		*c.pending = append(*c.pending, p...)
		if !c.sending {
			c.sending = true
			go c.send() // the Listener waits for it through gone
		}
		return len(p), nil
	}
}

func (c *conn) waitLocked() {
	var timeout <-chan time.Time
	if !c.deadline.IsZero() {
		timeout = time.After(time.Until(c.deadline))
	}
	c.mu.Unlock()
	defer c.mu.Lock()
	select {
	case <-c.changed:
	case <-timeout:
	}
}

func (c *conn) send() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for c.pending != nil && c.err == nil {
		batch := c.pending
		c.pending = nil
		c.mu.Unlock()
		wakeup.Signal(c.changed)
		err := c.sendAll(*batch)
		*batch = (*batch)[:0]
		c.listener.buffers.Put(batch)
		c.mu.Lock()
		c.err = err
	}
	c.sending = false
	if c.closed {
		c.release()
	} else if c.err != nil {
		_ = c.Conn.Close() // ends the reads too, and so the server's use of the connection
		wakeup.Signal(c.changed)
	}
}

// sendAll fails once the peer has taken nothing for the stall timeout.
func (c *conn) sendAll(b []byte) error {
	for progress := time.Now(); ; {
		_ = c.Conn.SetWriteDeadline(time.Now().Add(c.listener.stall / 16))
		n, err := c.Conn.Write(b)
		b = b[n:]
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if n > 0 {
			progress = time.Now()
		} else if time.Since(progress) >= c.listener.stall {
			return net.ErrClosed
		}
	}
}

// Close ends reads and writes at once. The socket is closed when what was written has been sent.
func (c *conn) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	c.closed = true
	wakeup.Signal(c.changed)
	if c.sending {
		_ = c.Conn.SetReadDeadline(time.Unix(1, 0))
	} else {
		c.release()
	}
	return nil
}

func (c *conn) release() {
	_ = c.Conn.Close()
	c.listener.mu.Lock()
	delete(c.listener.conns, c)
	c.listener.mu.Unlock()
	close(c.gone)
}

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	return c.Conn.SetReadDeadline(t)
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.deadline = t
	wakeup.Signal(c.changed)
	return nil
}
