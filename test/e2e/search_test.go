package e2e

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestSearchByAnyFieldWithKubectl(t *testing.T) {
	t.Parallel()
	ns, kubectl := newNamespace(t), gateway.Kubectl(t, fleet.ReadContext)
	addPod(t, east, objectMeta(t, ns, "a", ""), "")
	addPod(t, west, objectMeta(t, ns, "b", ""), "")
	lab.Kubectl(t, west.Config(fleettest.Admin)).Run(t, "-n", ns, "set", "image", "pod/b", "main=nginx:1.27")
	for selector, want := range map[string]string{"spec.containers.image=nginx:1.27": "pod/b@west", "spec.containers.image!=nginx:1.27": "pod/a@east"} {
		fleettest.Eventually(t, func() error {
			return sameNames(strings.Fields(kubectl.Run(t, "-n", ns, "get", "pods", "-o", "name", "--field-selector", selector)), want)
		})
	}
	noError(t, mentions(kubectl.Fail(t, "-n", ns, "get", "pods", "--field-selector", "spec.containers.imag=a"), "BadRequest", `no field "imag"`))
}

func TestSearchIsHonouredByWatches(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	g := ownGateway(t, lab.Contexts())
	open := func(name, value string) watch.Interface {
		w, err := typedClient(t, fleetView(g)).CoreV1().RESTClient().Get().Resource("configmaps").
			VersionedParams(&metav1.ListOptions{Watch: true}, scheme.ParameterCodec).Param(name, value).Watch(t.Context())
		noError(t, err)
		t.Cleanup(w.Stop)
		return w
	}
	byField, byExpression := open("fieldSelector", "data.mark="+ns), open("where", `object.data.mark == "`+ns+`" && !("off" in cluster.labels)`)
	addConfigMap(t, west, ns, "flags", "")
	for _, step := range []struct {
		patch string
		event watch.EventType
	}{{`{"data":{"mark":"` + ns + `"}}`, watch.Added}, {`{"data":{"a":"b"}}`, watch.Modified}, {`{"data":{"mark":null}}`, watch.Deleted}} {
		editConfigMap(t, west, ns, "flags", step.patch)
		expectEvent(t, byField, step.event, "flags@west")
		expectEvent(t, byExpression, step.event, "flags@west")
	}
	noError(t, g.LabelCluster(t.Context(), "west", "off", "yes"))
	expectExpired(t, byExpression)
}

func TestSearchPagesKeepTheirOrderWhileObjectsChange(t *testing.T) {
	t.Parallel()
	ns, group := newNamespace(t), uniqueName("sort")+".example.test"
	var want []string
	for _, m := range []*fleettest.Member{east, west} {
		addWidgetType(t, m, group, "v1")
	}
	for i, size := range []int{100, 10, 10, 9} {
		for _, m := range []*fleettest.Member{east, west} {
			addWidget(t, m, group+"/v1", ns, fmt.Sprint("w", i), fmt.Sprintf(`{"size":%d}`, size))
			want = append(want, fmt.Sprint("w", i, "@", m.Name))
		}
	}
	path := "/apis/" + group + "/v1/namespaces/" + ns + "/widgets"
	awaitList(t, fleetView(gateway), path, want...)

	var got []string
	for token := ""; ; {
		var page metav1.PartialObjectMetadataList
		noError(t, httpGet(t, fleetView(gateway), path+"?orderBy=-spec.size&limit=3&continue="+token).decode(&page))
		for _, item := range page.Items {
			got = append(got, item.Name)
		}
		token = page.Continue
		if token == "" {
			break
		}
		body := fmt.Sprintf(`{"apiVersion":"%s/v1","kind":"Widget","metadata":{"name":"new%d@east"},"spec":{"size":50}}`, group, len(got))
		noError(t, httpSend(t, fleetView(gateway, "/write"), "POST", path, body).expect(201))
		noError(t, httpSend(t, fleetView(gateway, "/write"), "DELETE", path+"/"+want[len(got)], "").expect(200))
	}
	if !slices.Equal(got, want) {
		t.Errorf("the pages hold %q, want %q", got, want)
	}
}

func TestSearchCountsWhatTheCallerMaySee(t *testing.T) {
	t.Parallel()
	ns, user := newNamespace(t), lab.NewUser()
	for _, m := range []*fleettest.Member{east, west} {
		addConfigMap(t, m, ns, "a", "")
		_, err := m.Client.CoreV1().Secrets(ns).Create(t.Context(), &corev1.Secret{ObjectMeta: objectMeta(t, ns, "s", "")}, metav1.CreateOptions{})
		noError(t, err)
	}
	addConfigMap(t, west, ns, "b", "")
	grantConfigMaps(t, east, ns, user)
	for _, c := range [][3]string{
		{fleettest.Admin, configMapsPath(ns) + "?countBy=cluster&limit=1", "3 west=2 east=1"},
		{user, "/api/v1/configmaps?countBy=data.home", "1 east=1"},
		{fleettest.Admin, "/api/v1/namespaces/" + ns + "/secrets?countBy=type&where=cluster.name=='west'", "1 Opaque=1"},
	} {
		fleettest.Eventually(t, func() error {
			var counts fleet.Counts
			if err := httpGet(t, gateway.Config("/fleet", c[0]), c[1]).decode(&counts); err != nil {
				return err
			}
			got := fmt.Sprint(counts.Total)
			for _, item := range counts.Items {
				got += fmt.Sprint(" ", item.Value, "=", item.Count)
			}
			return sameNames([]string{got}, c[2])
		})
	}
}

func TestSearchRefusesBadExpressions(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "long", "")
	editConfigMap(t, east, ns, "long", `{"data":{"text":"`+strings.Repeat("a", 1000)+`"}}`)
	where := func(expression string) httpReply {
		return httpGet(t, fleetView(gateway), configMapsPath(ns)+"?where="+url.QueryEscape(expression))
	}
	fleettest.Eventually(t, func() error { return where(`has(object.data.text)`).lists("long@east") })
	where(`object.data.text = 1`).status(t, 400, "line 1, column 18")
	where(`object.data.text.split("").all(a, object.data.text.split("").all(b, a == b))`).status(t, 400, "--max-expression-cost")
	httpGet(t, fleetView(gateway), clustersAPI+"?where=false").status(t, 400, "own kinds")
	noError(t, mentions(where(`object.data.txt == "a"`).warnings(), "failed on 1 object", `object.data.?txt.orValue(`))
}
