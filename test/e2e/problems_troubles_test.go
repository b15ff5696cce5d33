package e2e

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	heldConfigMap     = `{apiVersion: v1, kind: ConfigMap, metadata: {name: held, finalizers: [example.com/hold]}}`
	releasedConfigMap = `{apiVersion: v1, kind: ConfigMap, metadata: {name: held}}`
	settingsConfigMap = `{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}`
	settingsSecret    = `{apiVersion: v1, kind: Secret, metadata: {name: settings}}`
	sitePods          = "/api/v1/namespaces/NS/pods"
	// hasNode is all that a pod shows of a missing volume.
	hasNode = `"nodeName"`
)

func (s site) applying(manifests ...string) func(*testing.T) {
	return func(t *testing.T) { s.apply(t, manifests...) }
}

func (s site) removing(manifest string) func(*testing.T) {
	return func(t *testing.T) { s.remove(t, manifest) }
}

func problemObject(apiVersion, kind, name string) fleetv1.ProblemObject {
	return fleetv1.ProblemObject{APIVersion: apiVersion, Kind: kind, Name: name}
}

// badRelease is a Deployment with bad pods, which a rollout of good ones mends.
func (s site) badRelease(reason fleetv1.ProblemReason, sign, pods string, fields ...string) trouble {
	return trouble{
		plant: s.applying(workloadOf("Deployment", "web", pods, fields...)), list: sitePods, sign: sign,
		mend:   s.applying(workloadOf("Deployment", "web", s.podsThat(fleettest.Serves), fields...)),
		object: problemObject("apps/v1", "Deployment", "web"), reason: reason,
	}
}

// lacking is a Deployment whose pods need an object called settings, which mends it.
func (s site) lacking(reason fleetv1.ProblemReason, sign string, need func(*corev1.PodSpec), manifest string) trouble {
	tr := s.badRelease(reason, sign, s.podsThat(fleettest.Serves, need))
	tr.mend, tr.evidence, tr.pods = s.applying(manifest), "settings", 1
	return tr
}

func needsConfigMapEnv(spec *corev1.PodSpec) {
	withEnv(corev1.EnvFromSource{ConfigMapRef: &corev1.ConfigMapEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "settings"}}})(spec)
}

func needsSecretEnv(spec *corev1.PodSpec) {
	withEnv(corev1.EnvFromSource{SecretRef: &corev1.SecretEnvSource{LocalObjectReference: corev1.LocalObjectReference{Name: "settings"}}})(spec)
}

func needsConfigMapVolume(spec *corev1.PodSpec) {
	withVolume(corev1.VolumeSource{ConfigMap: &corev1.ConfigMapVolumeSource{LocalObjectReference: corev1.LocalObjectReference{Name: "settings"}}})(spec)
}

func needsSecretVolume(spec *corev1.PodSpec) {
	withVolume(corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: "settings"}})(spec)
}

// podTroubles are those that a kubelet has a part in.
func podTroubles() map[string]func(*testing.T, site) trouble {
	return map[string]func(*testing.T, site) trouble{
		"crash-loop": func(_ *testing.T, s site) trouble {
			pods := 3
			if s.node == "simulated" {
				pods = sized(10, 50)
			}
			const endedTwice = `"state":{"terminated":{[^}]*}},"lastState":{"terminated"|CrashLoopBackOff`
			tr := s.badRelease(fleetv1.CrashLoopBackOff, endedTwice, s.podsThat(fleettest.Crashes), fmt.Sprint("replicas: ", pods))
			// The pods are ready after each restart. The problem must last through that, and their Service has none.
			tr.pods, tr.meanwhile = pods, func(t *testing.T) {
				s.apply(t, serviceOf("web"))
				s.awaitPods(t, pods, func(pod *corev1.Pod) bool {
					c := pod.Status.ContainerStatuses[0]
					return int(c.RestartCount) >= sized(2, 3) && c.State.Running == nil
				})
			}
			return tr
		},
		"memory": func(_ *testing.T, s site) trouble {
			return s.badRelease(fleetv1.OOMKilled, `"reason":"OOMKilled"`, s.podsThat(fleettest.ExceedsMemory))
		},
		"image": func(t *testing.T, s site) trouble {
			tr := s.badRelease(fleetv1.ImagePullBackOff, "ErrImagePull", s.podsThat(fleettest.Serves, withMissingImage))
			// The kubelet's own reason alternates.
			backsOff := s.whenShown(t, sitePods, `"reason":"ImagePullBackOff"`)
			tr.evidence, tr.meanwhile = fleettest.MissingImage, func(*testing.T) { backsOff() }
			return tr
		},
		"configmap-env": func(_ *testing.T, s site) trouble {
			return s.lacking(fleetv1.ConfigMapMissing, "CreateContainerConfigError", needsConfigMapEnv, settingsConfigMap)
		},
		"secret-env": func(_ *testing.T, s site) trouble {
			return s.lacking(fleetv1.SecretMissing, "CreateContainerConfigError", needsSecretEnv, settingsSecret)
		},
		"configmap-volume": func(_ *testing.T, s site) trouble {
			return s.lacking(fleetv1.ConfigMapMissing, hasNode, needsConfigMapVolume, settingsConfigMap)
		},
		"secret-volume": func(_ *testing.T, s site) trouble {
			return s.lacking(fleetv1.SecretMissing, hasNode, needsSecretVolume, settingsSecret)
		},
		"never-ready": func(_ *testing.T, s site) trouble {
			tr := s.badRelease(fleetv1.PodNotReady, hasNode, s.podsThat(fleettest.NeverReady))
			tr.waits, tr.pods = true, 1
			return tr
		},
		"rollout": func(t *testing.T, s site) trouble {
			s.apply(t, workloadOf("Deployment", "web", s.podsThat(fleettest.Serves)))
			s.awaitPods(t, 1, podIsReady)
			tr := s.badRelease(fleetv1.RolloutStuck, "ProgressDeadlineExceeded", s.podsThat(fleettest.NeverReady), fmt.Sprint("progressDeadlineSeconds: ", sized(2, 10)))
			tr.list, tr.mend = "/apis/apps/v1/namespaces/NS/deployments", s.applying(workloadOf("Deployment", "web", s.podsThat(fleettest.Serves)))
			return tr
		},
		"job": func(_ *testing.T, s site) trouble {
			job := jobOf("backup", s.podsThat(fleettest.Crashes, withoutRestarts))
			return trouble{
				plant: s.applying(job), mend: s.removing(job), list: "/apis/batch/v1/namespaces/NS/jobs", sign: `"type":"Failed"`,
				object: problemObject("batch/v1", "Job", "backup"), reason: fleetv1.JobFailed, evidence: "backoff limit",
			}
		},
	}
}

// clusterTroubles are the same with any kubelet. The node is one that no pod needs.
func clusterTroubles(node *fleettest.SimulatedNode) map[string]func(*testing.T, site) trouble {
	owned := func(s site, object fleetv1.ProblemObject, manifest string) trouble {
		tr := s.lacking(fleetv1.ConfigMapMissing, "CreateContainerConfigError", needsConfigMapEnv, settingsConfigMap)
		tr.object, tr.plant = object, s.applying(manifest)
		return tr
	}
	return map[string]func(*testing.T, site) trouble{
		"statefulset": func(_ *testing.T, s site) trouble {
			return owned(s, problemObject("apps/v1", "StatefulSet", "db"), workloadOf("StatefulSet", "db", s.podsThat(fleettest.Serves, needsConfigMapEnv)))
		},
		"daemonset": func(_ *testing.T, s site) trouble {
			return owned(s, problemObject("apps/v1", "DaemonSet", "agent"), workloadOf("DaemonSet", "agent", s.podsThat(fleettest.Serves, needsConfigMapEnv)))
		},
		"pending-job": func(_ *testing.T, s site) trouble {
			return owned(s, problemObject("batch/v1", "Job", "backup"), jobOf("backup", s.podsThat(fleettest.Completes, needsConfigMapEnv, withoutRestarts)))
		},
		"lone-pod": func(_ *testing.T, s site) trouble {
			return owned(s, problemObject("v1", "Pod", "lone"), `{apiVersion: v1, kind: Pod, metadata: {name: lone}, spec: `+s.podsThat(fleettest.Serves, needsConfigMapEnv)+`}`)
		},
		"unschedulable": func(_ *testing.T, s site) trouble {
			tr := s.badRelease(fleetv1.Unschedulable, `"reason":"Unschedulable"`, site{node: "nowhere"}.podsThat(fleettest.Serves), "replicas: 2")
			tr.evidence, tr.pods = "nodes are available", 2
			return tr
		},
		"service": func(_ *testing.T, s site) trouble {
			return trouble{
				plant: s.applying(serviceOf("web")), mend: s.applying(workloadOf("Deployment", "web", s.podsThat(fleettest.Serves))),
				list: "/api/v1/namespaces/NS/services", sign: `"name":"web"`, object: problemObject("v1", "Service", "web"), reason: fleetv1.NoEndpoints,
			}
		},
		"claim": func(_ *testing.T, s site) trouble {
			const mode = "accessModes: [ReadWriteOnce]"
			// The pod that cannot be scheduled without the claim has no problem of its own.
			pods := s.podsThat(fleettest.Serves, withVolume(corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: "data"}}))
			return trouble{
				plant: s.applying(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: data}, spec: {`+mode+`, resources: {requests: {storage: 1Gi}}}}`,
					workloadOf("Deployment", "web", pods)),
				mend: s.applying(`{apiVersion: v1, kind: PersistentVolume, metadata: {name: disk}, spec: {` + mode + `, capacity: {storage: 1Gi}, hostPath: {path: /unused}}}`),
				list: "/api/v1/namespaces/NS/persistentvolumeclaims", sign: `"phase":"Pending"`,
				object: problemObject("v1", "PersistentVolumeClaim", "data"), reason: fleetv1.ClaimUnbound,
			}
		},
		"pressure": func(*testing.T, site) trouble {
			return trouble{
				plant: func(*testing.T) { node.SetMemoryPressure(true) }, mend: func(*testing.T) { node.SetMemoryPressure(false) },
				list: "/api/v1/nodes", sign: "KubeletHasInsufficientMemory",
				object: problemObject("v1", "Node", node.Name), clusterWide: true, reason: fleetv1.NodePressure, evidence: "emory",
			}
		},
		"quota": func(t *testing.T, s site) trouble {
			const quota, quotas = `{apiVersion: v1, kind: ResourceQuota, metadata: {name: small}, spec: {hard: {pods: 2}}}`, "/api/v1/namespaces/NS/resourcequotas"
			counted := s.whenShown(t, quotas, `"used":{"pods":"0"}`)
			s.apply(t, quota)
			counted()
			// The Deployment that cannot have its third pod has no problem of its own. A larger quota would
			// leave it without that pod until its controller tries again, so it is scaled down instead.
			web := func(replicas string) string {
				return workloadOf("Deployment", "web", s.podsThat(fleettest.Serves), replicas)
			}
			return trouble{
				plant: s.applying(web("replicas: 3")), mend: s.applying(web("replicas: 1")),
				list: quotas, sign: `"used":{"pods":"2"}`, object: problemObject("v1", "ResourceQuota", "small"), reason: fleetv1.QuotaExhausted, evidence: "pods",
			}
		},
		"deletion": func(t *testing.T, s site) trouble {
			s.apply(t, heldConfigMap)
			return trouble{
				plant: s.removing(heldConfigMap), mend: s.applying(releasedConfigMap), list: configMapsPath("NS"), sign: `"deletionTimestamp"`, waits: true,
				object: problemObject("v1", "ConfigMap", "held"), reason: fleetv1.StuckDeleting, evidence: "example.com/hold",
			}
		},
		"apiservice": func(_ *testing.T, s site) trouble {
			api := `{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: v1.usage.example.com},
				spec: {group: usage.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1, service: {namespace: ` + s.ns + `, name: absent}}}`
			return trouble{
				plant: s.applying(api), mend: s.removing(api), list: "/apis/apiregistration.k8s.io/v1/apiservices", sign: "ServiceNotFound", evidence: "absent",
				object: problemObject("apiregistration.k8s.io/v1", "APIService", "v1.usage.example.com"), clusterWide: true, reason: fleetv1.APIServiceUnavailable,
			}
		},
		"custom-resource": func(t *testing.T, s site) trouble {
			// The type is newer than the gateway.
			addWidgetType(t, s.member, "shop.example.com", "v1")
			const widget = `{apiVersion: shop.example.com/v1, kind: Widget, metadata: {name: gear}, status: {conditions: [{type: Ready, status: %q, message: %s}]}}`
			return trouble{
				plant: s.applying(fmt.Sprintf(widget, "False", "jammed")), mend: s.applying(fmt.Sprintf(widget, "True", "turning")),
				list: "/apis/shop.example.com/v1/widgets", sign: "jammed",
				object: problemObject("shop.example.com/v1", "Widget", "gear"), reason: fleetv1.NotReady, evidence: "jammed",
			}
		},
	}
}
