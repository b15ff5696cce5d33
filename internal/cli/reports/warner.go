package reports

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

// A warner tells of each trouble of a watch once, as that begins.
type warner struct {
	out  io.Writer
	told map[string]string
}

// tell takes the present troubles, by what stays the same while each lasts.
func (w *warner) tell(troubles map[string]string) {
	for _, subject := range slices.Sorted(maps.Keys(troubles)) {
		if _, told := w.told[subject]; !told {
			safetext.Say(w.out, "Warning: %s", troubles[subject])
		}
	}
	w.told = troubles
}

func (w *warner) interrupted(err error) {
	w.tell(map[string]string{"": fmt.Sprintf("the watch is interrupted, and will go on where it was: %v", err)})
}

// describeGaps returns the troubles for tell. effect says what a gap does to the watch.
func describeGaps(effect string, gaps []fleet.ReportGap) map[string]string {
	sentences := map[string]string{}
	for _, gap := range gaps {
		sentences[fmt.Sprint(gap.Clusters, gap.Types)] = effect + ": " + gap.String()
	}
	return sentences
}

// mayPass reports whether a watch should outlast an error, as that of a gateway which is away.
func mayPass(err error) bool {
	return !errors.As(err, new(apierrors.APIStatus)) || apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err)
}
