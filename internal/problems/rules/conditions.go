package rules

import (
	"cmp"
	"encoding/json"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// conditioned is an object whose status may have any shape.
type conditioned struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              json.RawMessage `json:"spec"`
	Status            json.RawMessage `json:"status"`
}

// condition returns the one of a name if it has a value, or nil.
func (o *conditioned) condition(name, value string) *metav1.Condition {
	for c := range jsonscan.Elements(jsonscan.Find(o.Status, "conditions")) {
		if jsonscan.FindString(c, "type") == name && jsonscan.FindString(c, "status") == value {
			// What is missing or malformed counts as zero.
			since, _ := time.Parse(time.RFC3339, jsonscan.FindString(c, "lastTransitionTime"))
			generation, _ := strconv.ParseInt(string(jsonscan.Find(c, "observedGeneration")), 10, 64)
			return &metav1.Condition{
				Reason: jsonscan.FindString(c, "reason"), Message: jsonscan.FindString(c, "message"), LastTransitionTime: metav1.NewTime(since), ObservedGeneration: generation,
			}
		}
	}
	return nil
}

func noteAPIService(o *conditioned, s *Suspect) {
	s.service = inNamespace{jsonscan.FindString(o.Spec, "service", "namespace"), jsonscan.FindString(o.Spec, "service", "name")}
}

func apiServiceUnavailable(service *conditioned) []*Finding {
	c := service.condition("Available", "False")
	if c == nil {
		return nil
	}
	return one(finding(fleetv1.APIServiceUnavailable, c.LastTransitionTime.Time, "%s: %s", cmp.Or(c.Reason, "Available is False"), c.Message))
}

// notReady is patient with an object whose controller says that it is at work, or has yet to see the spec. It belongs to an owner that is not ready either.
func notReady(o *conditioned) []*Finding {
	c := o.condition("Ready", "False")
	if c == nil {
		return nil
	}
	f := finding(fleetv1.NotReady, c.LastTransitionTime.Time, "%s: %s", cmp.Or(c.Reason, "Ready is False"), c.Message)
	f.passing = o.condition("Reconciling", "True") != nil || c.ObservedGeneration != 0 && c.ObservedGeneration < o.Generation
	if owner, namespace := metav1.GetControllerOf(o), o.Namespace; owner != nil {
		f.belongsElsewhere = func(j *judgement) bool { return j.hasUnreadyOwner(namespace, owner) }
	}
	return one(f)
}
