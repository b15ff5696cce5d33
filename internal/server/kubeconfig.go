package server

import (
	"context"
	"time"

	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/server/clientconfig"
)

const (
	// kubeconfigPause gathers a burst of changes into one write.
	kubeconfigPause = 100 * time.Millisecond
	// kubeconfigResync is how soon a replaced serving certificate, a removed file or a failed write is noticed.
	kubeconfigResync = 5 * time.Second
)

// adminKubeconfig is the controller that keeps admin.kubeconfig up to date.
type adminKubeconfig struct {
	// path is empty without a data folder. Nothing is written then, but written is still closed.
	path     string
	identity servingIdentity
	members  *member.Set
	// written is closed after the first write.
	written chan<- struct{}
}

// run writes the file once the clusters are known, and again when they change.
// Only a failure of the first write ends the gateway.
func (k *adminKubeconfig) run(ctx context.Context) error {
	file := clientconfig.NewAdmin(k.path, k.identity.authority)
	resync := time.NewTicker(kubeconfigResync)
	defer resync.Stop()
	for first := true; ; {
		changed := k.members.Changed()
		if k.members.Synced() {
			err := k.update(file)
			switch {
			case err != nil && first:
				return err
			case err != nil:
				klog.FromContext(ctx).Error(err, "The administrator's kubeconfig is out of date")
			case first:
				first = false
				close(k.written)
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
		case <-resync.C:
		}
	}
}

func (k *adminKubeconfig) update(file *clientconfig.Admin) error {
	if k.path == "" {
		return nil
	}
	endpoint, err := k.identity.endpoint()
	if err != nil {
		return err
	}
	var names []string
	for _, m := range k.members.List() {
		names = append(names, m.Name())
	}
	return file.Update(endpoint, names)
}
