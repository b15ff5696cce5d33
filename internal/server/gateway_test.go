package server

import (
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/internal/pki"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func tempFile(t *testing.T, content []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, content, 0o600))
	return path
}

func testOptions(t *testing.T) *Options {
	o := NewOptions()
	o.DataDir, o.Serving.BindPort = t.TempDir(), 0
	return o
}

// start returns the administrator's way to the gateway's own API, and a function that stops the gateway.
func start(t *testing.T, o *Options) (*rest.Config, func()) {
	t.Helper()
	g, err := Open(t.Context(), o)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- g.Run(ctx) }()
	stop := sync.OnceFunc(func() {
		cancel()
		if err := <-done; err != nil {
			t.Errorf("Run: %v", err)
		}
		g.Close()
	})
	t.Cleanup(stop)
	select {
	case <-g.Started:
	case <-time.After(time.Minute):
		t.Fatal("the gateway did not start")
	}
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: g.KubeconfigPath},
		&clientcmd.ConfigOverrides{CurrentContext: fleet.GatewayContext}).ClientConfig()
	must(t, err)
	return config, stop
}

func whoAmI(t *testing.T, config *rest.Config) (string, error) {
	t.Helper()
	review, err := kubernetes.NewForConfigOrDie(config).AuthenticationV1().SelfSubjectReviews().
		Create(t.Context(), &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	return review.Status.UserInfo.Username, err
}

func TestOperatorsCertificates(t *testing.T) {
	theirs, err := pki.NewAuthority()
	must(t, err)
	serving, err := theirs.Serving("*.example.test")
	must(t, err)
	o := testOptions(t)
	o.ClientCAFile = tempFile(t, theirs.Bundle())
	both := tempFile(t, slices.Concat(serving.Cert, theirs.Bundle(), serving.Key))
	o.Serving.ServerCert.CertKey.CertFile, o.Serving.ServerCert.CertKey.KeyFile = both, both
	admin, _ := start(t, o)

	if name, err := whoAmI(t, admin); name != "fleetgate-admin" {
		t.Errorf("the issued kubeconfig is %q (error: %v)", name, err)
	}
	if bytes.Contains(admin.CAData, []byte("PRIVATE")) {
		t.Error("the issued kubeconfig holds the serving key")
	}
	stranger, err := pki.NewAuthority()
	must(t, err)
	for _, tc := range []struct {
		issuer *pki.Authority
		life   time.Duration
		want   string
	}{{theirs, time.Hour, "ann"}, {theirs, -time.Minute, ""}, {stranger, time.Hour, ""}} {
		pair, err := tc.issuer.Client("ann", nil, tc.life)
		must(t, err)
		config := rest.CopyConfig(admin)
		config.CertData, config.KeyData = pair.Cert, pair.Key
		if name, err := whoAmI(t, config); name != tc.want || name == "" && !apierrors.IsUnauthorized(err) {
			t.Errorf("got %q (error: %v), want %q", name, err, tc.want)
		}
	}
}

func TestEveryServiceAuthorizesItsCallerAndLimitsTheBody(t *testing.T) {
	o := testOptions(t)
	o.TokenAuthFile, o.Limits.BodyBytes = tempFile(t, []byte("secret,ann,1")), 16<<10
	admin, _ := start(t, o)
	nobody, ann := rest.AnonymousClientConfig(admin), rest.AnonymousClientConfig(admin)
	ann.BearerToken = "secret"
	for _, path := range []string{fleet.ReportPath, fleet.CheckPath, fleet.CertificatePath, fleet.InvitationPath} {
		post := func(config *rest.Config) error {
			return kubernetes.NewForConfigOrDie(config).RESTClient().Post().AbsPath(path).Body(make([]byte, 17<<10)).Do(t.Context()).Error()
		}
		if err := post(nobody); !apierrors.IsUnauthorized(err) {
			t.Errorf("%s without a credential: got %v", path, err)
		}
		if err := post(ann); !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), `cannot post path "`+path) {
			t.Errorf("%s as an ordinary user: got %v", path, err)
		}
		if err := post(admin); !apierrors.IsRequestEntityTooLargeError(err) || !strings.Contains(err.Error(), "--max-body-bytes") {
			t.Errorf("%s with a large body: got %v", path, err)
		}
	}
}

func TestGatewaysOnOneEtcdShareAnEncryptedAuthority(t *testing.T) {
	outside, err := etcd.Start(t.Context(), t.TempDir())
	must(t, err)
	t.Cleanup(outside.Close)
	options := func(encrypted bool) *Options {
		o := testOptions(t)
		o.Etcd.StorageConfig.Transport.ServerList = []string{outside.Endpoint()}
		if encrypted {
			o.Etcd.EncryptionProviderConfigFilepath = tempFile(t, []byte(`apiVersion: apiserver.config.k8s.io/v1
kind: EncryptionConfiguration
resources: [{resources: [secrets], providers: [{aesgcm: {keys: [{name: k, secret: "`+base64.StdEncoding.EncodeToString(make([]byte, 32))+`"}]}}, {identity: {}}]}]`))
		}
		return o
	}
	first, _ := start(t, options(false))
	second, _ := start(t, options(true))

	first.Host = second.Host
	if _, err := whoAmI(t, first); err != nil {
		t.Errorf("one gateway's kubeconfig fails on the other: %v", err)
	}
	client, err := etcd.NewClient(options(false).Etcd.StorageConfig.Transport)
	must(t, err)
	defer func() { _ = client.Close() }()
	stored, err := client.Get(t.Context(), "/registry/fleetgate.dev/authority")
	must(t, err)
	if len(stored.Kvs) != 1 || !bytes.HasPrefix(stored.Kvs[0].Value, []byte("k8s:enc:aesgcm:")) {
		t.Error("the authority is not encrypted in etcd")
	}
	if _, err := Open(t.Context(), options(false)); err == nil || !strings.Contains(err.Error(), "--encryption-provider-config") {
		t.Errorf("a start without the key: got %v", err)
	}
}

func TestAlarmOfAnOutsideEtcdStays(t *testing.T) {
	outside, err := etcd.Start(t.Context(), t.TempDir())
	must(t, err)
	t.Cleanup(outside.Close)
	o := testOptions(t)
	o.Etcd.StorageConfig.Transport.ServerList = []string{outside.Endpoint()}
	must(t, etcd.WithClient(o.Etcd.StorageConfig.Transport, func(c *clientv3.Client) error {
		alarm := &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_NOSPACE}
		_, err := etcdserverpb.NewMaintenanceClient(c.ActiveConnection()).Alarm(t.Context(), alarm)
		return err
	}))
	if _, err := Open(t.Context(), o); !errors.Is(err, rpctypes.ErrNoSpace) {
		t.Errorf("the start got %v; want etcd's refusal", err)
	}
}

func TestShutdownEndsWatchesAndARestartKeepsTheData(t *testing.T) {
	o := testOptions(t)
	o.ShutdownGrace = time.Hour // so that only a clean end lets stop return
	before, stop := start(t, o)
	core := kubernetes.NewForConfigOrDie(before).CoreV1()
	_, err := core.Secrets("a").Create(t.Context(), &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "s"}}, metav1.CreateOptions{})
	must(t, err)
	watch, err := core.RESTClient().Get().Resource("secrets").Param("watch", "1").Stream(t.Context())
	must(t, err)
	defer func() { _ = watch.Close() }()
	stop()
	if _, err := io.ReadAll(watch); err != nil {
		t.Errorf("the watch broke off: %v", err)
	}

	after, _ := start(t, o)
	before.Host = after.Host
	_, err = kubernetes.NewForConfigOrDie(before).CoreV1().Secrets("a").Get(t.Context(), "s", metav1.GetOptions{})
	must(t, err)
}

func TestOpenNamesWhatIsAtFault(t *testing.T) {
	busy, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer func() { _ = busy.Close() }()
	held := testOptions(t)
	start(t, held)
	broken, dir := tempFile(t, []byte("clusters: [")), t.TempDir()

	for _, tc := range []struct {
		args []string
		want string
	}{
		{[]string{"--secure-port", busy.Addr().String()[len("127.0.0.1:"):]}, busy.Addr().String() + ": address already in use"},
		{[]string{"--data-dir", held.DataDir}, held.DataDir + " is locked"},
		{[]string{"--members", broken}, broken},
		{[]string{"--token-auth-file", broken}, broken},
		{[]string{"--client-ca-file", broken}, broken},
		{[]string{"--tls-cert-file", broken, "--tls-private-key-file", broken}, broken},
		{[]string{"--checkpoint-interval=1ns", "--cluster-api-qps=NaN"}, "--checkpoint-interval is 1ns; it must be at least 1s, or 0 for no checkpoint, --cluster-api-qps is NaN"},
		{[]string{"--cluster-api-burst=-1", "--max-etcd-bytes=1"}, "--cluster-api-burst is -1; it must not be negative, --max-etcd-bytes is 1"},
		{[]string{"--max-body-bytes=0", "--stall-timeout=-1s"}, "--max-body-bytes is 0; it must be above zero, --stall-timeout is -1s"},
	} {
		o := testOptions(t)
		o.DataDir = dir // shared, so a failure that kept the lock would show
		sets := o.Flags()
		for _, name := range sets.Order {
			sets.FlagSet("all").AddFlagSet(sets.FlagSets[name])
		}
		must(t, sets.FlagSet("all").Parse(tc.args))
		if _, err := Open(t.Context(), o); err == nil || !strings.Contains(err.Error(), tc.want) {
			t.Errorf("%v: got %v, want %q", tc.args, err, tc.want)
		}
	}
}
