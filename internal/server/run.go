package server

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/server/kubeconfig"
)

const (
	// kubeconfigPause gathers a burst of changes into one write.
	kubeconfigPause = 100 * time.Millisecond
	// kubeconfigCheck is how soon a replaced serving certificate, a removed file or a failed write is made good.
	kubeconfigCheck = 5 * time.Second
)

// Run serves until ctx ends or a part fails, and then shuts down from the outside in. The
// gateway's parts log to the logger of ctx; the API server library logs to klog's own.
func (g *Gateway) Run(ctx context.Context) error {
	stop, fail := context.WithCancel(ctx)
	defer fail()
	var once sync.Once
	var failure error

	// start runs workers until the function that it returns is called, which waits for them.
	start := func(ctx context.Context, workers ...worker) (end func()) {
		ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
		var wg sync.WaitGroup
		for _, work := range workers {
			wg.Go(func() {
				if err := work(ctx); err != nil && ctx.Err() == nil {
					once.Do(func() { failure = err })
					fail()
				}
			})
		}
		return func() {
			cancel()
			wg.Wait()
		}
	}
	endCore := start(ctx, slices.Concat(g.core, g.view.core, []worker{g.members.Run, g.watchEtcd})...)
	endView := start(ctx, g.view.serving...)
	endAPI := start(klog.NewContext(ctx, klog.Background()), g.api.PrepareRun().RunWithContext)
	endControllers := start(ctx, g.controllers...)

	<-stop.Done()
	endControllers()
	// The API server fails /readyz at once, and serves on for the delay.
	delay := g.config.ShutdownDelayDuration
	var streams sync.WaitGroup
	streams.Go(func() {
		time.Sleep(delay)
		g.endStreams()
		endView()
	})
	cutOff := time.AfterFunc(delay+g.options.ShutdownGrace, g.listener.CloseConnections)
	defer cutOff.Stop()
	endAPI()
	streams.Wait()
	g.listener.CloseConnections()
	endCore()
	return failure
}

func (g *Gateway) watchEtcd(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return nil
	case <-g.etcdStopped:
		return errors.New("the embedded etcd stopped; check the disk of " + g.dir.Path())
	}
}

// keepKubeconfig writes admin.kubeconfig once the clusters are known, and then follows them.
// Only a failure of the first write ends the gateway.
func (g *Gateway) keepKubeconfig(ctx context.Context) error {
	file := kubeconfig.NewAdmin(g.KubeconfigPath(), g.authority)
	check := time.NewTicker(kubeconfigCheck)
	defer check.Stop()
	for written := false; ; {
		changed := g.members.Changed()
		if g.members.Synced() {
			switch err := g.updateKubeconfig(file); {
			case err != nil && !written:
				return err
			case err != nil:
				klog.FromContext(ctx).Error(err, "The administrator's kubeconfig is out of date")
			case !written:
				written = true
				close(g.started)
			}
			select {
			case <-ctx.Done():
			case <-time.After(kubeconfigPause):
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-check.C:
		}
	}
}

func (g *Gateway) updateKubeconfig(file *kubeconfig.Admin) error {
	if g.dir == nil {
		return nil
	}
	endpoint, err := g.endpoint()
	if err != nil {
		return err
	}
	members := g.members.List()
	names := make([]string, len(members))
	for i, m := range members {
		names[i] = m.Name()
	}
	return file.Update(endpoint, names)
}
