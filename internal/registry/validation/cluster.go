package validation

import (
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	utilvalidation "k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// Cluster checks a new Cluster whose resource models are sorted by grade.
func Cluster(c *clusterv1alpha1.Cluster) field.ErrorList {
	errs := apivalidation.ValidateObjectMeta(&c.ObjectMeta, false, clusterName, field.NewPath("metadata"))
	return slices.Concat(errs, clusterSpec(&c.Spec, field.NewPath("spec")), encrypted(&c.Spec, field.NewPath("spec")))
}

// ClusterUpdate checks a change to a Cluster. An unchanged spec passes, so that an object
// stored under looser rules can still be labelled and lose its finalizers.
func ClusterUpdate(c, old *clusterv1alpha1.Cluster) field.ErrorList {
	if equality.Semantic.DeepEqual(c.Spec, old.Spec) {
		return nil
	}
	errs := clusterSpec(&c.Spec, field.NewPath("spec"))
	// A Cluster that was stored with http:// is sent no credential, and its other fields can still be changed.
	if encrypted(&old.Spec, nil) == nil || c.Spec.APIEndpoint != old.Spec.APIEndpoint {
		errs = append(errs, encrypted(&c.Spec, field.NewPath("spec"))...)
	}
	return errs
}

// encrypted refuses a spec that asks for a credential to be sent in clear text.
func encrypted(spec *clusterv1alpha1.ClusterSpec, path *field.Path) field.ErrorList {
	if u, err := url.Parse(spec.APIEndpoint); err != nil || u.Scheme != "http" || spec.SecretRef == nil && spec.ImpersonatorSecretRef == nil {
		return nil
	}
	return badURL(path.Child("apiEndpoint"), spec.APIEndpoint, "must be https:// for a Cluster with a Secret, whose credential would otherwise travel in clear text")
}

// proxy checks the proxy's URL, and refuses a redacted login that no stored value has replaced.
func proxy(spec *clusterv1alpha1.ClusterSpec, path *field.Path) (errs field.ErrorList) {
	const rule = fleet.Redacted + " stands for a stored value, and this Cluster has none for this proxy; give the real one"
	if redact.IsRedactedURL(spec.ProxyURL) {
		errs = badURL(path.Child("proxyURL"), spec.ProxyURL, rule)
	} else if spec.ProxyURL != "" {
		_, errs = hostURL(path.Child("proxyURL"), spec.ProxyURL, "http", "https", "socks5")
	}
	for _, name := range slices.Sorted(maps.Keys(spec.ProxyHeader)) {
		if spec.ProxyHeader[name] == fleet.Redacted {
			errs = append(errs, field.Invalid(path.Child("proxyHeader").Key(name), field.OmitValueType{}, rule))
		}
	}
	return errs
}

func clusterName(name string, prefix bool) []string {
	messages := apivalidation.NameIsDNSLabel(name, prefix)
	if len(name) > clusterv1alpha1.MaxClusterNameLength {
		messages = append(messages, utilvalidation.MaxLenError(clusterv1alpha1.MaxClusterNameLength))
	}
	return messages
}

func clusterSpec(spec *clusterv1alpha1.ClusterSpec, path *field.Path) field.ErrorList {
	errs := oneOf(path.Child("syncMode"), spec.SyncMode, "must be Push or Pull", clusterv1alpha1.Pull, clusterv1alpha1.Push)
	if spec.APIEndpoint != "" {
		errs = append(errs, apiEndpoint(spec.APIEndpoint, path.Child("apiEndpoint"))...)
	}
	errs = append(errs, proxy(spec, path)...)
	if spec.Zone != "" && len(spec.Zones) > 0 {
		errs = append(errs, field.Invalid(path.Child("zone"), spec.Zone, "cannot be set together with spec.zones; use only spec.zones"))
	}
	for i, zone := range spec.Zones {
		errs = append(errs, labelValue(zone, path.Child("zones").Index(i))...)
	}
	return slices.Concat(errs,
		secretRef(spec.SecretRef, path.Child("secretRef")),
		secretRef(spec.ImpersonatorSecretRef, path.Child("impersonatorSecretRef")),
		labelValue(spec.Provider, path.Child("provider")),
		labelValue(spec.Region, path.Child("region")),
		labelValue(spec.Zone, path.Child("zone")),
		taints(spec.Taints, path.Child("taints")),
		resourceModels(spec.ResourceModels, path.Child("resourceModels")),
	)
}

func labelValue(value string, path *field.Path) field.ErrorList {
	return invalid(path, value, utilvalidation.IsValidLabelValue(value))
}

func apiEndpoint(raw string, path *field.Path) field.ErrorList {
	u, errs := hostURL(path, raw, "http", "https")
	switch {
	case errs != nil:
		return errs
	case u.User != nil:
		return badURL(path, raw, "must not hold a user or password; put credentials in a Secret")
	case u.RawQuery != "" || u.Fragment != "":
		return badURL(path, raw, "must not have a query or fragment")
	}
	return nil
}

func secretRef(ref *clusterv1alpha1.LocalSecretReference, path *field.Path) field.ErrorList {
	if ref == nil {
		return nil
	}
	part := func(name, value string, check apivalidation.ValidateNameFunc) field.ErrorList {
		if value == "" {
			return field.ErrorList{field.Required(path.Child(name), "")}
		}
		return invalid(path.Child(name), value, check(value, false))
	}
	return append(part("namespace", ref.Namespace, apivalidation.ValidateNamespaceName),
		part("name", ref.Name, apivalidation.NameIsDNSSubdomain)...)
}

func taints(all []corev1.Taint, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	seen := map[corev1.Taint]bool{}
	for i, taint := range all {
		at := path.Index(i)
		errs = append(errs, metavalidation.ValidateLabelName(taint.Key, at.Child("key"))...)
		errs = append(errs, labelValue(taint.Value, at.Child("value"))...)
		errs = append(errs, oneOf(at.Child("effect"), taint.Effect, "must be NoExecute or NoSchedule", corev1.TaintEffectNoExecute, corev1.TaintEffectNoSchedule)...)
		identity := corev1.Taint{Key: taint.Key, Effect: taint.Effect}
		if seen[identity] {
			errs = append(errs, field.Duplicate(at, identity.ToString()))
		}
		seen[identity] = true
	}
	return errs
}

// resourceModels checks that the grades divide each resource's range without gap or overlap.
func resourceModels(models []clusterv1alpha1.ResourceModel, path *field.Path) field.ErrorList {
	var errs field.ErrorList
	for i, model := range models {
		var below []clusterv1alpha1.ResourceModelRange
		if i > 0 {
			below = models[i-1].Ranges
			if model.Grade == models[i-1].Grade {
				errs = append(errs, field.Duplicate(path.Index(i).Child("grade"), model.Grade))
				continue
			}
			if len(model.Ranges) != len(below) {
				errs = append(errs, field.Invalid(path.Index(i).Child("ranges"), len(model.Ranges),
					fmt.Sprintf("must have as many entries as the grade below, %d", len(below))))
				continue
			}
		}
		for j, r := range model.Ranges {
			at := path.Index(i).Child("ranges").Index(j)
			switch {
			case i == 0:
				if !r.Min.IsZero() {
					errs = append(errs, field.Invalid(at.Child("min"), r.Min.String(), "must be 0 in the lowest grade"))
				}
			case r.Name != below[j].Name:
				errs = append(errs, field.Invalid(at.Child("name"), r.Name, fmt.Sprintf("must be %q, as in the grade below", below[j].Name)))
			case r.Min.Cmp(below[j].Max) != 0:
				errs = append(errs, field.Invalid(at.Child("min"), r.Min.String(), "must equal the max of the grade below, "+below[j].Max.String()))
			}
			switch {
			case r.Max.Cmp(r.Min) <= 0:
				errs = append(errs, field.Invalid(at.Child("max"), r.Max.String(), "must be greater than min"))
			case i == len(models)-1 && r.Max.CmpInt64(math.MaxInt64) != 0:
				errs = append(errs, field.Invalid(at.Child("max"), r.Max.String(), "must be the largest int64 in the highest grade"))
			}
		}
	}
	return errs
}

// AbsentCluster checks that a Cluster could be made from a.
func AbsentCluster(a *fleetv1.AbsentCluster) field.ErrorList {
	spec := field.NewPath("spec")
	return slices.Concat(
		apivalidation.ValidateObjectMeta(&a.ObjectMeta, false, apivalidation.NameIsDNSLabel, field.NewPath("metadata")),
		invalid(spec.Child("clusterName"), a.Spec.ClusterName, clusterName(a.Spec.ClusterName, false)),
		clusterSpec(&a.Spec.ClusterSpec, spec.Child("clusterSpec")),
	)
}
