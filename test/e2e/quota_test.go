package e2e

import (
	"bytes"
	"fmt"
	"path/filepath"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/client-go/kubernetes"

	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestGatewayWithAFullEtcdStartsServesAndRecovers(t *testing.T) {
	t.Parallel()
	ctx, ns := t.Context(), newNamespace(t)
	addConfigMap(t, west, ns, "flags", "")
	g := lab.NewGateway(t, fleettest.GatewayOptions{Members: []fleettest.Context{east.Context()}, Args: []string{"--max-etcd-bytes=1Mi"}})
	_, err := g.Invite(ctx, "edge")
	noError(t, err)
	own := kubernetes.NewForConfigOrDie(g.Config("", fleettest.Admin))
	secrets, content := own.CoreV1().Secrets("team"), bytes.Repeat([]byte("x"), 64<<10)
	create := func(name string, finalizers ...string) error {
		secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name, Finalizers: finalizers}, Data: map[string][]byte{"content": content}}
		_, err := secrets.Create(ctx, secret, metav1.CreateOptions{})
		return err
	}
	patch := func(name, change string) error {
		_, err := secrets.Patch(ctx, name, types.MergePatchType, []byte(change), metav1.PatchOptions{})
		return err
	}

	// History of three times the quota refuses nothing, and objects do.
	noError(t, create("held", "example.com/hold"))
	for i := range 36 {
		noError(t, patch("held", fmt.Sprintf(`{"metadata":{"labels":{"n":"%d"}}}`, i)))
	}
	acknowledged := 1
	for ; acknowledged < 1000 && create(fmt.Sprint("filler-", acknowledged)) == nil; acknowledged++ {
	}

	// The next start finds etcd's alarm set, twice its quota in use, and a cluster that has no mirror yet.
	endpoint, err := etcd.Find(ctx, filepath.Join(g.DataDir, datadir.EtcdFolder))
	noError(t, err)
	noError(t, etcd.WithClient(storagebackend.TransportConfig{ServerList: []string{endpoint}}, func(c *clientv3.Client) error {
		alarm := &etcdserverpb.AlarmRequest{Action: etcdserverpb.AlarmRequest_ACTIVATE, Alarm: etcdserverpb.AlarmType_NOSPACE}
		_, err := etcdserverpb.NewMaintenanceClient(c.ActiveConnection()).Alarm(ctx, alarm)
		return err
	}))
	g.Kill()
	g.Args = append(g.Args, "--max-etcd-bytes=512Ki")
	noError(t, g.SetMembers(east.Context(), west.Context()))
	noError(t, g.Start(ctx))
	noError(t, g.AwaitClusters(ctx, "east", "west"))
	for path, name := range map[string]string{"/clusters/west": "flags", "/fleet": "flags@west"} {
		_, err := kubernetes.NewForConfigOrDie(g.Config(path, fleettest.Admin)).CoreV1().ConfigMaps(ns).Get(ctx, name, metav1.GetOptions{})
		noError(t, err)
	}
	kept, err := secrets.List(ctx, metav1.ListOptions{})
	noError(t, err)
	if len(kept.Items) != acknowledged || !bytes.Equal(kept.Items[acknowledged-1].Data["content"], content) {
		t.Errorf("%d Secrets are left, of %d that were acknowledged", len(kept.Items), acknowledged)
	}
	for _, err := range []error{create("more"), patch("held", `{"metadata":{"labels":{"n":"more"}}}`)} {
		noError(t, mentions(fmt.Sprint(err), "fill the 512Ki", "delete Secrets", "--max-etcd-bytes"))
	}
	log, err := g.Log()
	noError(t, err)
	noError(t, mentions(log, "Cleared the NOSPACE alarm", "The embedded etcd is full", "fill the 512Ki"))

	// These two deletions write before they delete.
	noError(t, own.RESTClient().Delete().AbsPath("/apis/cluster.karmada.io/v1alpha1/clusters/edge").Do(ctx).Error())
	noError(t, secrets.Delete(ctx, "held", metav1.DeleteOptions{}))
	noError(t, patch("held", `{"metadata":{"finalizers":null}}`))
	for i := 1; i < acknowledged; i++ {
		noError(t, secrets.Delete(ctx, fmt.Sprint("filler-", i), metav1.DeleteOptions{}))
	}
	noError(t, create("more"))
}
