package fleet

import (
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

func (c *call) write() error {
	if err := c.checkWrite(); err != nil {
		return err
	}
	format, err := c.negotiate(reply.One)
	if err != nil {
		return err
	}
	b, err := c.readBody(c.checkWriter)
	if err != nil {
		return err
	}
	x := c.newExchange(format)
	if b.text, err = x.address(b); err != nil {
		return err
	}
	isCreate, dryRun := x.name == "", c.params.Has("dryRun") || len(jsonscan.Find(b.text, "dryRun")) > len("null")
	before := c.cache.Before(c.resource, x.member, c.query.Namespace, x.name)
	if err = x.send(b); isCreate {
		if err != nil {
			c.auditName(b.text)
		} else {
			c.auditName(x.reply)
			x.name = jsonscan.FindString(x.reply, "metadata", "name")
		}
	}
	if err != nil {
		return err
	}
	if !dryRun && x.name != "" {
		// The write is done, so the cache must catch up even if the caller has gone.
		c.cache.CatchUp(context.WithoutCancel(c.ctx), c.resource, x.member, c.query.Namespace, x.name, x.outcome(before))
	}
	return x.answer()
}

// checkWrite refuses what no body could make right.
func (c *call) checkWrite() error {
	info := c.route.Info
	isCreate := info.Verb == "create" && info.Subresource == ""
	if err := c.refuseUnlessWritable(); err != nil {
		return err
	}
	switch {
	case info.Verb == "deletecollection":
		return c.refuseAcrossClusters("deleting a whole collection")
	case info.Verb == "" || isCreate != (c.query.Name == "") || c.resource.Namespaced && c.query.Namespace == "":
		return statusError(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "the server does not allow this method on the requested resource")
	case info.Verb == "delete":
		return c.checkDeletion()
	}
	return nil
}

// outcome says what the cache must come to show. before is what it held ahead of the write.
func (x *exchange) outcome(before *store.Entry) cache.Outcome {
	find := func(path ...string) []byte { return jsonscan.Find(x.reply, path...) }
	isDelete := x.req.Method == http.MethodDelete
	switch kind := x.replyKind(); {
	case kind.Kind == "Status" && isDelete:
		return cache.Removed(before, types.UID(jsonscan.Text(find("details", "uid"))))
	case kind != x.kind() && kind.Kind != "Scale":
		return cache.Outcome{}
	}
	// The version in the reply to a removal may be the object's last, which the cache has already.
	deleting, grace := len(find("metadata", "deletionTimestamp")) > len("null"), string(find("metadata", "deletionGracePeriodSeconds"))
	held := len(find("metadata", "finalizers")) > len("null") || grace != "" && grace != "0" ||
		x.resource.GVR.Resource == "namespaces" && len(find("spec", "finalizers")) > len("null")
	if deleting && !held || isDelete && !deleting {
		return cache.Removed(before, types.UID(jsonscan.Text(find("metadata", "uid"))))
	}
	return cache.Outcome{Version: string(jsonscan.Text(find("metadata", "resourceVersion")))}
}
