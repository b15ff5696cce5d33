package report

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/image"
	"github.com/fleetgate/fleetgate/internal/query"
)

const (
	// A use costs its entries in maps and lists, and its texts a few times over while the reply is written.
	useBytes, textCopies = 512, 2
	// maxResembling bounds the repositories that are remembered for a note.
	maxResembling = 100
)

// use is a row of the report without its count. While pods are counted, its workload is their direct controller.
type use struct {
	cluster, namespace, workload, container string
	kind                                    fleet.ContainerType
	image, digest                           string
	// owner is the hash of the UID of the pods' controller, or zero.
	owner uint64
	// unversioned says that the image's tag cannot be compared with the bound.
	unversioned bool
}

// ownerID identifies a controller of pods.
type ownerID struct {
	cluster string
	uid     uint64
}

// imageUses is what the readers of one report have found.
type imageUses struct {
	parser  *image.Parser
	pattern image.Pattern
	below   *image.Version
	memory  *budget.Tally

	mu sync.Mutex // guards the rest
	// pods has zero for a use in a template.
	pods map[use]int
	// owners has the controllers of the pods that were counted. A value is set once that has turned out to have a controller of its own.
	owners     map[ownerID]string
	resembling sets.Set[string]
}

func (f *imageUses) parse(o ImageOptions) (err error) {
	if o.Below != "" {
		below, err := image.ParseBound(o.Below)
		if err != nil {
			return apistatus.BadRequest("%s is %.100q, which is no version; %v", fleet.BelowParameter, o.Below, err)
		}
		f.below = &below
	}
	f.pattern, err = query.ParseImagePattern(o.Pattern)
	return err
}

// selects reports whether an image's name and version are wanted. Its digest is tested apart.
func (f *imageUses) selects(ref *image.Reference) (selected, unversioned bool) {
	if !f.pattern.MatchesName(ref) {
		if f.pattern.Resembles(ref) {
			f.mu.Lock()
			defer f.mu.Unlock()
			if f.resembling.Len() < maxResembling {
				f.resembling.Insert(ref.Repository)
			}
		}
		return false, false
	} else if f.below == nil {
		return true, false
	}
	above, known := f.below.IsAbove(ref.Tag)
	return above || !known, !known
}

func (f *imageUses) lastName() string {
	some, _ := f.resembling.Clone().PopAny()
	return some[strings.LastIndexByte(some, '/')+1:]
}

// add counts some pods for each use.
func (f *imageUses) add(uses []use, pods int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, u := range uses {
		before, known := f.pods[u]
		if !known {
			if err := f.memory.Add(useBytes + textCopies*(len(u.workload)+len(u.container)+len(u.image)+len(u.digest))); err != nil {
				return err
			}
			if u.owner != 0 {
				f.owners[ownerID{u.cluster, u.owner}] = ""
			}
		}
		f.pods[u] = before + pods
	}
	return nil
}

// controlsPods reports whether some of the pods that were counted have a controller.
func (f *imageUses) controlsPods(id ownerID) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, known := f.owners[id]
	return known
}

// setWorkload has a controller's pods listed under its own controller.
func (f *imageUses) setWorkload(id ownerID, workload string) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.owners[id] = workload
	return f.memory.Add(len(workload))
}

// list adds up the uses by workload. A template's container is left out if some pod has it with the same image.
func (f *imageUses) list() *fleet.ImageList {
	rows, unversioned := make([]fleet.ImageUse, 0, len(f.pods)), sets.New[string]()
	for u, pods := range f.pods {
		rows = append(rows, fleet.ImageUse{
			Cluster: u.cluster, Namespace: u.namespace, Workload: cmp.Or(f.owners[ownerID{u.cluster, u.owner}], u.workload),
			Container: u.container, ContainerType: u.kind, Image: u.image, Digest: u.digest, Pods: fleet.PodCount(pods),
		})
		if u.unversioned {
			unversioned.Insert(u.image)
		}
	}
	// The uses that have pods come before that of the template.
	slices.SortFunc(rows, func(a, b fleet.ImageUse) int {
		if order := compareContainers(&a, &b); order != 0 {
			return order
		}
		return cmp.Or(int(min(b.Pods, 1)-min(a.Pods, 1)), strings.Compare(a.Digest, b.Digest))
	})
	merged := rows[:0]
	for _, row := range rows {
		if last := len(merged) - 1; last >= 0 && compareContainers(&merged[last], &row) == 0 && (row.Pods == 0 || row.Digest == merged[last].Digest) {
			merged[last].Pods += row.Pods
		} else {
			merged = append(merged, row)
		}
	}
	list := &fleet.ImageList{Items: merged[:0]}
	for _, row := range merged {
		if unversioned.Has(row.Image) {
			list.Unversioned = append(list.Unversioned, row)
		} else {
			list.Items = append(list.Items, row)
		}
	}
	return list
}

// compareContainers orders uses by all but their digests and counts.
func compareContainers(a, b *fleet.ImageUse) int {
	if a.Cluster != b.Cluster {
		return strings.Compare(a.Cluster, b.Cluster)
	} else if a.Namespace != b.Namespace {
		return strings.Compare(a.Namespace, b.Namespace)
	}
	return cmp.Or(strings.Compare(a.Workload, b.Workload), strings.Compare(a.Container, b.Container), cmp.Compare(a.ContainerType, b.ContainerType), strings.Compare(a.Image, b.Image))
}
