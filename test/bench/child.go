package main

import (
	"bufio"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"strings"
	"sync"

	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// roleVariable makes this program one of its own servers, which need a process to themselves.
const (
	roleVariable  = "FLEETGATE_BENCH_ROLE"
	floorRole     = "floor"
	bareProxyRole = "bare-proxy"
	simulatorRole = "simulator"
)

// childConfig goes to a child's standard input. The child ends when that closes.
type childConfig struct {
	Keys fleettest.KeyPair
	// Dir holds the floor's reply.
	Dir string
	// Upstream is the bare proxy's.
	Upstream upstream
	// The others are the simulator's.
	Layout              sim.Layout
	Token               string
	Changes, ChangeRate int
}

// startChild starts a server, which runs until stop is called or this process ends.
func (b *bench) startChild(role string, config childConfig) (_ *server, stop func(), err error) {
	if config.Keys, err = b.fleet.CA.Issue(role); err != nil {
		return nil, nil, err
	}
	program, err := os.Executable()
	if err != nil {
		return nil, nil, err
	}
	cmd := exec.Command(program)
	cmd.Env, cmd.Stderr = append(os.Environ(), roleVariable+"="+role), os.Stderr
	in, err := cmd.StdinPipe()
	if err != nil {
		return nil, nil, err
	}
	out, err := cmd.StdoutPipe()
	if err != nil {
		return nil, nil, err
	}
	if err := cmd.Start(); err != nil {
		return nil, nil, err
	}
	stop = sync.OnceFunc(func() {
		_ = in.Close()
		_ = cmd.Wait()
	})
	sendErr := json.NewEncoder(in).Encode(config)
	address, readErr := bufio.NewReader(out).ReadString('\n')
	s, err := b.newServer(&rest.Config{
		Host: "https://" + strings.TrimSpace(address), BearerToken: b.fleet.Token(fleettest.Admin),
		TLSClientConfig: rest.TLSClientConfig{CAData: b.fleet.CA.PEM},
	})
	if err := errors.Join(sendErr, readErr, err); err != nil {
		stop()
		return nil, nil, fmt.Errorf("start the %s: %w", role, err)
	}
	return s, stop, nil
}

func serveChild(role string) error {
	var config childConfig
	if err := json.NewDecoder(os.Stdin).Decode(&config); err != nil {
		return err
	}
	var handler http.Handler
	var err error
	switch role {
	case floorRole:
		handler, err = floorHandler(config.Dir)
	case bareProxyRole:
		handler, err = bareProxyHandler(config.Upstream)
	case simulatorRole:
		handler, err = simulatorHandler(config)
	default:
		err = fmt.Errorf("%s is %q; unset it", roleVariable, role)
	}
	if err != nil {
		return err
	}
	cert, err := tls.X509KeyPair(config.Keys.Cert, config.Keys.Key)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println(listener.Addr())
	s := &http.Server{Handler: handler, TLSConfig: &tls.Config{Certificates: []tls.Certificate{cert}}}
	if role == simulatorRole {
		// Real members have cores of their own. These share the gateway's, and should take little.
		debug.SetGCPercent(400)
		// A gateway that is killed or overloaded breaks off thousands of handshakes.
		s.ErrorLog = log.New(io.Discard, "", 0)
		s.TLSNextProto = map[string]func(*http.Server, *tls.Conn, http.Handler){"h2": sim.ServeHTTP2}
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = s.ServeTLS(listener, "", "") })
	defer serving.Wait()
	_, err = io.Copy(io.Discard, os.Stdin)
	return errors.Join(err, s.Close())
}

// floorHandler answers every request with the same bytes from memory: those of the file "reply".
func floorHandler(dir string) (http.Handler, error) {
	reply, err := os.ReadFile(filepath.Join(dir, "reply"))
	length := strconv.Itoa(len(reply))
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Content-Length", length)
		_, _ = w.Write(reply)
	}), err
}
