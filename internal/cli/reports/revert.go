package reports

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

// maxReplans bounds how often a revert is sent again after a change to nothing but the object's status.
const maxReplans = 5

// RevertOptions are the argument and flags of "fleetgate revert".
type RevertOptions struct {
	// Name or Namespace may end in @CLUSTER. Cluster is that of the context, if it is a cluster's own.
	Type, Namespace, Name, Cluster string
	// To is as the gateway takes it.
	To     string
	DryRun bool
	// Confirm asks a question, and returns an error unless the answer is yes.
	Confirm func(question string) error
	// Writer leads to the fleet view with writes allowed, or if Direct is set to the cluster itself.
	Writer *viewclient.Client
	Direct bool
}

// Revert shows how an object differs from an earlier state, and after a yes writes that state as the caller.
func (c Command) Revert(ctx context.Context, o RevertOptions) error {
	types, err := c.Client.Types(ctx)
	if err != nil {
		return err
	}
	t, err := types.Find(o.Type)
	if err != nil {
		return c.Client.WithDiscoveryWarnings(ctx, err)
	}
	if err := o.findCluster(t); err != nil {
		return err
	}
	c.Clusters = []string{o.Cluster}
	ask := func(to string) (plan fleet.RevertPlan, _ error) {
		err := c.get(ctx, fleet.RevertReport, url.Values{
			fleet.TypesParameter: {t.String()}, fleet.NamespaceParameter: {o.Namespace}, fleet.NameParameter: {o.Name}, fleet.ToParameter: {to},
		}, &plan)
		return plan, err
	}
	shown, err := ask(o.To)
	if err != nil {
		return err
	}
	name, then := t.Prefix()+object.Join(o.Name, o.Cluster), shown.To.Local().Format(time.RFC3339)
	if shown.Before != shown.After {
		out := bufio.NewWriter(c.Stdout)
		writeUnified(out, name+" now", name+" at "+then, shown.Before, shown.After)
		if err := out.Flush(); err != nil {
			return fmt.Errorf("write the difference: %w", err)
		}
	}
	for _, note := range shown.Notes {
		safetext.Say(c.Stderr, "Note: %s.", note)
	}
	question, done := "Revert "+name+"?", "reverted to"
	switch {
	case shown.Before == shown.After && len(shown.Notes) > 0:
		return fmt.Errorf("%s cannot be brought any closer to its state at %s", name, then)
	case shown.Before == shown.After:
		safetext.Say(c.Stdout, "%s is as it was at %s; nothing to do.", name, then)
		return nil
	case o.DryRun:
		return nil
	case shown.UID == "":
		question, done = "Create "+name+" again?", "created again as it was at"
	}
	if err := o.Confirm(question); err != nil {
		return err
	}
	for plan, tries := shown, 0; ; tries++ {
		err := o.write(ctx, t, plan)
		if err == nil {
			safetext.Say(c.Stdout, "%s %s %s.", name, done, then)
			return nil
		} else if !errors.As(err, new(apierrors.APIStatus)) {
			return fmt.Errorf("it is not known whether %s was reverted; run the command again to see: %w", name, err)
		} else if !apierrors.IsConflict(err) && !apierrors.IsAlreadyExists(err) && (!apierrors.IsNotFound(err) || shown.UID == "") {
			return err
		}
		if plan, err = ask(shown.To.Format(time.RFC3339Nano)); err != nil || tries == maxReplans || plan.UID != shown.UID || plan.Before != shown.Before || plan.After != shown.After {
			return fmt.Errorf("%s has changed since the preview, so nothing was written; run the command again", name)
		}
	}
}

// findCluster takes the cluster off the name or the namespace. As for kubectl, a name that may have an "@" of its own is
// literal in a cluster's own context, and under NAMESPACE@CLUSTER.
func (o *RevertOptions) findCluster(t viewclient.Type) error {
	if t.Group == clusterv1alpha1.GroupName {
		return errors.New(`the gateway's own objects are not reverted; "fleetgate changes -o diff" shows what to change back`)
	}
	namespace, named := object.Split(o.Namespace)
	if o.Namespace = namespace; !t.Namespaced {
		named = ""
	}
	if literal := (o.Direct || named != "") && refs.MayHoldSeparator(schema.GroupResource{Group: t.Group, Resource: t.Name}); !literal {
		name, cluster := object.Split(o.Name)
		if cluster != "" && cmp.Or(named, cluster) != cluster {
			return fmt.Errorf("the name and the namespace have two clusters, %s and %s; name one", cluster, named)
		}
		o.Name, named = name, cmp.Or(cluster, named)
	}
	switch {
	case named == fleet.AllClusters || named == "" && !o.Direct:
		return fmt.Errorf("%q names no single cluster; write it as %s", o.Name, object.Join(o.Name, "CLUSTER"))
	case named != "" && o.Direct && named != o.Cluster:
		return fmt.Errorf("the object is in the cluster %s, but the context is that of %s; use --context %[1]s", named, o.Cluster)
	}
	o.Cluster = cmp.Or(named, o.Cluster)
	return nil
}

func (o RevertOptions) write(ctx context.Context, t viewclient.Type, plan fleet.RevertPlan) error {
	r := viewclient.Request{Method: http.MethodPost, Body: plan.FleetObject, Params: url.Values{"fieldManager": {fleet.RevertManager}}, Accept: viewclient.Objects}
	if o.Direct {
		r.Body = plan.Object
	}
	// The history may have another version than the one that is preferred now.
	version, err := schema.ParseGroupVersion(jsonscan.FindString(r.Body, "apiVersion"))
	if err != nil {
		return err
	}
	t.Version = version.Version
	if r.Path = t.Path(o.Namespace); plan.UID != "" {
		r.Method, r.Path = http.MethodPut, r.Path+"/"+url.PathEscape(jsonscan.FindString(r.Body, "metadata", "name"))
	}
	_, err = o.Writer.Get(ctx, r, new(struct{}))
	return err
}
