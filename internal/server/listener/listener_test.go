package listener

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func connect(t *testing.T, stall time.Duration) (l *Listener, accepted, peer net.Conn) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l = New(inner, stall)
	peer, err = net.Dial("tcp", l.Addr().String())
	must(t, err)
	accepted, err = l.Accept()
	must(t, err)
	t.Cleanup(func() {
		_, _ = peer.Close(), l.Close()
		l.CloseConnections()
	})
	return l, accepted, peer
}

func writeUntilError(c net.Conn) (err error) {
	for record := make([]byte, 16<<10); err == nil; {
		_, err = c.Write(record)
	}
	return err
}

func TestAPeerThatReadsNothingIsCutOff(t *testing.T) {
	_, c, _ := connect(t, 50*time.Millisecond)
	if err := writeUntilError(c); !errors.Is(err, net.ErrClosed) {
		t.Errorf("the write ended with %v", err)
	}
}

func TestADeadlineEndsAWaitingWrite(t *testing.T) {
	l, c, _ := connect(t, time.Hour)
	must(t, c.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
	if err := writeUntilError(c); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("the write ended with %v", err)
	}
	l.CloseConnections()
	if len(l.conns) != 0 {
		t.Error("a stalled connection outlived CloseConnections")
	}
}

func TestAllThatWasWrittenArrivesAfterClose(t *testing.T) {
	_, c, peer := connect(t, time.Hour)
	sent := make([]byte, 16<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	done := make(chan error, 1)
	go func() {
		var err error
		for rest := sent; len(rest) > 0 && err == nil; {
			var n int
			n, err = c.Write(rest[:min(len(rest), 1+rand.IntN(20000))])
			rest = rest[n:]
		}
		// TLS sets a deadline in the past just before it closes.
		done <- errors.Join(err, c.SetWriteDeadline(time.Now()), c.Close())
	}()
	got, err := io.ReadAll(peer)
	must(t, errors.Join(err, <-done))
	if !bytes.Equal(got, sent) {
		t.Errorf("got %d bytes of %d, or other ones", len(got), len(sent))
	}
}
