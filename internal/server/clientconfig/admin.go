package clientconfig

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"sync"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/kubeconfig"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/server/auth"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// writePausePerCluster lengthens writePause in a large fleet, whose file takes long to write.
	writePausePerCluster = 2 * time.Millisecond
	// writePause gathers a burst of changes into one write.
	writePause = 100 * time.Millisecond
	// resync is how soon a replaced serving certificate, a removed file or a failed write is noticed.
	resync = 5 * time.Second
)

// AdminIssuer gives admin.kubeconfig its credential.
type AdminIssuer interface {
	IssueAdmin(context.Context) (pki.Pair, error)
	// KeepsAdmin reports whether a certificate is still good, and not due for renewal.
	KeepsAdmin(*x509.Certificate) bool
}

// Admin keeps the administrator's kubeconfig file up to date. Fill in its exported fields, and call Run.
type Admin struct {
	// Path is empty without a data folder. Nothing is written then, but Written is still closed.
	Path string
	// Gateway is the certificate of the gateway's first authority, which the names in the file are made from.
	Gateway  []byte
	Issuer   AdminIssuer
	Endpoint func() (Endpoint, error)
	Members  *member.Set
	// Written is closed after the first write.
	Written chan<- struct{}

	mu     sync.Mutex // orders the updates, and guards stored
	stored Contents   // what the file holds
}

// Run writes the file once the clusters are known, and again when they change.
// Only a failure of the first write is returned.
func (a *Admin) Run(ctx context.Context) error {
	for first := true; ; {
		changed := a.Members.Changed()
		if a.Members.Synced() {
			names := a.clusters()
			switch err := a.update(ctx, names); {
			case err != nil && first:
				return err
			case err != nil:
				klog.FromContext(ctx).Error(err, "The administrator's kubeconfig is out of date")
			case first:
				first = false
				close(a.Written)
			}
			wakeup.Sleep(ctx, max(writePause, time.Duration(len(names))*writePausePerCluster))
		}
		select {
		case <-ctx.Done():
			return nil
		case <-changed:
		case <-time.After(resync):
		}
	}
}

func (a *Admin) clusters() (names []string) {
	for _, m := range a.Members.List() {
		names = append(names, m.Name())
	}
	return names
}

// Renew updates the file now, if the clusters are known. After a failure, Run tries again.
func (a *Admin) Renew(ctx context.Context) {
	if a.Members.Synced() {
		_ = a.update(ctx, a.clusters())
	}
}

// keeps reports whether a user's entry, which may be nil, holds a credential that needs no renewal.
func (a *Admin) keeps(entry *clientcmdapi.AuthInfo) bool {
	if entry == nil {
		return false
	}
	pair, err := tls.X509KeyPair(entry.ClientCertificateData, entry.ClientKeyData)
	return err == nil && a.Issuer.KeepsAdmin(pair.Leaf)
}

// update writes the file if it is missing, if the endpoint or the clusters have changed,
// or if its credential is due for renewal.
func (a *Admin) update(ctx context.Context, clusters []string) error {
	if a.Path == "" {
		return nil
	}
	endpoint, err := a.Endpoint()
	if err != nil {
		return err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	contents := Contents{
		Endpoint: endpoint, User: auth.AdminName, Clusters: clusters, Credential: a.stored.Credential,
		ID: digest(a.Gateway)[:idDigits], // the same after a restart, for the user's contexts that name these entries
	}
	keeps := a.keeps(contents.Credential)
	if _, err := os.Stat(a.Path); err == nil && keeps && reflect.DeepEqual(contents, a.stored) {
		return nil
	}
	unlock, err := kubeconfig.Lock(ctx, a.Path)
	if locked, ok := errors.AsType[kubeconfig.LockedError](err); ok {
		// It was left behind, perhaps by a gateway that was killed, and must not keep this one from starting.
		unlock = func() { _ = os.Remove(locked.Lock) }
	}
	defer unlock()
	config, err := a.read(ctx)
	if err != nil {
		return err
	}
	if found := config.AuthInfos[contents.userEntry()]; !keeps && a.keeps(found) { // so that a restart adds no credential
		contents.Credential = &clientcmdapi.AuthInfo{ClientCertificateData: found.ClientCertificateData, ClientKeyData: found.ClientKeyData}
	} else if !keeps {
		pair, err := a.Issuer.IssueAdmin(ctx)
		if err != nil {
			return fmt.Errorf("issue the certificate of %s: %w", a.Path, err)
		}
		contents.Credential = &clientcmdapi.AuthInfo{ClientCertificateData: pair.Cert, ClientKeyData: pair.Key}
		a.stored = Contents{Credential: contents.Credential} // a write that fails is tried again with the same
	}
	replaceIssued(config, contents)
	data, err := clientcmd.Write(*config)
	if err != nil {
		return fmt.Errorf("write %s: %w", a.Path, err)
	}
	if err := datadir.WriteFile(a.Path, data); err != nil {
		return err
	}
	a.stored = contents
	return nil
}

// read returns what the file holds. One that a user has broken is put aside, since it may have entries of theirs.
func (a *Admin) read(ctx context.Context) (*clientcmdapi.Config, error) {
	config, cause := kubeconfig.Load(&clientcmd.ClientConfigLoadingRules{ExplicitPath: a.Path, DoNotResolvePaths: true})
	if cause == nil {
		return config, nil
	}
	if !errors.Is(cause, fs.ErrNotExist) {
		aside := a.Path + ".broken-" + time.Now().UTC().Format("20060102T150405")
		if err := os.Rename(a.Path, aside); err != nil {
			return nil, err
		}
		klog.FromContext(ctx).Error(cause, "The administrator's kubeconfig cannot be read, and is written anew", "keptAs", aside)
	}
	return clientcmdapi.NewConfig(), nil
}
