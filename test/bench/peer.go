package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

type peerOptions struct {
	name, list, proxy, pids, token, ca, start string
}

func (o *peerOptions) addFlags(f *flag.FlagSet) {
	f.StringVar(&o.name, "peer-name", "peer", "Peer: the name of another program that serves the members of -kubeconfig")
	f.StringVar(&o.list, "peer-list", "", "Peer: the base URL under which /api/v1/pods lists all members")
	f.StringVar(&o.proxy, "peer-proxy", "", "Peer: the base URL that leads to the first member")
	f.StringVar(&o.pids, "peer-pids", "", "Peer: its process ids, or files that hold them, separated by commas. Memory and CPU are summed")
	f.StringVar(&o.token, "peer-token", "", "Peer: its bearer token, which h2load shows in the process list (default the first member's)")
	f.StringVar(&o.ca, "peer-ca", "", "Peer: the file of its certificate authority (default the first member's)")
	f.StringVar(&o.start, "peer-start", "", "Peer: a shell command that starts it in the background and returns. Its sync is timed from the start of its youngest process. It is left running")
}

func (o *peerOptions) validate(kubeconfig string) error {
	switch {
	case o.list+o.proxy+o.pids+o.start != "" && kubeconfig == "":
		return errors.New("a peer needs -kubeconfig, so that it and the gateway have the same members")
	case o.start != "" && (o.list == "" || o.pids == ""):
		return errors.New("-peer-start needs -peer-list and -peer-pids")
	}
	return nil
}

// peer is another program over the same members. What was not given is nil.
type peer struct {
	name        string
	list, proxy *server
	pids        []int
	// synced has a time and CPU only if the peer was started in this run.
	synced usage
}

// openPeer starts the peer if it can, and waits until its cache answers a list by label.
func (r *reference) openPeer(ctx context.Context) (p peer, err error) {
	o := r.options.peer
	p.name = o.name
	connect := func(base string) (*server, error) {
		if base == "" {
			return nil, nil
		}
		config := rest.CopyConfig(r.members[0].config)
		config.Host = base
		if o.token != "" {
			config.BearerToken, config.BearerTokenFile = o.token, ""
		}
		if o.ca != "" {
			config.TLSClientConfig = rest.TLSClientConfig{CAFile: o.ca}
		}
		return r.newServer(config)
	}
	if o.start != "" {
		progress("starting %s", o.name)
		cmd := exec.CommandContext(ctx, "sh", "-c", o.start)
		cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
		if err := cmd.Run(); err != nil {
			return p, fmt.Errorf("-peer-start: %w", err)
		}
	}
	if p.list, err = connect(o.list); err != nil {
		return p, err
	}
	if p.proxy, err = connect(o.proxy); err != nil {
		return p, err
	}
	if p.pids, err = readPIDs(o.pids); err != nil {
		return p, err
	}
	if p.list != nil {
		probe := request{p.list, allPods + "?resourceVersion=0&labelSelector=" + r.selector, r.labelled}
		if err := fleettest.Await(ctx, 3*fleettest.Timeout, func() error { return probe.check(ctx) }); err != nil {
			return p, fmt.Errorf("%s did not sync: %w", o.name, err)
		}
	}
	if p.pids != nil {
		p.synced, err = r.settledUsage(ctx, p.pids...)
	}
	return p, err
}

func readPIDs(list string) (pids []int, err error) {
	for _, item := range split(list) {
		pid, err := strconv.Atoi(item)
		if err != nil {
			data, readErr := os.ReadFile(item)
			if pid, err = strconv.Atoi(strings.TrimSpace(string(data))); err != nil {
				return nil, errors.Join(fmt.Errorf("-peer-pids has %q, which is neither a process id nor a file with one", item), readErr)
			}
		}
		pids = append(pids, pid)
	}
	return pids, nil
}

// reads enters the peer with and without resourceVersion=0, which some caches need.
func (p peer) reads(path string, pods int) []entrant {
	if p.list == nil {
		return nil
	}
	cached := path + "?resourceVersion=0"
	if strings.Contains(path, "?") {
		cached = path + "&resourceVersion=0"
	}
	return []entrant{enter(p.name, request{p.list, path, pods}), enter(p.name, request{p.list, cached, pods})}
}
