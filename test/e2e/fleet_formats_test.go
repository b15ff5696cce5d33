package e2e

import (
	"bytes"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/metadata"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// tableRows returns a Table's column names, and its rows by their first cell.
func tableRows(t *testing.T, r httpReply) (columns []string, rows map[string]map[string]string) {
	t.Helper()
	var table metav1.Table
	noError(t, r.decode(&table))
	for _, column := range table.ColumnDefinitions {
		columns = append(columns, column.Name)
	}
	rows = map[string]map[string]string{}
	for _, row := range table.Rows {
		if len(row.Cells) != len(columns) {
			t.Fatalf("the row %v does not fit the columns %v", row.Cells, columns)
		}
		cells := map[string]string{}
		for i, cell := range row.Cells {
			cells[columns[i]] = fmt.Sprint(cell)
		}
		rows[cells[columns[0]]] = cells
	}
	return columns, rows
}

func TestFleetTablesHaveTheMembersColumnsAndTrueAges(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	pod := addPod(t, west, objectMeta(t, ns, "web", ""), "n1")
	pod.Status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "main", RestartCount: 12,
		State:                corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: "CrashLoopBackOff"}},
		LastTerminationState: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{FinishedAt: metav1.Now()}},
	}}
	_, err := west.Client.CoreV1().Pods(ns).UpdateStatus(t.Context(), pod, metav1.UpdateOptions{})
	noError(t, err)
	path := "/api/v1/namespaces/" + ns + "/pods"
	wantColumns, own := tableRows(t, httpGet(t, west.Config(fleettest.Admin), path, "Accept", acceptTable))

	var columns []string
	var first map[string]string
	fleettest.Eventually(t, func() error {
		var rows map[string]map[string]string
		columns, rows = tableRows(t, httpGet(t, fleetView(gateway), path, "Accept", acceptTable))
		first = rows["web@west"]
		return mentions(first["Status"], "CrashLoopBackOff")
	})
	wantColumns = slices.Insert(wantColumns, 1, "Cluster")
	if !slices.Equal(columns, wantColumns) {
		t.Fatalf("the columns are %q, want %q", columns, wantColumns)
	}
	if first["Cluster"] != "west" || first["Ready"] != own["web"]["Ready"] || !strings.HasPrefix(first["Restarts"], "12 (") {
		t.Errorf("the row is %v, and the member's %v", first, own["web"])
	}

	// The pod does not change again, so only the gateway can move these cells on.
	fleettest.Eventually(t, func() error {
		_, rows := tableRows(t, httpGet(t, fleetView(gateway), path+"/web@west", "Accept", acceptTable))
		if row := rows["web@west"]; row == nil || row["Age"] == first["Age"] || row["Restarts"] == first["Restarts"] {
			return fmt.Errorf("the times stand still: %v", row)
		}
		return nil
	})

	kubectl := gateway.Kubectl(t, fleet.ReadContext).With("-n", ns)
	noError(t, hasLine(kubectl.Run(t, "get", "pods", "-o=wide", "--show-labels", "--sort-by=.spec.nodeName"), "web@west", "n1", fleet.ClusterLabel+"=west"))
	noError(t, mentions(kubectl.Run(t, "describe", "pod", "web@west"), "web@west", "CrashLoopBackOff"))
}

func TestFleetServesATypeThatOneMemberHas(t *testing.T) {
	t.Parallel()
	ns, group := newNamespace(t), uniqueName("shop")+".example.com"
	path := "/apis/" + group + "/v1/namespaces/" + ns + "/widgets"
	httpGet(t, fleetView(gateway), path).status(t, http.StatusNotFound)

	addWidgetType(t, east, group, "v1")
	painted := time.Now().Add(-72 * time.Hour).UTC().Format(time.RFC3339)
	addWidget(t, east, group+"/v1", ns, "gear", `{"color":"teal","painted":"`+painted+`"}`)
	// A member that lacks the type is empty there, which is no gap.
	if r := awaitList(t, fleetView(gateway, "/strict"), path, "gear@east"); r.warnings() != "" {
		t.Errorf("got the warning %s", r.warnings())
	}
	out := gateway.Kubectl(t, fleet.ReadContext).Run(t, "-n", ns, "get", "widgets."+group)
	noError(t, sameNames(strings.Fields(out), "NAME", "CLUSTER", "COLOR", "PAINTED", "gear@east", "east", "teal", "3d"))

	addWidgetType(t, west, group, "v1")
	addWidget(t, west, group+"/v1", ns, "gear", `{}`)
	awaitList(t, fleetView(gateway), path, "gear@east", "gear@west")
}

func TestFleetMetadataOnly(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "flags", "")
	awaitList(t, fleetView(gateway), configMapsPath(ns), "flags@east")

	for path, kind := range map[string]string{"": "PartialObjectMetadataList", "/flags@east": "PartialObjectMetadata"} {
		r := httpGet(t, fleetView(gateway), configMapsPath(ns)+path, "Accept", "application/json;as="+kind+";g=meta.k8s.io;v=v1")
		noError(t, mentions(string(r.body), `"`+kind+`"`, "flags@east"))
		if bytes.Contains(r.body, []byte(`"home"`)) {
			t.Errorf("a %s holds the object's data: %s", kind, r.body)
		}
	}

	client, err := metadata.NewForConfig(fleetView(gateway))
	noError(t, err)
	configMaps := client.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(ns)
	list, err := configMaps.List(t.Context(), metav1.ListOptions{})
	noError(t, err)
	if len(list.Items) != 1 || list.Items[0].Labels[fleet.ClusterLabel] != "east" {
		t.Errorf("the metadata client listed %v", list.Items)
	}
	w, err := configMaps.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	noError(t, err)
	defer w.Stop()
	addConfigMap(t, west, ns, "flags", "")
	expectEvent(t, w, watch.Added, "flags@west")
}

func TestFleetProtobufForAClientThatAcceptsNothingElse(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "flags", "")
	awaitList(t, fleetView(gateway), configMapsPath(ns), "flags@east")
	r := httpGet(t, fleetView(gateway), configMapsPath(ns), "Accept", runtime.ContentTypeProtobuf)
	noError(t, mentions(r.header.Get("Content-Type"), runtime.ContentTypeProtobuf))

	cfg := fleetView(gateway)
	cfg.ContentType, cfg.AcceptContentTypes = runtime.ContentTypeProtobuf, runtime.ContentTypeProtobuf
	configMaps := typedClient(t, cfg).CoreV1().ConfigMaps(ns)
	list, err := configMaps.List(t.Context(), metav1.ListOptions{})
	noError(t, err)
	single, err := configMaps.Get(t.Context(), "flags@east", metav1.GetOptions{})
	noError(t, err)
	if len(list.Items) != 1 || list.Items[0].Name != "flags@east" || single.Data["home"] != "east" {
		t.Errorf("listed %v and got %v", list.Items, single)
	}
	w := watchConfigMaps(t, cfg, ns, metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	addConfigMap(t, west, ns, "flags", "")
	expectEvent(t, w, watch.Added, "flags@west")
}

func TestFleetCompressesLargeRepliesOnRequest(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "big", "")
	text := strings.Repeat("fleet ", 50_000)
	editConfigMap(t, east, ns, "big", `{"metadata":{"labels":{"size":"big"}},"data":{"text":"`+text+`"}}`)
	path := configMapsPath(ns) + "?labelSelector=size=big"
	awaitList(t, fleetView(gateway), path, "big@east")

	noError(t, httpGet(t, fleetView(gateway), path, "Accept-Encoding", "identity").lists("big@east"))
	r := httpGet(t, fleetView(gateway), path, "Accept-Encoding", "gzip")
	if got := r.header.Get("Content-Encoding"); got != "gzip" {
		t.Fatalf("Content-Encoding is %q", got)
	}
	unpacker, err := gzip.NewReader(bytes.NewReader(r.body))
	noError(t, err)
	plain, err := io.ReadAll(unpacker)
	noError(t, err)
	var list corev1.ConfigMapList
	noError(t, json.Unmarshal(plain, &list))
	if len(list.Items) != 1 || list.Items[0].Data["text"] != text {
		t.Errorf("the unpacked reply is %.300s", plain)
	}
}
