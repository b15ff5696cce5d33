package e2e

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// webManifest is the Deployment of twinDeployment under a given name, with another image and with references.
func webManifest(name, image string) string {
	return strings.NewReplacer("name: web,", "name: "+name+",", "$CLUSTER/web:2", image,
		"spec: {containers:", "spec: {serviceAccountName: app, imagePullSecrets: [{name: key}], containers:").Replace(twinDeployment)
}

func TestKubectlEditsInPlace(t *testing.T) {
	t.Parallel()
	w := newTwins(t, twinConfigMap, twinDeployment, twinService)
	editing := func(script string) fleettest.Command {
		c := w.write
		c.Env = append([]string{"KUBE_EDITOR=sh " + tempFile(t, "editor", `sed '`+script+`' "$1" >"$1.new" && mv "$1.new" "$1"`)}, c.Env...)
		return c
	}

	w.sets(t, "east/deployments/web", `"image":"east/web:3"`, editing("s/web:2/web:3/"), "edit", "deploy/web@east")
	w.sets(t, "west/services/web", `"targetPort":9090`, editing("s/targetPort: 8080/targetPort: 9090/"), "edit", "svc/web@west")
	w.sets(t, "west/configmaps/flags", `"tier":"front"`, w.write, "label", "cm", "flags@west", "tier=front")
	w.sets(t, "east/configmaps/flags", `"owner":"shop"`, w.write, "annotate", "cm", "flags@east", "owner=shop")
	w.sets(t, "west/deployments/web", `"minReadySeconds":5`, w.write, "patch", "deploy", "web@west", "-p", `{"spec":{"minReadySeconds":5}}`)
	w.sets(t, "east/configmaps/flags", `"home":"moved"`, w.write,
		"patch", "cm", "flags@east", "--type=json", "-p", `[{"op":"replace","path":"/data/home","value":"moved"}]`)
	w.sets(t, "west/deployments/web", `"image":"shop/web:4"`, w.write, "set", "image", "deploy/web@west", "main=shop/web:4")
	w.sets(t, "east/deployments/web", `"replicas":3`, w.write, "scale", "deploy/web@east", "--replicas=3")
	// With a precondition, kubectl reads the Scale and puts it back.
	w.sets(t, "west/deployments/web", `"replicas":4`, w.write, "scale", "deploy/web@west", "--current-replicas=1", "--replicas=4")
}

func TestKubectlReplaces(t *testing.T) {
	t.Parallel()
	w := newTwins(t, twinDeployment)
	saved := w.read.Run(t, "get", "deploy/web@west", "-o", "yaml")
	w.sets(t, "west/deployments/web", `"image":"west/web:3"`, w.write.Input(strings.Replace(saved, "web:2", "web:3", 1)), "replace", "-f", "-")
	noError(t, mentions(w.refuses(t, w.write.Input(saved), "replace", "-f", "-"), "Conflict"))
	w.sets(t, "east/deployments/web", `"image":"shop/web:4"`, w.write.Input(webManifest("web@east", "shop/web:4")), "replace", "-f", "-")
}

func TestKubectlApplies(t *testing.T) {
	t.Parallel()
	for side, again := range map[string]string{"--server-side=false": "unchanged", "--server-side=true": "serverside-applied"} {
		for _, by := range []string{"name", "namespace"} {
			t.Run(side+" by "+by, func(t *testing.T) {
				t.Parallel()
				w := newTwins(t)
				for _, m := range lab.Members() {
					name, kubectl := "web@"+m.Name, w.write
					if by == "namespace" {
						name, kubectl = "web", w.write.With("-n", w.ns+"@"+m.Name)
					}
					first, second := kubectl.Input(webManifest(name, "shop/web:1")), kubectl.Input(webManifest(name, "shop/web:2"))
					key, apply, diff := m.Name+"/deployments/web", []string{"apply", side, "-f", "-"}, []string{"diff", side, "-f", "-"}

					w.sets(t, key, `"image":"shop/web:1"`, first, apply...)
					r := w.keeps(t, first, apply...)
					noError(t, r.Err)
					noError(t, mentions(r.Stdout, "deployment.apps/"+name+" "+again))
					// East is now the bystander with an object of that name.
					if m == east {
						continue
					}
					if r := w.keeps(t, first, diff...); r.Err != nil {
						t.Errorf("a diff of what was applied: %v\n%s", r.Err, r.Stdout)
					}
					r = w.keeps(t, second, diff...)
					noError(t, hasLine(r.Stdout+r.Stderr, "+ ", "image: shop/web:2"))
					w.sets(t, key, `"image":"shop/web:2"`, second, apply...)
				}
			})
		}
	}
}

func TestKubectlAppliesWhatItGot(t *testing.T) {
	t.Parallel()
	w := newTwins(t, twinDeployment)
	saved := w.read.Run(t, "get", "deploy/web@east", "-o", "yaml")
	w.sets(t, "east/deployments/web", `"image":"east/web:3"`, w.write.Input(strings.Replace(saved, "web:2", "web:3", 1)), "apply", "-f", "-")
	saved = w.read.Run(t, "get", "deploy/web@west", "-o", "yaml")
	w.sets(t, "west/deployments/web", `"image":"west/web:3"`, w.write.Input(strings.Replace(saved, "web:2", "web:3", 1)),
		"apply", "--server-side", "--force-conflicts", "-f", "-")
}

func TestKubectlCreates(t *testing.T) {
	t.Parallel()
	w := newTwins(t, twinDeployment, `
apiVersion: batch/v1
kind: CronJob
metadata: {name: report}
spec:
  schedule: "0 3 * * *"
  jobTemplate: {spec: {template: {spec: {restartPolicy: Never, containers: [{name: main, image: "$CLUSTER/report:1"}]}}}}
`)
	for _, c := range []struct{ command, key, want string }{
		{"create configmap flags@west --from-literal=a=1", "west/configmaps/flags", `"data":{"a":"1"}`},
		{"create configmap flags -n " + w.ns + "@east --from-literal=a=2", "east/configmaps/flags", `"data":{"a":"2"}`},
		{"create secret generic key@east --from-literal=a=1", "east/secrets/key", `"data":{"a":"MQ=="}`},
		{"create deployment api@west --image=shop/api:1", "west/deployments/api", `"matchLabels":{"app":"api"}`},
		{"create service clusterip api@west --tcp=80", "west/services/api", `"selector":{"app":"api"}`},
		{"create job now@east --from=cronjob/report@east", "east/jobs/now", `"image":"east/report:1"`},
		{"create job now --from=cronjob/report@west", "west/jobs/now", `"image":"west/report:1"`},
		{"expose deploy/web@east --port=80", "east/services/web", `"selector":{"app":"web"}`},
		{"expose deploy/web@west --port=80 --name=front", "west/services/front", `"selector":{"app":"web"}`},
		{"autoscale deploy/web@west --max=3", "west/horizontalpodautoscalers/web", `"kind":"Deployment","name":"web"`},
	} {
		t.Run(strings.ReplaceAll(c.command, w.ns, "NS"), func(t *testing.T) {
			w.sets(t, c.key, c.want, w.write, strings.Fields(c.command)...)
		})
	}

	object, out := w.changes(t, "east/deployments/cart", w.write.Input(webManifest("cart@east", "shop/cart:1")), "create", "-f", "-")
	noError(t, mentions(object, `"image":"shop/cart:1"`))
	noError(t, mentions(out, "deployment.apps/cart@east created"))
	noError(t, w.keeps(t, w.write, "create", "configmap", "trial@east", "--dry-run=server").Err)
}

func TestKubectlDeletes(t *testing.T) {
	t.Parallel()
	w := newTwins(t, twinDeployment, strings.Replace(twinConfigMap, "name: flags,", "name: flags, finalizers: [example.com/hold],", 1))
	if object, _ := w.changes(t, "east/deployments/web", w.write, "delete", "deploy/web@east"); object != "" {
		t.Errorf("east still has %s", object)
	}
	if object, _ := w.changes(t, "west/deployments/web", w.write, "delete", "deploy", "-l", "app=web,"+fleet.ClusterLabel); object != "" {
		t.Errorf("west still has %s", object)
	}

	// kubectl waits for west's finalizer, and not for east's object of the same name.
	changed := w.changed(t, func() {
		deleting := w.write.Begin(t, "-v=6", "delete", "cm", "flags@west")
		fleettest.Eventually(t, func() error { return hasLine(deleting.Stderr(), "watch=true", "200 OK") })
		_, err := west.Client.CoreV1().ConfigMaps(w.ns).Patch(t.Context(), "flags", types.MergePatchType,
			[]byte(`{"metadata":{"finalizers":null}}`), metav1.PatchOptions{})
		noError(t, err)
		noError(t, deleting.Wait(t))
	})
	if object, ok := changed["west/configmaps/flags"]; !ok || object != "" || len(changed) != 1 {
		t.Errorf("got the changes %v, want just west's ConfigMap gone", changed)
	}
}

func TestKubectlIsRefused(t *testing.T) {
	t.Parallel()
	w := newTwins(t, twinConfigMap, twinPod, strings.Replace(twinPod, "web-0", "only-$CLUSTER", 1))
	for _, c := range []struct {
		kubectl       fleettest.Command
		command, want string
	}{
		{w.read, "label cm flags@east a=b", "fleet-write"},
		{w.read, "delete cm flags@east", "fleet-write"},
		{w.read, "create configmap new@east", "fleet-write"},
		{w.read, "debug web-0@east --image=shop/tools:1 --profile=general", "fleet-write"},
		{w.write, "delete cm flags", "flags@east"},
		{w.write, "delete pod only-west", "only-west@west"},
		{w.write, "label pod only-west a=b", "only-west@west"},
		{w.write, "create configmap new", "NAME@CLUSTER"},
		{w.write, "create configmap new@atlantis", "atlantis"},
		{w.write, "create configmap new@east -n " + w.ns + "@west", "west"},
		{w.write, "exec only-west -- true", "only-west@west"},
		{w.read, "exec web-0 -- true", "web-0@west"},
		{w.read, "port-forward only-east :80", "only-east@east"},
	} {
		t.Run(strings.ReplaceAll(c.command, w.ns, "NS"), func(t *testing.T) {
			noError(t, mentions(w.refuses(t, c.kubectl, strings.Fields(c.command)...), c.want))
		})
	}
	if n := w.kubelets[east].calls.Load() + w.kubelets[west].calls.Load(); n > 0 {
		t.Errorf("the kubelets got %d calls", n)
	}
}

func TestKubectlCannotPruneAcrossClusters(t *testing.T) {
	t.Parallel()
	w := newTwins(t)
	inEast := w.write.Input(webManifest("web@east", "shop/web:1"))
	inEast.Run(t, "apply", "-f", "-")
	w.write.Input(webManifest("web@west", "shop/web:1")).Run(t, "apply", "-f", "-")
	complaint := w.refuses(t, inEast, "apply", "--prune", "--prune-allowlist=apps/v1/Deployment", "-l", "app=web", "-f", "-")
	noError(t, hasLine(complaint, "prune", "context"))
}
