package credentialapi

import (
	"context"
	"errors"
	"net/http"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/timespan"
)

const (
	maxOverlap    = 365 * 24 * time.Hour
	rotateTimeout = 20 * time.Second
)

// Authority returns what fleet.AuthorityPath serves.
func (s *Service) Authority() *fleet.Authority {
	all := s.Authorities.Authorities()
	one := func(a *pki.Authority) *fleet.Authority {
		return &fleet.Authority{ID: a.ID(), Certificate: string(a.Bundle()), Created: a.Created()}
	}
	described := one(all.Current)
	if all.Former != nil {
		described.Former = one(all.Former)
		described.Former.Until = all.Until
	}
	return described
}

func (s *Service) rotate(ctx context.Context, caller user.Info, asked fleet.RotationRequest) (_ *fleet.Authority, err error) {
	if asked.OverlapSeconds < 0 || asked.OverlapSeconds > int64(maxOverlap/time.Second) || asked.Finish && asked.OverlapSeconds != 0 {
		return nil, apistatus.BadRequest("the overlap would last %d s; it must be from 0 to %s, and finishing one takes none", asked.OverlapSeconds, timespan.Format(maxOverlap))
	}
	call, cancel := context.WithTimeout(ctx, rotateTimeout)
	defer cancel()
	message := "Replaced the certificate authority"
	if asked.Finish {
		message, err = "Ended the overlap of the certificate authorities", s.Authorities.Finish(call)
	} else {
		err = s.Authorities.Rotate(call, time.Duration(asked.OverlapSeconds)*time.Second)
	}
	now := s.Authorities.Authorities()
	until := now.Until.UTC().Format(time.RFC3339)
	switch {
	case errors.Is(err, pki.ErrOverlap):
		return nil, apistatus.Errorf(http.StatusConflict, metav1.StatusReasonConflict, `the overlap of the last rotation lasts until %s; wait for that, or end it with "fleetgate ca rotate --finish"`, until)
	case errors.Is(err, pki.ErrNoOverlap):
		return nil, apistatus.Errorf(http.StatusConflict, metav1.StatusReasonConflict, "there is no overlap to end: the gateway accepts only its current authority")
	case err != nil:
		return nil, apistatus.Unavailable(`the gateway's etcd has not confirmed the change; see "fleetgate ca status" before you repeat it: %v`, err)
	}
	s.report(ctx, message, caller.GetName(), "authority", facts{{"id", now.Current.ID()}, {"overlap-until", until}})
	s.RenewAdmin(ctx)
	return s.Authority(), nil
}
