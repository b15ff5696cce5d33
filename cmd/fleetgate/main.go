// Fleetgate makes any number of Kubernetes clusters look like one.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"

	"github.com/fleetgate/fleetgate/internal/cli"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	os.Exit(cli.Main(ctx, os.Args[1:], os.Stdout, os.Stderr))
}
