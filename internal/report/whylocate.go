package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/view"
)

// locate finds the one object that the options name, its member, and the problems that concern it anywhere.
func (w *inquiry) locate(ctx context.Context, o WhyOptions) (err error) {
	resource, err := w.findType(o)
	if err != nil {
		return err
	}
	name, cluster := object.Names{Resource: resource.GVR.GroupResource(), IsCluster: func(name string) bool { return w.memberNamed(name) != nil }}.Split(o.Name)
	if resource.GVR == history.Clusters().GVR {
		if name, cluster = object.Split(o.Name); cluster != "" && cluster != name {
			return apistatus.BadRequest("a cluster is in no other; give it as cluster/NAME")
		}
		cluster = name
	}
	w.subject, w.member = newMemberObject(resource, o.Namespace, name), w.memberNamed(cluster)
	switch {
	case resource.Namespaced && o.Namespace == "":
		return apistatus.BadRequest("%s are in namespaces; give the parameter %s", resource.GVR.GroupResource(), fleet.NamespaceParameter)
	case cluster == fleet.AllClusters:
		return apistatus.BadRequest("this is about one object; name it as %.400s", object.Join(name, "CLUSTER"))
	case cluster != "" && w.member == nil && !w.clusters.Known():
		return errStarting()
	case cluster != "" && w.member == nil:
		return apistatus.BadRequest("there is no cluster %.300q in this view; it has %s", cluster, fleet.NameSome(memberNames(w.members)))
	}
	if err := cmp.Or(checkNamespace(w.subject.Namespace), w.readProblems(ctx)); err != nil {
		return err
	}
	if w.member == nil {
		if err := w.chooseCluster(ctx); err != nil {
			return err
		}
	}
	if own, served := w.resourceOf(resource.GVR.GroupVersion().WithKind(resource.Kind)); served && !w.isCluster() {
		if _, same := w.member.State().APIs.Find(resource.GVR); !same {
			w.subject = newMemberObject(own, o.Namespace, name)
		}
	}
	return nil
}

func memberNames(members []*member.Member) (names []string) {
	for _, m := range members {
		names = append(names, m.Name())
	}
	return names
}

func (w *inquiry) findType(o WhyOptions) (member.Resource, error) {
	resource, clusters := schema.ParseGroupResource(o.Types[0]), history.Clusters()
	served, known := w.servedTypes()[o.Types[0]]
	switch {
	case resource == clusters.GVR.GroupResource(), o.Types[0] == clusters.GVR.Resource:
		return clusters, nil
	case resource == fleetv1.ProblemsResource().GroupResource():
		return served, apistatus.BadRequest("name the object that has the problem, as in deployment/web@east")
	case discovery.IsOwnGroup(resource.Group):
		return served, apistatus.BadRequest("%.300s are the gateway's own; name an object of a cluster, or cluster/NAME", resource)
	case !known && slices.ContainsFunc(w.members, func(m *member.Member) bool { return m.State().APIs == nil }):
		return served, apistatus.Unavailable(`no cluster that has answered has the type %.300q; "fleetgate problems" names those that have not`, o.Types[0])
	case !known:
		return served, apistatus.BadRequest("none of these clusters is known to have the type %.300q; a type is RESOURCE.GROUP, as in deployments.apps", o.Types[0])
	}
	return served, nil
}

// chooseCluster gives a bare name its cluster.
func (w *inquiry) chooseCluster(ctx context.Context) error {
	having, gaps, err := w.findCopies(ctx, w.subject.query())
	var troubled []string
	for _, p := range w.fleetProblems.items {
		if (p.isAbout(w.subject.ObjectName) || w.subject.typeName() == "pods" && p.Namespace == w.subject.Namespace && p.Pod == w.subject.Name) && w.memberNamed(p.Cluster) != nil {
			troubled = append(troubled, p.Cluster)
		}
	}
	troubled = slices.Compact(slices.Sorted(slices.Values(troubled)))
	choices := func(clusters []string) (names []string) {
		for _, cluster := range clusters {
			names = append(names, object.Join(w.subject.Object, cluster))
		}
		return names
	}
	switch {
	case len(troubled) == 1:
		if w.member = w.memberNamed(troubled[0]); len(having) > 1 {
			w.addNote("of the %d clusters that have %s, only %s is known to have a problem with it", len(having), w.subject.Object, troubled[0])
		}
	case len(troubled) > 1:
		return apistatus.Errorf(409, metav1.StatusReasonConflict, "%s has a problem in %d clusters; ask for one of %s", w.subject.Object, len(troubled), fleet.NameSome(choices(troubled)))
	case err != nil:
		return err
	case len(having) > 1:
		return apistatus.Errorf(409, metav1.StatusReasonConflict, "%s exists in %d clusters, and none is known to have a problem with it; ask for one of %s",
			w.subject.Object, len(having), fleet.NameSome(choices(having)))
	case !gaps.Empty():
		return apistatus.Unavailable("%s; add the cluster, as in %.400s", gaps, object.Join(w.subject.Object, cmp.Or(append(having, "CLUSTER")...)))
	case len(having) == 0:
		return w.errNotFound(ctx)
	default:
		w.member = w.memberNamed(having[0])
	}
	return nil
}

// describe names the object in a cluster, or in none.
func (w *inquiry) describe(cluster string) string {
	name := w.subject.Object
	if cluster != "" {
		name = object.Join(name, cluster)
	}
	if w.subject.Namespace != "" {
		return fmt.Sprintf("%s in the namespace %q", name, w.subject.Namespace)
	}
	return name
}

// errNotFound looks for what the caller may have meant: another cluster, another namespace or a similar name.
func (w *inquiry) errNotFound(ctx context.Context) error {
	lead := "no cluster that you may read has " + w.describe("")
	if w.member != nil {
		lead = "there is no " + w.describe(w.member.Name())
		if having, _, _ := w.findCopies(ctx, w.subject.query()); len(having) > 0 && !slices.Contains(having, w.member.Name()) {
			return apistatus.NotFound("%s; it is in %s", lead, fleet.NameSome(having))
		}
	}
	if unknown := w.unknownCluster(); unknown != "" {
		return apistatus.NotFound("%s, and %.300q is no cluster of this view", lead, unknown)
	}
	if err := w.aside(w.members...).checkNamespaceExists(ctx, w.subject.Namespace); apierrors.IsNotFound(err) {
		return err
	}
	m := cmp.Or(w.member, w.members[0])
	near, namespaces := nearNames{wanted: w.subject.Name}, []string{}
	reader, q := &memberReader{run: w.aside(m), member: m}, view.Query{Resource: w.subject.resource.GVR}
	if w.subject.Namespace != "" {
		q.Name, q.FieldSelector = "", "metadata.name="+strings.NewReplacer(`\`, `\\`, ",", `\,`, "=", `\=`).Replace(w.subject.Name)
		w.scan(ctx, reader, q, func(text []byte) error {
			namespaces = append(namespaces, jsonscan.FindString(text, "metadata", "namespace"))
			return nil
		})
	}
	if len(namespaces) > 0 {
		return apistatus.NotFound("%s; %s has one in %s, so give its namespace", lead, m.Name(), fleet.NameFirst(namespaces, maxNearNames))
	}
	if w.subject.typeName() != "secrets" { // a list would fetch all their values
		w.scan(ctx, reader, view.Query{Resource: q.Resource, Namespace: w.subject.Namespace}, func(text []byte) error {
			near.offer(jsonscan.FindString(text, "metadata", "name"))
			return nil
		})
	}
	if names := near.quoted(); len(names) > 0 {
		return apistatus.NotFound("%s; did you mean %s?", lead, strings.Join(names, " or "))
	}
	return apistatus.NotFound(`%s; check its name and its namespace, or see whether "fleetgate changes" shows its deletion`, lead)
}

// unknownCluster returns what follows the last "@" of a name that may have one of its own.
func (w *inquiry) unknownCluster() string {
	_, cluster := object.Split(w.subject.Name)
	if w.member != nil {
		return ""
	}
	return cluster
}
