package server

import (
	"errors"
	"net"
	"testing"
	"time"
)

func TestAPeerThatReadsNothingIsCutOff(t *testing.T) {
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	l := newListener(inner, 50*time.Millisecond)
	defer func() { _ = l.Close() }()
	peer, err := net.Dial("tcp", l.Addr().String())
	must(t, err)
	defer func() { _ = peer.Close() }()
	c, err := l.Accept()
	must(t, err)

	for record := make([]byte, 16<<10); err == nil; {
		_, err = c.Write(record)
	}
	if !errors.Is(err, net.ErrClosed) {
		t.Errorf("the write ended with %v", err)
	}
}
