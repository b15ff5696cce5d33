package faults

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	// etcdQuota is small enough for the workload's own history to reach it again and again.
	etcdQuota   = 4 << 20
	fillerBytes = 96 << 10
	fillersPath = "/api/v1/namespaces/fillers/secrets"
)

// fillEtcd creates Secrets until the gateway's etcd takes no more.
func fillEtcd(ctx context.Context, t target) (repair, error) {
	filler := fmt.Appendf(nil, `{"metadata":{"generateName":"filler-"},"stringData":{"padding":%q}}`, strings.Repeat("x", fillerBytes))
	empty := func(ctx context.Context) error {
		if _, err := t.admin.call(ctx, http.MethodDelete, fillersPath, nil); err != nil {
			return err
		}
		// The very next write must find room.
		_, err := t.admin.call(ctx, http.MethodPost, fillersPath, []byte(`{"metadata":{"generateName":"proof-"}}`))
		return err
	}
	for range 10 * etcdQuota / fillerBytes {
		var status *apierrors.StatusError
		if _, err := t.admin.call(ctx, http.MethodPost, fillersPath, filler); errors.As(err, &status) && status.ErrStatus.Code == http.StatusInsufficientStorage {
			return empty, nil
		} else if err != nil {
			return nil, err
		}
	}
	return nil, errors.New("the gateway has stored ten times its quota")
}
