package reportapi

import (
	"context"
	"encoding/json"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// sendProgress writes the latest progress each second, which also keeps a proxy from closing the connection as idle.
// Nothing else may write to w until stop has returned. That reports whether the reply has begun.
func sendProgress(w http.ResponseWriter) (update func(step string, done, total int), stop func() (begun bool)) {
	var latest atomic.Pointer[fleet.Progress]
	update = func(step string, done, total int) {
		p := &fleet.Progress{Step: step, Done: done, Total: total}
		p.APIVersion, p.Kind = fleet.ReportsAPIVersion, fleet.ProgressKind
		latest.Store(p)
	}
	update("finding the clusters", 0, 0)
	ctx, cancel := context.WithCancel(context.Background())
	var sending sync.WaitGroup
	begun := false
	sending.Go(func() {
		for wakeup.Sleep(ctx, time.Second) {
			if !begun {
				w.Header().Set("Content-Type", "application/jsonl")
			}
			begun = true
			if json.NewEncoder(w).Encode(latest.Load()) != nil || http.NewResponseController(w).Flush() != nil {
				return
			}
		}
	})
	return update, func() bool {
		cancel()
		sending.Wait()
		return begun
	}
}
