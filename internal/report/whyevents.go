package report

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/view"
)

const maxEventsShown = 6

// readEvents asks the member once for its warnings. It has no index of them, so a request for each UID would cost it as much each time.
func (w *inquiry) readEvents(ctx context.Context) {
	o, uids := w.subject, w.pods.uids.Clone()
	q := view.Query{Resource: corev1.SchemeGroupVersion.WithResource("events"), Namespace: o.Namespace, FieldSelector: "type=" + corev1.EventTypeWarning}
	if o.typeName() == "nodes" {
		uids.Insert(types.UID(o.Name)) // as a kubelet gives it
	} else if o.Namespace == "" {
		q.Namespace = metav1.NamespaceDefault
	}
	for _, used := range w.used {
		uids.Insert(used.meta.UID)
	}
	uids.Delete("")
	folded := map[[3]string]fleet.WarningEvent{}
	part := &fleet.Part[fleet.WarningEvent]{}
	part.Unknown = w.part(ctx, func(ctx context.Context, m *memberReader) {
		if o.text == nil {
			m.addNote("they cannot be found without %s", o.Object)
			return
		}
		w.scan(ctx, m, q, func(text []byte) error {
			var e corev1.Event
			if !uids.Has(types.UID(jsonscan.FindString(text, "involvedObject", "uid"))) {
				return nil
			} else if err := decodeInto(ctx, text, &e); err != nil {
				return err
			}
			about, warning := e.InvolvedObject, warningOf(&e)
			// The pods of one workload say the same but for their own names.
			key := [3]string{about.Kind, warning.Reason, clip(strings.NewReplacer(string(about.UID), "", about.Name, "").Replace(e.Message))}
			if _, refusal, named := strings.Cut(e.Message, `" is forbidden: `); named { // so do the pods that it fails to make
				key[2] = clip(refusal)
			}
			known, isKnown := folded[key]
			count := known.Count + warning.Count
			if isKnown && !warning.Last.After(known.Last) {
				warning = known
			}
			warning.Count = count
			if folded[key] = warning; isKnown {
				return nil
			}
			return w.hold(ctx, changeBytes+textCopies*len(warning.Message))
		})
	})
	part.Items, part.More = lastOf(slices.SortedFunc(maps.Values(folded), func(a, b fleet.WarningEvent) int {
		return cmp.Or(a.Last.Compare(b.Last), cmp.Compare(a.Object, b.Object), cmp.Compare(a.Message, b.Message))
	}), maxEventsShown)
	w.result.Events = part
}

// warningOf reads an Event that was written through either of its two APIs.
func warningOf(e *corev1.Event) fleet.WarningEvent {
	series := cmp.Or(e.Series, &corev1.EventSeries{})
	times := []time.Time{series.LastObservedTime.Time, e.LastTimestamp.Time, e.EventTime.Time, e.CreationTimestamp.Time}
	return fleet.WarningEvent{
		Object: clip(objectName(e.InvolvedObject.GroupVersionKind().GroupKind(), e.InvolvedObject.Name)), Reason: clip(e.Reason), Message: clip(strings.TrimSpace(e.Message)),
		Count: int(max(e.Count, series.Count, 1)), Last: cmp.Or(times...).UTC(),
	}
}
