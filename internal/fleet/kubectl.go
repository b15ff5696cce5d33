package fleet

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object"
)

// kubectl reads first, and then acts on what it found by its full name. By then it is too late to ask
// whether the user named that cluster, so the read is judged, by the command that a header gives.
// Like /write, this guards against accidents and is no access control.

// kubectl returns the command that sent a request of the fleet view, such as "rollout restart", or "".
func (c *call) kubectl() string {
	if c.plain != nil {
		return ""
	}
	return kubectlCommand(c.req.Header)
}

func kubectlCommand(header http.Header) string {
	if command, ok := strings.CutPrefix(header.Get("Kubectl-Command"), "kubectl "); ok {
		return command
	}
	return ""
}

// decides reports whether a command's success rests on what it reads, so that it must not be given
// old objects or only some. A command that is not known to just show them is taken to.
func (c *call) decides() bool {
	command := kubectlCommand(c.req.Header)
	switch first, _, _ := strings.Cut(command, " "); first {
	case "", "get", "describe", "events", "logs", "top", "explain", "api-resources", "api-versions", "version", "cluster-info", "__complete", "__completeNoDesc":
		return false
	}
	return !slices.Contains([]string{"rollout history", "auth can-i", "auth whoami", "apply view-last-applied"}, command) &&
		!c.validatesManifest() && !c.checksNamespace()
}

// bypassesCache reports whether a command that decides reads the members themselves, because the cache
// learns only after some seconds that one has fallen silent. Only the cache can watch several clusters,
// as for a bare name; the command has got that object from the members just before.
func (c *call) bypassesCache() bool {
	verb := c.route.Info.Verb
	return c.plain == nil && c.decides() && (c.query.Cluster != "" || verb != "watch" && (verb != "list" || c.query.Name == ""))
}

// waits reports whether the command reads an object until it has some state.
func (c *call) waits() bool { return c.kubectl() == "wait" || c.kubectl() == "rollout status" }

// actsOnWhatItReads reports whether the command can go on to change an object, or to enter one.
func (c *call) actsOnWhatItReads() bool {
	switch c.kubectl() {
	case "":
		return false
	case "exec", "attach", "cp", "port-forward":
		return true
	}
	return c.route.View.Write && c.decides() && !c.waits()
}

// sendsManifest reports whether the command reads an object in order to write a manifest over it.
func (c *call) sendsManifest() bool {
	return slices.Contains([]string{"apply", "diff", "replace", "auth reconcile", "apply set-last-applied"}, c.kubectl())
}

// validatesManifest reports whether the request is kubectl's list of CRDs, which it makes for a
// manifest of a kind that OpenAPI lacks so far.
func (c *call) validatesManifest() bool {
	return c.route.Info.Verb == "list" && c.route.Info.APIGroup == apiextensionsv1.GroupName &&
		(c.sendsManifest() || c.kubectl() == "create" || c.kubectl() == "edit")
}

// checksNamespace reports whether the request is kubectl's get of a Namespace in all clusters, with
// which it chooses the words for a missing object.
func (c *call) checksNamespace() bool {
	info := c.route.Info
	return info.Verb == "get" && info.APIGroup == "" && info.Resource == "namespaces" && !c.waits() && c.query != nil && len(c.members()) > 1
}

// checkBareRead refuses to give a command that acts what a bare name has found.
func (c *call) checkBareRead(found rows) error {
	// kubectl reads a Namespace to see whether it exists, and derives nothing from it.
	if c.query.Naming != object.Bare || len(found) == 0 || !c.actsOnWhatItReads() || c.resource.GVR.GroupResource() == (schema.GroupResource{Resource: "namespaces"}) {
		return nil
	}
	if cluster, err := c.viewCluster(); cluster != "" || err != nil {
		return err
	}
	return c.refuseBare(found)
}

// checkListNamesClusters refuses a list that a command would act on in clusters that nobody named.
func (c *call) checkListNamesClusters() error {
	command := c.kubectl()
	switch {
	case !c.actsOnWhatItReads():
		return nil
	case command == "apply":
		return c.refusePrune()
	case c.query.SelectsClusters():
		return nil
	}
	with := func(term string) string {
		return "-l " + strings.TrimPrefix(fmt.Sprintf("%.300s,%s", c.query.MemberLabelSelector(), term), ",")
	}
	one := "NAME@CLUSTER"
	if c.query.Namespace != "" {
		one += fmt.Sprintf(" or -n %.300s", object.Join(c.query.Namespace, "CLUSTER"))
	}
	return badRequest("\"kubectl %.100s\" would act on %s in every cluster, and names none; use %s for one cluster, "+
		"%s or a view with /only/KEY=VALUE for some, or %s for all of them (a selector replaces --all)",
		command, c.resource.GVR.GroupResource(), one, with(fleet.ClusterLabelPrefix+"KEY=VALUE"), with(fleet.ClusterLabel))
}

// refusePrune keeps kubectl from deleting what is not in its manifest, which is every other cluster's copy.
func (c *call) refusePrune() error {
	return c.refuseAcrossClusters("a deletion by \"kubectl apply\" (--prune or --force)")
}

// checkDeletion refuses the deletions that kubectl makes on its own.
func (c *call) checkDeletion() error {
	// The second step may be refused for what its body names, and the object would be lost.
	const advice = "would delete the object before the gateway has seen the new one; "
	switch c.kubectl() {
	case "apply":
		return c.refusePrune()
	case "replace":
		return badRequest("\"kubectl replace --force\" %sleave --force out, or use the cluster's own context (--context %s)", advice, c.namedCluster())
	case "auth reconcile":
		return badRequest("the binding has another role than the manifest, so kubectl %swrite the role without @CLUSTER, or use the cluster's own context (--context %s)",
			advice, c.namedCluster())
	}
	return nil
}

// needsFullNames reports whether a list by bare name is for a command that acts on what its selector finds.
func (c *call) needsFullNames() bool {
	return c.route.Info.Verb == "list" && c.params.Get("labelSelector") != "" && c.actsOnWhatItReads()
}

// style returns how to show an object to the request's client.
func (c *call) style(naming object.Naming, version int64) object.Style {
	style := object.Style{Naming: naming, Version: version}
	switch c.kubectl() {
	case "describe": // it looks for the name that it gets back in other objects' references
		if naming == object.Bare {
			style.Naming = object.Qualified
		}
	case "apply", "diff", "auth reconcile": // they compare the object with a manifest
		style.ShortReferences = true
	}
	return style
}
