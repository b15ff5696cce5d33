package member

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"

	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/restriction"
)

// Members and their proxies differ in how much of an identity they take. What only describes a caller is left
// out where it is not taken. What may narrow the caller's rights arrives, or the request is not sent.

const (
	// OpenShiftScopes is the extra by which OpenShift narrows a token's rights.
	OpenShiftScopes = "scopes.authorization.openshift.io"
	// fullScope narrows nothing.
	fullScope = "user:full"
)

// errIdentityChanged ends a request that states no groups, if it turns out on its way that this may not be safe.
var errIdentityChanged = refutedError{errors.New("the way in which it takes impersonation has just changed; try again")}

// originKeys returns the extras that say to which pod and node a service account's token was issued.
func originKeys() [4]string {
	return [...]string{serviceaccount.PodNameKey, serviceaccount.PodUIDKey, serviceaccount.NodeNameKey, serviceaccount.NodeUIDKey}
}

func isOrigin(key string) bool {
	keys := originKeys()
	return slices.Contains(keys[:], key)
}

// statedGroups leaves out system:authenticated. The member adds that itself, and grants limited to names do not cover it.
func statedGroups(groups []string) []string {
	return slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return group == user.AllAuthenticated })
}

// statedIdentity returns the most that the member is told about a caller.
func (c *Conn) statedIdentity(caller user.Info) *user.DefaultInfo {
	who := &user.DefaultInfo{Name: caller.GetName(), Groups: statedGroups(caller.GetGroups())}
	isMaster := slices.Contains(who.Groups, user.SystemPrivilegedGroup)
	if !c.hasImpersonator {
		who.UID = caller.GetUID()
	}
	for key, values := range caller.GetExtra() {
		switch {
		case key == user.CredentialIDKey: // it names a login to the gateway, which the member has never seen
		case restriction.IsExtra(key): // the gateway applies it
		case key == OpenShiftScopes && slices.Contains(values, fullScope):
		case c.hasImpersonator && (isOrigin(key) || isMaster && key != OpenShiftScopes): // its grants need not cover these
		case who.Extra == nil:
			who.Extra = map[string][]string{key: values}
		default:
			who.Extra[key] = values
		}
	}
	return who
}

// identityParts are the traits of an identity that only some callers have. They are proved only for those.
type identityParts uint8

const (
	withUID identityParts = 1 << iota
	// withOrigin means extras that all have one of the originKeys, and withExtra any others.
	withOrigin
	withExtra
	// withoutGroups is declined where such a user would be given groups. system:authenticated is then stated.
	withoutGroups
	// asAccount means a service account with just its usual groups. It is declined where nothing but the name
	// may be stated, as with constrained impersonation. The member then adds those groups itself.
	asAccount
	// withSpareExtra stands for the extras other than OpenShift's scopes, where an impersonator Secret sends them. Karmada
	// grants such a Secret only users and groups, so they are left out where it may not send them.
	withSpareExtra

	// optionalParts are left out where they are declined.
	optionalParts = withUID | withOrigin
	allParts      = optionalParts | withExtra | withoutGroups | asAccount | withSpareExtra
)

func (c *Conn) partsOf(who *user.DefaultInfo) (parts identityParts) {
	if who.UID != "" {
		parts |= withUID
	}
	for key := range who.Extra {
		if c.hasImpersonator && key != OpenShiftScopes {
			parts |= withSpareExtra
		} else if !isOrigin(key) {
			parts |= withExtra
		}
	}
	if len(who.Extra) > 0 && parts&(withExtra|withSpareExtra) == 0 {
		parts |= withOrigin
	}
	if len(who.Groups) == 0 {
		return parts | withoutGroups
	}
	if len(who.Groups) == 2 && parts&withExtra == 0 && slices.Contains(who.Groups, serviceaccount.AllServiceAccountsGroup) {
		if namespace, _, err := serviceaccount.SplitUsername(who.Name); err == nil && slices.Contains(who.Groups, serviceaccount.MakeNamespaceGroupName(namespace)) {
			parts |= asAccount
		}
	}
	return parts
}

// amended returns who in the form for a member that has declined those parts.
func amended(who user.DefaultInfo, declined identityParts) *user.DefaultInfo {
	if declined&asAccount != 0 {
		return &user.DefaultInfo{Name: who.Name}
	}
	if declined&withUID != 0 {
		who.UID = ""
	}
	if declined&withOrigin != 0 {
		who.Extra = maps.Clone(who.Extra)
		maps.DeleteFunc(who.Extra, func(key string, _ []string) bool { return isOrigin(key) })
	}
	if declined&withSpareExtra != 0 {
		who.Extra = maps.Clone(who.Extra)
		maps.DeleteFunc(who.Extra, func(key string, _ []string) bool { return key != OpenShiftScopes })
	}
	if declined&withoutGroups != 0 {
		who.Groups = []string{user.AllAuthenticated}
	}
	return &who
}

// introduction names the caller of one request in the form that the member takes.
type introduction struct {
	links  *links
	who    *user.DefaultInfo
	header http.Header
	// made says that header has its last form, which is the one for the parts declined.
	made     bool
	declined identityParts
}

// confirm succeeds if the caller arrives as who. The first call, which comes before the request is sent, amends the header.
func (in *introduction) confirm(ctx context.Context, recent bool) error {
	first := !in.made
	in.made = true
	// Whoever has every right in the member gains none by being taken for the credential, and needs no proof.
	if slices.Contains(in.who.Groups, user.SystemPrivilegedGroup) {
		if !first {
			return nil
		}
		return in.links.nameMaster(ctx, in.header, in.who)
	}

	parts := in.links.conn.partsOf(in.who)
	declined, err := in.links.confirmImpersonation(ctx, parts, recent)
	if err != nil {
		return err
	}
	in.links.proof(parts).use()
	if first {
		if in.declined = declined; declined != 0 {
			return impersonate(in.header, amended(*in.who, declined))
		}
	} else if declined&^in.declined&withoutGroups != 0 || in.declined&^declined&asAccount != 0 {
		return errIdentityChanged
	}
	return nil
}
