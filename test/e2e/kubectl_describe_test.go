package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// joinedObjects refer to each other in every way that a describer of kubectl follows or prints. The
// name of each cluster-scoped one is $NAMESPACE.
const joinedObjects = `
{apiVersion: v1, kind: ServiceAccount, metadata: {name: app}, secrets: [{name: key}], imagePullSecrets: [{name: key}, {name: lost}]}
{apiVersion: v1, kind: Secret, metadata: {name: key}, stringData: {a: $CLUSTER}}
{apiVersion: v1, kind: ConfigMap, metadata: {name: flags}, data: {home: $CLUSTER}}
{apiVersion: v1, kind: LimitRange, metadata: {name: limits}, spec: {limits: [{type: PersistentVolumeClaim, max: {storage: 9Gi}}]}}
{apiVersion: v1, kind: ResourceQuota, metadata: {name: quota}, spec: {hard: {services.loadbalancers: "0"}, scopes: []}}
{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: $NAMESPACE}, provisioner: example.test/disk}
{apiVersion: storage.k8s.io/v1, kind: CSINode, metadata: {name: $NODE}, spec: {drivers: []}}
{apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: $NAMESPACE}, value: 1}
{apiVersion: v1, kind: PersistentVolume, metadata: {name: $NAMESPACE}, spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], storageClassName: $NAMESPACE, hostPath: {path: /data}, claimRef: {namespace: $NAMESPACE, name: data}}}
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}, storageClassName: $NAMESPACE, volumeName: $NAMESPACE}}
{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: only-$CLUSTER}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}
{apiVersion: v1, kind: Pod, metadata: {name: in-$CLUSTER, labels: {app: web}}, spec: {nodeName: $NODE, $POD}}
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}, $TEMPLATE}}
{apiVersion: apps/v1, kind: ReplicaSet, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}, $TEMPLATE}}
{apiVersion: apps/v1, kind: DaemonSet, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}}, $TEMPLATE}}
{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: web}, spec: {serviceName: web, selector: {matchLabels: {app: web}}, $TEMPLATE}}
{apiVersion: v1, kind: ReplicationController, metadata: {name: web}, spec: {selector: {app: web}, $TEMPLATE}}
{apiVersion: batch/v1, kind: Job, metadata: {name: web}, spec: {template: {spec: {restartPolicy: Never, $POD}}}}
{apiVersion: batch/v1, kind: CronJob, metadata: {name: web}, spec: {schedule: "0 3 * * *", jobTemplate: {spec: {template: {spec: {restartPolicy: Never, $POD}}}}}}
{apiVersion: autoscaling/v1, kind: HorizontalPodAutoscaler, metadata: {name: web}, spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}
{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}}
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {selector: {app: web}, ports: [{port: 80}]}}
{apiVersion: v1, kind: Endpoints, metadata: {name: web}, subsets: [{ports: [{port: 80}], addresses: [{ip: $IP, nodeName: $NODE, targetRef: {kind: Pod, name: in-$CLUSTER}}]}]}
{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: web, labels: {kubernetes.io/service-name: web}}, addressType: IPv4, ports: [{name: "", port: 80}], endpoints: [{addresses: [$IP], nodeName: $NODE, targetRef: {kind: Pod, name: in-$CLUSTER}}]}
{apiVersion: networking.k8s.io/v1, kind: IngressClass, metadata: {name: $NAMESPACE}, spec: {controller: example.test/ingress}}
{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, spec: {ingressClassName: $NAMESPACE, tls: [{secretName: key}], defaultBackend: {service: {name: web, port: {number: 80}}}}}
{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: web}, spec: {podSelector: {matchLabels: {app: web}}}}
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader}, rules: [{apiGroups: [""], resources: [pods], resourceNames: [web], verbs: [get]}]}
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: reader}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: reader}, subjects: [{kind: ServiceAccount, name: app}, {kind: User, name: kim}]}
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: $NAMESPACE}}
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $NAMESPACE}, roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: $NAMESPACE}}
{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {name: web}, spec: {holderIdentity: $CLUSTER}}
`

const joinedPod = `serviceAccountName: app, containers: [{name: main, image: $CLUSTER/web, envFrom: [{configMapRef: {name: flags}}]}],
volumes: [{name: a, persistentVolumeClaim: {claimName: data}}, {name: b, persistentVolumeClaim: {claimName: only-$CLUSTER}}, {name: c, secret: {secretName: key}}]`

// facts returns the words of a description, without the fleet's names and what depends on the time.
func facts(description string) []string {
	for _, edit := range [][2]string{
		{`(?m)^((?:Labels|Selector): +)fleetgate\.dev/cluster=east\n(\S)`, "$1<none>\n$2"}, {`,?fleetgate\.dev/cluster=east|@east`, ""},
		{`\b\d+[smh](\d+[sm])?\b|-{2,}`, ""},
	} {
		description = regexp.MustCompile(edit[0]).ReplaceAllString(description, edit[1])
	}
	return strings.Fields(description)
}

func TestKubectlDescribesWhatTheMemberDoes(t *testing.T) {
	t.Parallel()
	w := newTwins(t)
	direct := map[*fleettest.Member]fleettest.Command{}
	var names []string
	for m, address := range map[*fleettest.Member]string{east: "10.1.0.1", west: "10.2.0.1"} {
		manifests := strings.ReplaceAll(strings.ReplaceAll(joinedObjects, "\n{", "\n---\n{"), "$TEMPLATE", "template: {metadata: {labels: {app: web}}, spec: {$POD}}")
		fill := strings.NewReplacer("$CLUSTER", m.Name, "$NAMESPACE", w.ns, "$NODE", w.node, "$IP", address).Replace
		direct[m] = lab.Kubectl(t, m.Config(fleettest.Admin)).With("-n", w.ns)
		created := direct[m].Input(fill(strings.ReplaceAll(manifests, "$POD", joinedPod))).Run(t, "create", "--validate=false", "-o=name", "-f", "-")
		uid := direct[m].Run(t, "get", "serviceaccount/app", "-o=jsonpath={.metadata.uid}")
		noError(t, httpSend(t, m.Config(fleettest.Admin), "POST", "/api/v1/namespaces/"+w.ns+"/secrets", fill(`{"type":"kubernetes.io/service-account-token",
			"metadata":{"name":"token-$CLUSTER","annotations":{"kubernetes.io/service-account.name":"app","kubernetes.io/service-account.uid":"`+uid+`"}}}`)).expect(201))
		noError(t, httpSend(t, m.Config(fleettest.Admin), "POST", "/api/v1/namespaces/default/events", fill(`{"metadata":{"name":"$NODE.1"},
			"involvedObject":{"kind":"Node","name":"$NODE","uid":"$NODE"},"reason":"Rebooted","message":"in $CLUSTER"}`)).expect(201))
		if m == east {
			names = append(strings.Fields(created), "node/"+w.node, "namespace/"+w.ns)
		}
	}

	want := direct[east].With("describe").Run(t, names...)
	noError(t, hasLine(want, "Used By:", "in-east"))
	noError(t, hasLine(want, "Tokens:", "token-east"))
	noError(t, hasLine(want, "Rebooted", "in east"))
	qualified := slices.Clone(names)
	for i, name := range names {
		if !strings.HasSuffix(name, "/only-east") { // a bare name that is in one cluster must do as well
			qualified[i] += "@east"
		}
	}
	fleettest.Eventually(t, func() error {
		r := w.read.With("describe").Try(t.Context(), qualified...)
		if diff := cmp.Diff(facts(want), facts(r.Stdout)); r.Err != nil || diff != "" {
			return fmt.Errorf("%w %s\nthe descriptions differ (-member +view):\n%s", r.Err, r.Stderr, diff)
		}
		return nil
	})

	const references = "-o=jsonpath={.spec.nodeName} {.spec.volumes[0].persistentVolumeClaim.claimName}"
	noError(t, sameNames(strings.Fields(w.read.Run(t, "get", "pod/in-east@east", references)), w.node+"@east", "data@east"))
	noError(t, sameNames(strings.Fields(w.read.Run(t, "-n", w.ns+"@east", "get", "pod/in-east", references)), w.node, "data"))
	noError(t, hasLine(w.read.Run(t, "get", "pod/in-east@east", "-o=wide"), w.node+"@east"))
	for selector, want := range map[string][]string{"data": {"pod/in-east@east", "pod/in-west@west"}, "data@west": {"pod/in-west@west"}} {
		noError(t, sameNames(strings.Fields(w.read.Run(t, "get", "pods", "-o=name", "--field-selector=spec.volumes.persistentVolumeClaim.claimName="+selector)), want...))
	}
}
