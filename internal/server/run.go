package server

import (
	"context"
	"sync"
	"time"

	"k8s.io/klog/v2"
)

// A worker runs until its context ends. An error ends the gateway.
type worker = func(context.Context) error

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
	endCore := start(ctx, g.core...)
	endServing := start(ctx, g.serving...)
	endAPI := start(klog.NewContext(ctx, klog.Background()), g.api.PrepareRun().RunWithContext)
	endControllers := start(ctx, g.controllers...)

	<-stop.Done()
	endControllers()
	// The API server fails /readyz at once, and serves on for the delay.
	delay := g.api.ShutdownDelayDuration
	var streams sync.WaitGroup
	streams.Go(func() {
		time.Sleep(delay)
		g.endStreams()
		endServing()
	})
	cutOff := time.AfterFunc(delay+g.shutdownGrace, g.listener.CloseConnections)
	defer cutOff.Stop()
	endAPI()
	streams.Wait()
	g.listener.CloseConnections()
	endCore()
	return failure
}
