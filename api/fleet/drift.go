package fleet

// DiffReport is the name of the report that gives a Comparison.
const DiffReport = "diff"

const (
	// NameParameter limits a comparison to one object. TypesParameter must then name one type.
	NameParameter = "name"
	// IgnoreParameter lists paths that a comparison leaves out.
	IgnoreParameter = "ignore"
	// SkipParameter lists types and objects that a comparison leaves out, as RESOURCE.GROUP or RESOURCE.GROUP/NAME.
	SkipParameter = "skip"
)

// Comparison says how the objects of a namespace, or the copies of one object, differ between clusters.
type Comparison struct {
	ReportHead `json:",inline"`
	Namespace  string           `json:"namespace,omitempty"`
	Clusters   []string         `json:"clusters"`
	Items      []ComparedObject `json:"items"`
}

// ComparedObject is one name of one type. Each cluster is in exactly one of its Variants, Missing and Unknown.
type ComparedObject struct {
	// Object is TYPE/NAME, as in deployment/web.
	Object     string `json:"object"`
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	// Variants are the distinct forms, the most common first.
	Variants []Variant `json:"variants"`
	Missing  []string  `json:"missing,omitempty"`
	Unknown  []string  `json:"unknown,omitempty"`
}

// Variant is one form of an object.
type Variant struct {
	Clusters []string `json:"clusters"`
	// Paths are the first fields in which it differs from the first variant.
	Paths []string `json:"paths,omitempty"`
	// YAML is what was compared, with a Secret's values hidden. It is empty if there is no other variant, and after the first 20.
	YAML string `json:"yaml,omitempty"`
}

// CopyState says how one cluster's copy of an object stands to the others.
type CopyState string

// A copy is the same if it has the most common form.
const (
	CopySame    CopyState = "same"
	CopyDiffers CopyState = "differs"
	CopyMissing CopyState = "missing"
	CopyUnknown CopyState = "unknown"
)

// States returns the state of each cluster's copy.
func (o ComparedObject) States() map[string]CopyState {
	states := map[string]CopyState{}
	set := func(clusters []string, state CopyState) {
		for _, cluster := range clusters {
			states[cluster] = state
		}
	}
	state := CopySame
	for _, v := range o.Variants {
		set(v.Clusters, state)
		state = CopyDiffers
	}
	set(o.Missing, CopyMissing)
	set(o.Unknown, CopyUnknown)
	return states
}

// Differs reports whether some cluster is known to have another form, or none.
func (o ComparedObject) Differs() bool {
	return len(o.Variants) > 1 || len(o.Variants) == 1 && len(o.Missing) > 0
}
