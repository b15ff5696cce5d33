package sample

import (
	"context"
	"time"

	"github.com/fleetgate/fleetgate/internal/wakeup"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// writeFirstLines begins the logs of a cluster's pods.
func writeFirstLines(kubelet *fleettest.Kubelet, c cluster) {
	for i := range c.webReplicas {
		kubelet.Log(namespace, webPod(i), "render").Exit()
		kubelet.Log(namespace, webPod(i), "web").Print("Starting nginx with UPSTREAM="+upstream, "GET /healthz 200", "GET /cart 200")
	}
	db := kubelet.Log(namespace, dbPod, "db")
	if c.dbCrashes {
		db.Print(`FATAL:  could not write lock file "postmaster.pid": No space left on device`)
		db.Exit()
	} else {
		db.Print("LOG:  database system is ready to accept connections")
	}
}

// logRequests has one of a cluster's pods of web log a request each second, until ctx ends.
func logRequests(ctx context.Context, kubelet *fleettest.Kubelet, c cluster) {
	requests := []string{"GET / 200", "GET /products/17 200", "POST /cart 201", "GET /healthz 200", "GET /favicon.ico 404", "GET /cart 200", "POST /checkout 303"}
	for n := int32(0); wakeup.Sleep(ctx, time.Second); n++ {
		kubelet.Log(namespace, webPod(n%c.webReplicas), "web").Print(requests[int(n)%len(requests)])
	}
}
