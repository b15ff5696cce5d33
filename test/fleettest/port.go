package fleettest

import (
	"fmt"
	"math/rand/v2"
	"net"
	"strconv"
)

const loopback = "127.0.0.1"

// port is a loopback TCP port that stays ours while its server is down.
//
// It lies below the ranges from which kernels pick the ports of outgoing connections, and holding
// the UDP port of the same number keeps other test processes from choosing it.
type port struct {
	number int
	claim  net.PacketConn
}

func reservePort() (*port, error) {
	var err error
	for range 100 {
		p := &port{number: 12000 + rand.IntN(12000)}
		if p.claim, err = net.ListenPacket("udp", p.address()); err != nil {
			continue
		}
		var l net.Listener
		if l, err = net.Listen("tcp", p.address()); err == nil {
			return p, l.Close()
		}
		p.release()
	}
	return nil, fmt.Errorf("find a free loopback port: %w", err)
}

func (p *port) address() string { return net.JoinHostPort(loopback, strconv.Itoa(p.number)) }

func (p *port) release() { _ = p.claim.Close() }
