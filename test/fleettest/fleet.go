// Package fleettest runs real Kubernetes API servers and the real fleetgate binary on loopback,
// for tests, benchmarks and the demo.
//
// Functions that take a context return errors and need no test. Those that take a testing.TB
// fail it on error, and clean up when it ends.
package fleettest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"k8s.io/client-go/util/keyutil"
)

// Fleet is a set of API servers that share one etcd, one certificate authority and one list of
// users. It owns the gateways started on it too. Its methods may be called concurrently.
type Fleet struct {
	// Dir holds all files and logs. Close removes it.
	Dir string
	// Programs are the kube-apiserver and kubectl in use.
	Programs Programs
	// GatewayArgs are flags of each later gateway that runs the Fleet's own program. A gateway's own Args override them.
	GatewayArgs []string
	// CA signs the members' serving certificates. The members accept its client certificates.
	CA *Authority
	// FrontProxyCA signs the certificate with which the members call aggregated API servers.
	FrontProxyCA *Authority
	// EtcdURL is the members' etcd. Each member keeps its keys under a prefix of its own.
	EtcdURL string

	members    []*Member
	secret     string
	serving    KeyPair
	usersTaken atomic.Int32

	build     sync.Once
	binary    string
	binaryErr error

	mu       sync.Mutex // guards cleanups
	cleanups []func()
}

// Start starts one API server for each name, and returns when all are ready.
// The context bounds only the start: the servers run until Close.
func Start(ctx context.Context, names ...string) (*Fleet, error) {
	members := make([]MemberOptions, len(names))
	for i, name := range names {
		members[i].Name = name
	}
	return StartWith(ctx, members...)
}

// StartWith is Start for members that differ in more than their names.
func StartWith(ctx context.Context, members ...MemberOptions) (*Fleet, error) {
	programs, err := FindKubernetes(ctx, "")
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "fleet")
	if err != nil {
		return nil, err
	}
	f := &Fleet{Dir: dir, Programs: programs, secret: rand.Text()}
	f.onClose(func() { _ = os.RemoveAll(dir) })
	if err := f.start(ctx, members); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

// New is Start for a test.
func New(t testing.TB, names ...string) *Fleet {
	t.Helper()
	f, err := Start(t.Context(), names...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Close)
	return f
}

func (f *Fleet) start(ctx context.Context, options []MemberOptions) error {
	if err := f.writeCredentials(); err != nil {
		return err
	}
	etcd, err := f.StartEtcd(ctx)
	if err != nil {
		return err
	}
	f.EtcdURL = etcd.URL

	members, errs := make([]*Member, len(options)), make([]error, len(options))
	var wg sync.WaitGroup
	for i, o := range options {
		wg.Go(func() { members[i], errs[i] = f.StartMember(ctx, o) })
	}
	wg.Wait()
	f.members = members
	return errors.Join(errs...)
}

func (f *Fleet) writeCredentials() (err error) {
	if f.CA, err = NewAuthority("fleettest"); err != nil {
		return err
	}
	if f.FrontProxyCA, err = NewAuthority("fleettest-front-proxy"); err != nil {
		return err
	}
	if f.serving, err = f.CA.Issue("member"); err != nil {
		return err
	}
	kubelet, err := f.CA.Issue("kube-apiserver-kubelet-client", "system:masters")
	if err != nil {
		return err
	}
	frontProxy, err := f.FrontProxyCA.Issue("front-proxy-client")
	if err != nil {
		return err
	}
	signingKey, err := keyutil.MakeEllipticPrivateKeyPEM()
	if err != nil {
		return err
	}
	for name, content := range map[string][]byte{
		"ca.crt": f.CA.PEM, "front-proxy-ca.crt": f.FrontProxyCA.PEM,
		"serving.crt": f.serving.Cert, "serving.key": f.serving.Key,
		"kubelet-client.crt": kubelet.Cert, "kubelet-client.key": kubelet.Key,
		"front-proxy-client.crt": frontProxy.Cert, "front-proxy-client.key": frontProxy.Key,
		"service-account.key": signingKey, "tokens.csv": f.tokenFile(),
	} {
		if err := os.WriteFile(f.file(name), content, 0o600); err != nil {
			return err
		}
	}
	return nil
}

// Member returns the member of a name given to Start. It panics on any other name.
func (f *Fleet) Member(name string) *Member {
	for _, m := range f.Members() {
		if m.Name == name {
			return m
		}
	}
	panic(fmt.Sprintf("fleettest: the fleet was not started with a member %q", name))
}

// Members returns the members named in Start, in that order.
func (f *Fleet) Members() []*Member { return slices.Clone(f.members) }

// Contexts returns a kubeconfig context for each of Members, as Admin.
func (f *Fleet) Contexts() []Context {
	var contexts []Context
	for _, m := range f.Members() {
		contexts = append(contexts, m.Context())
	}
	return contexts
}

// Close kills every server of the fleet and removes its files.
func (f *Fleet) Close() {
	f.mu.Lock()
	cleanups := f.cleanups
	f.cleanups = nil
	f.mu.Unlock()
	for _, cleanup := range slices.Backward(cleanups) {
		cleanup()
	}
}

func (f *Fleet) onClose(cleanup func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.cleanups = append(f.cleanups, cleanup)
}

func (f *Fleet) reservePort() (*port, error) {
	p, err := reservePort()
	if err == nil {
		f.onClose(p.release)
	}
	return p, err
}

func (f *Fleet) file(name string) string { return filepath.Join(f.Dir, name) }
