package registry

import (
	"context"
	"strings"
	"testing"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/etcd"
)

func TestALoginIsForThoseWhoMayGetSecrets(t *testing.T) {
	admin := startServer(t, Options{})
	limited := admin.as(limitedUser)
	const path, login = clustersPath + "/a", `proxyURL: "http://me:s3cret@127.0.0.1:1", proxyHeader: {X-Key: s3cret}`
	const redacted = `proxyURL: "http://REDACTED@127.0.0.1:1", proxyHeader: {X-Key: REDACTED}`
	admin.do(201, apply, path, cluster("a", login))
	admin.do(200, "PATCH", path, `metadata: {annotations: {copy: '{"spec":{"proxyHeader":{"X-Key":"s3cret"}}}'}}`)
	hidden := func(reply string) {
		t.Helper()
		wantContains(t, reply, "REDACTED")
		if strings.Contains(reply, "s3cret") {
			t.Errorf("the login shows in %s", reply)
		}
	}
	hidden(limited.do(200, "GET", clustersPath, ""))
	hidden(limited.do(200, "GET", clustersPath+"?watch=1&timeoutSeconds=1", ""))
	hidden(limited.send(200, "GET", clustersPath+"?includeObject=Object", "", "application/json;as=Table;g=meta.k8s.io;v=v1"))
	hidden(limited.send(200, "GET", path, "", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"))

	for _, writer := range []testServer{limited, admin} {
		for _, p := range []string{path, path + "/status"} {
			writer.do(200, "PUT", p, limited.do(200, "GET", p, ""))
		}
		writer.do(200, apply, path, cluster("a", redacted))
		writer.do(200, apply, path+"?fieldManager=other", cluster("a", redacted))
		// Neither is a mark stored, nor a login sent to another proxy.
		wantContains(t, writer.do(422, "POST", clustersPath, cluster("b", redacted)), "spec.proxyURL", "spec.proxyHeader[X-Key]", "give the real one")
		writer.do(422, apply, clustersPath+"/b", cluster("b", redacted))
		writer.do(422, "PATCH", path, `spec: {proxyURL: "http://REDACTED@127.0.0.1:2"}`)
		writer.do(422, "PATCH", path, `spec: {proxyHeader: {X-Other: REDACTED}}`)
	}
	limited.do(422, "PATCH", path, `spec: {proxyURL: "http://127.0.0.1:2"}`)
	limited.do(422, "PATCH", path, `spec: {proxyURL: "http://127.0.0.1:2/@127.0.0.1:1"}`)
	hidden(limited.do(200, "PATCH", path+"/status", `status: {kubernetesVersion: v1}`))
	hidden(limited.do(200, "PATCH", path, `metadata: {finalizers: [example.com/wait]}`))

	stored := admin.do(200, "GET", path, "")
	if strings.Contains(stored, "REDACTED") || strings.Count(stored, "s3cret") != 3 || decode[clusterv1alpha1.Cluster](t, stored).Generation != 1 {
		t.Errorf("the Cluster became %s", stored)
	}
	hidden(limited.do(200, "DELETE", path, ""))
	hidden(limited.do(200, "DELETE", clustersPath, ""))
}

func TestAClusterWithASecretNeedsHTTPS(t *testing.T) {
	s := startServer(t, Options{})
	const plain, ref = `apiEndpoint: "HTTP://127.0.0.1:1"`, `{namespace: a, name: b}`
	s.do(201, "POST", clustersPath, cluster("open", plain))
	for _, secret := range []string{"secretRef: " + ref, "impersonatorSecretRef: " + ref} {
		wantContains(t, s.do(422, "POST", clustersPath, cluster("new", plain+", "+secret)), "spec.apiEndpoint", "clear text")
		s.do(422, "PATCH", clustersPath+"/open", "spec: {"+secret+"}")
	}

	_, err := s.etcd.Put(t.Context(), "/registry/"+etcd.ClustersKey+"/old", `{"kind":"Cluster","apiVersion":"cluster.karmada.io/v1alpha1","metadata":{"name":"old","uid":"1"},
		"spec":{"syncMode":"Push","apiEndpoint":"http://127.0.0.1:1","secretRef":{"namespace":"a","name":"b"}}}`)
	must(t, err)
	s.do(200, "PATCH", clustersPath+"/old", `spec: {region: r}`)
	s.do(422, "PATCH", clustersPath+"/old", `spec: {apiEndpoint: "http://127.0.0.1:2"}`)
	s.do(200, "PATCH", clustersPath+"/old", `spec: {apiEndpoint: "https://127.0.0.1:1"}`)
}

func TestOnlyARealRemovalOfAnAgentIsRecorded(t *testing.T) {
	recorded := make(chan string, 10)
	s := startServer(t, Options{RecordRemoval: func(_ context.Context, c *clusterv1alpha1.Cluster) error {
		recorded <- c.Name
		return nil
	}})
	s.do(201, "POST", clustersPath, cluster("direct", ""))
	for _, name := range []string{"a", "b"} {
		s.do(201, "POST", clustersPath, `{metadata: {name: `+name+`}, spec: {syncMode: Pull}}`)
	}
	s.do(200, "DELETE", clustersPath+"/b?dryRun=All", "")
	s.do(409, "DELETE", clustersPath+"/b", `preconditions: {uid: other}`)
	s.do(200, "DELETE", clustersPath+"/a", "")
	s.do(200, "DELETE", clustersPath, "")
	if len(recorded) != 2 || <-recorded != "a" || <-recorded != "b" {
		t.Error("want a and then b to be recorded, and nothing else")
	}
}
