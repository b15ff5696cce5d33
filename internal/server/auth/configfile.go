package auth

import (
	"fmt"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/apiserver/pkg/apis/apiserver/install"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	"k8s.io/apiserver/pkg/authentication/cel"
)

// parseConfig reads an AuthenticationConfiguration of any version, and refuses what a gateway cannot honour.
func parseConfig(data []byte, compiler cel.Compiler) (*apiserver.AuthenticationConfiguration, error) {
	scheme := runtime.NewScheme()
	install.Install(scheme)
	decoded, _, err := serializer.NewCodecFactory(scheme, serializer.EnableStrict).UniversalDecoder().Decode(data, nil, nil)
	config, ok := decoded.(*apiserver.AuthenticationConfiguration)
	switch {
	// The library's text for these would quote the file, which may be one of credentials named by mistake.
	case runtime.IsMissingKind(err), runtime.IsMissingVersion(err), runtime.IsNotRegisteredError(err), err == nil && !ok:
		return nil, fmt.Errorf("it needs kind: AuthenticationConfiguration and apiVersion: %s/v1", apiserver.GroupName)
	case err != nil:
		return nil, err
	}

	errs := validation.ValidateAuthenticationConfiguration(compiler, config, nil)
	for i, jwt := range config.JWT {
		if jwt.Issuer.EgressSelectorType != "" {
			errs = append(errs, field.Forbidden(field.NewPath("jwt").Index(i).Child("issuer", "egressSelectorType"),
				"a gateway has no egress selector; remove the field, and set HTTPS_PROXY if the issuer needs a proxy"))
		}
		mappings := field.NewPath("jwt").Index(i).Child("claimMappings")
		errs = append(errs, checkPrefix(mappings.Child("username", "prefix"), jwt.ClaimMappings.Username.Prefix)...)
		errs = append(errs, checkPrefix(mappings.Child("groups", "prefix"), jwt.ClaimMappings.Groups.Prefix)...)
	}
	if config.Anonymous != nil {
		for i, condition := range config.Anonymous.Conditions {
			if !IsHealthPath(condition.Path) {
				errs = append(errs, field.Invalid(field.NewPath("anonymous", "conditions").Index(i).Child("path"), condition.Path,
					"anonymous callers may reach only /readyz, /livez and /healthz"))
			}
		}
	}
	return config, errs.ToAggregate()
}

// checkPrefix refuses a prefix under which every token would be refused.
func checkPrefix(path *field.Path, prefix *string) field.ErrorList {
	if prefix != nil && *prefix != AdminName && IsReserved(*prefix) {
		return field.ErrorList{field.Invalid(path, *prefix, ReservedNames+" are reserved; choose another prefix")}
	}
	return nil
}
