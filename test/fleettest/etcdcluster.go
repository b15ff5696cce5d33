package fleettest

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
)

// EtcdCluster is a set of etcd processes. Kill and Start must not be called concurrently.
type EtcdCluster struct {
	// URLs are those for clients, one for each member.
	URLs []string

	program, dir string
	args         [][]string
	processes    []*process
}

// StartEtcdCluster starts an etcd of n members, and waits until each is healthy.
func (f *Fleet) StartEtcdCluster(ctx context.Context, n int) (_ *EtcdCluster, err error) {
	c := &EtcdCluster{processes: make([]*process, n)}
	if c.program, err = FindProgram(ctx, "etcd", "etcd=3.4.16"); err != nil {
		return nil, err
	}
	if c.dir, err = os.MkdirTemp(f.Dir, "etcd"); err != nil {
		return nil, err
	}
	var peers []string
	for i := range n {
		var urls [2]string
		for j := range urls {
			port, err := f.reservePort()
			if err != nil {
				return nil, err
			}
			urls[j] = "http://" + port.address()
		}
		name := fmt.Sprint("member", i)
		c.URLs, peers = append(c.URLs, urls[0]), append(peers, name+"="+urls[1])
		c.args = append(c.args, []string{
			"--name=" + name, "--data-dir=" + filepath.Join(c.dir, name), "--listen-client-urls=" + urls[0], "--advertise-client-urls=" + urls[0],
			"--listen-peer-urls=" + urls[1], "--initial-advertise-peer-urls=" + urls[1],
		})
	}
	f.onClose(c.Close)
	for i := range n {
		c.args[i] = append(c.args[i], "--initial-cluster="+strings.Join(peers, ","))
		if err := c.launch(i); err != nil {
			return nil, err
		}
	}
	for i := range n {
		if err := c.await(ctx, i); err != nil {
			return nil, err
		}
	}
	return c, nil
}

func (c *EtcdCluster) log(i int) string { return filepath.Join(c.dir, fmt.Sprint(i, ".log")) }

func (c *EtcdCluster) launch(i int) (err error) {
	c.processes[i], err = startLogged(c.log(i), inTests(rareCollection, oneThread), c.program, c.args[i]...)
	return err
}

func (c *EtcdCluster) await(ctx context.Context, i int) error {
	err := c.processes[i].await(ctx, startTimeout, func() error {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, c.URLs[i]+"/health", nil)
		if err != nil {
			return err
		}
		resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(req)
		if err != nil {
			return err
		}
		_ = resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("/health answered %s", resp.Status)
		}
		return nil
	})
	if err != nil {
		return fmt.Errorf("start etcd: %w\n%s", err, tail(c.log(i), 20))
	}
	return nil
}

// Kill ends one member with SIGKILL.
func (c *EtcdCluster) Kill(i int) { c.processes[i].kill() }

// Start starts a killed member again, and waits until it is healthy.
func (c *EtcdCluster) Start(ctx context.Context, i int) error {
	if err := c.launch(i); err != nil {
		return err
	}
	return c.await(ctx, i)
}

// Close kills every member.
func (c *EtcdCluster) Close() {
	for i := range c.processes {
		c.Kill(i)
	}
}
