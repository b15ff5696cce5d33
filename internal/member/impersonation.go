package member

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/transport"
	"k8s.io/klog/v2"
)

// Behind a proxy that drops the Impersonate headers, every caller would be the gateway's credential.
// So before a caller's request is sent, the member must repeat a made-up identity: in a review, or
// where it has none or the credential may not impersonate that name, in its refusals.

const (
	probeUser     = "fleetgate-probe-user"
	probeGroup    = "fleetgate-probe-group"
	probeUID      = "fleetgate-probe-uid"
	probeExtra    = "fleetgate-probe-extra"
	probeExtraKey = "fleetgate.dev/probe"

	selfReviewPath = "/apis/authentication.k8s.io/v1/selfsubjectreviews"
	selfReview     = `{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`

	// causeImpersonation marks the Status of a request that was held back for want of the proof.
	causeImpersonation metav1.CauseType = "ImpersonationNotProved"
)

// impersonationError says what of an identity does not arrive.
type impersonationError string

func (e impersonationError) Error() string { return string(e) }

func headersLost(names ...string) error {
	return refutedError{impersonationError("impersonation does not reach its API server: a proxy on the way drops or refuses " + strings.Join(names, ", "))}
}

// IsImpersonationFault reports whether a request was refused because the member would not see who its caller is.
func IsImpersonationFault(err error) bool { return apierrors.HasStatusCause(err, causeImpersonation) }

func (c *Conn) impersonationStatus(cause impersonationError) error {
	err := apierrors.NewServiceUnavailable(fmt.Sprintf(
		"cluster %q would not see who you are, because %s; it serves administrators only until it is reached directly, "+
			"through an agent, or through a proxy that passes the Impersonate headers on", c.name, cause))
	err.ErrStatus.Details = &metav1.StatusDetails{Causes: []metav1.StatusCause{{Type: causeImpersonation, Message: string(cause)}}}
	return err
}

// identityParts are the parts of an identity that only some callers have. They are proved only for
// those, since some proxies take nothing but a name and groups.
type identityParts uint8

const (
	withUID identityParts = 1 << iota
	withExtra
	allParts = withUID | withExtra
)

// proof is the state of the question whether identities with certain parts arrive.
type proof struct {
	*confirmation
	// held is set once they have arrived. used says that a request has relied on that since the last renewal.
	held, used atomic.Bool
}

func (p *proof) use() {
	if !p.used.Load() { // most requests then write nothing that others share
		p.used.Store(true)
	}
}

// proofFor returns the parts that a caller's requests carry, and whether they need a proof. Whoever
// has every right in the member gains none by being taken for the credential.
func (c *Conn) proofFor(caller user.Info) (parts identityParts, needed bool) {
	if c.ActsAsStored(caller) || slices.Contains(caller.GetGroups(), user.SystemPrivilegedGroup) {
		return 0, false
	}
	if !c.hasImpersonator && caller.GetUID() != "" {
		parts |= withUID
	}
	if !c.hasImpersonator && len(caller.GetExtra()) > 0 {
		parts |= withExtra
	}
	return parts, true
}

// confirmImpersonation returns nil if a name, groups and the further parts reach the member's API server.
func (ls *links) confirmImpersonation(ctx context.Context, parts identityParts, recent bool) error {
	c, p := ls.conn, &ls.proofs[parts]
	err := c.confirm(ctx, p.confirmation, nil, recent, func(ctx context.Context) error {
		err := ls.impersonating().prove(ctx, parts)
		if errors.Is(err, errRejected) {
			err = ls.impersonating().prove(ctx, parts) // with a renewed credential, as a read would be
		}
		if last := p.last.Load(); isRefuted(err) && (last == nil || !isRefuted(last.err)) {
			klog.FromContext(ctx).Info("Refusing callers whom the cluster would not see", "cluster", c.name, "err", err)
		}
		return err
	})
	switch {
	case err == nil && !p.held.Load():
		p.held.Store(true)
	case isRefuted(err) && p.held.Swap(false):
		// Since the last proof, reviews and streams may have had the credential's rights. They end with the Conn.
		c.rebuild()
	}
	return err
}

// renewProofs repeats the proofs that callers have relied on, so that a loss is found without a further request.
func (ls *links) renewProofs(ctx context.Context) {
	for parts := range ls.proofs {
		p := &ls.proofs[parts]
		if last := p.last.Load(); (last == nil || time.Since(last.at) >= confirmedFor) && p.used.Swap(false) {
			if ls.confirmImpersonation(ctx, identityParts(parts), true) != nil {
				p.used.Store(true)
			}
		}
	}
}

func probeIdentity(parts identityParts) *user.DefaultInfo {
	who := &user.DefaultInfo{Name: probeUser, Groups: []string{probeGroup}}
	if parts&withUID != 0 {
		who.UID = probeUID
	}
	if parts&withExtra != 0 {
		who.Extra = map[string][]string{probeExtraKey: {probeExtra}}
	}
	return who
}

func (l *link) prove(ctx context.Context, parts identityParts) error {
	header := http.Header{}
	if err := impersonate(header, probeIdentity(parts), true); err != nil {
		return err
	}
	whole, err := l.reviewSelf(ctx, header)
	switch {
	case err != nil:
		return err
	case whole.code/100 == 2:
		return judgeReview(whole.body, parts)
	case whole.lacksUser():
		return headersLost(transport.ImpersonateUserHeader)
	case l.conn.tunnelled:
		return nil // the agent sent the request on, which it does only with a proof of its own
	}

	// A refusal quotes one name at most. But of an identity without a user, every API server quotes all the rest.
	header.Del(transport.ImpersonateUserHeader)
	rest, err := l.reviewSelf(ctx, header)
	if err != nil {
		return err
	}
	lost := lostHeaders(rest.body, parts)
	if !bytes.Contains(whole.body, []byte(probeUser)) && !rest.lacksUser() {
		lost = slices.Insert(lost, 0, transport.ImpersonateUserHeader)
	}
	if len(lost) > 0 {
		return headersLost(lost...)
	}
	return nil
}

// lacksUser reports whether r is an API server's complaint about impersonation without a user. Older ones answer 500.
func (r reply) lacksUser() bool {
	return (r.code == http.StatusBadRequest || r.code == http.StatusInternalServerError) &&
		bytes.Contains(r.body, []byte("without impersonating a user"))
}

// lostHeaders returns the headers, other than the user's, whose values a reply does not quote.
func lostHeaders(body []byte, parts identityParts) (lost []string) {
	if !bytes.Contains(body, []byte(probeGroup)) {
		lost = append(lost, transport.ImpersonateGroupHeader)
	}
	if parts&withUID != 0 && !bytes.Contains(body, []byte(probeUID)) {
		lost = append(lost, transport.ImpersonateUIDHeader)
	}
	if parts&withExtra != 0 && !bytes.Contains(body, []byte(probeExtra)) {
		lost = append(lost, transport.ImpersonateUserExtraHeaderPrefix+"*")
	}
	return lost
}

func judgeReview(body []byte, parts identityParts) error {
	var review authenticationv1.SelfSubjectReview
	if err := json.Unmarshal(body, &review); err != nil {
		return fmt.Errorf("read the reply to a review: %w", err)
	}
	seen, lost := review.Status.UserInfo, lostHeaders(body, parts)
	if seen.Username != probeUser {
		lost = slices.Insert(lost, 0, transport.ImpersonateUserHeader)
	}
	if len(lost) > 0 {
		return headersLost(lost...)
	}
	for _, group := range seen.Groups {
		if group != probeGroup && group != user.AllAuthenticated {
			return refutedError{impersonationError(fmt.Sprintf("impersonation does not reach its API server intact: a proxy on the way adds the group %.64q", group))}
		}
	}
	return nil
}

// reviewSelf asks who a request with that header is. A reply that says nothing about it is an error.
func (l *link) reviewSelf(ctx context.Context, header http.Header) (reply, error) {
	reviews := authenticationv1.SchemeGroupVersion.WithResource("selfsubjectreviews")
	r, err := l.selfReviews.ask(ctx, l, Request{Verb: "create", Resource: reviews, Body: []byte(selfReview), identity: header})
	switch {
	case err != nil:
		return reply{}, err
	case r.code < http.StatusInternalServerError && r.code != http.StatusTooManyRequests, r.lacksUser():
		return r, nil
	}
	// An agent has found the fault on its own way to the API server.
	if status := new(apierrors.StatusError); l.conn.tunnelled && json.Unmarshal(r.body, &status.ErrStatus) == nil {
		if cause, ok := apierrors.StatusCause(status, causeImpersonation); ok {
			return reply{}, refutedError{impersonationError(fmt.Sprintf("%.300s", cause.Message))}
		}
	}
	return reply{}, fmt.Errorf("prove that impersonation arrives: %w", r.unexpected(selfReviewPath))
}
