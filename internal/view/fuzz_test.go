package view

import (
	"math/big"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/storage"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
)

func FuzzContinueTokens(f *testing.F) {
	version := store.NewClock(1).Tick()
	for _, seed := range []token{
		{Version: version, Head: version, After: object.NewKey("shop", "web", "east"), Sent: 5}, {Cluster: "east", Member: "abc"},
		{Version: 7, After: "a"}, {Version: version, After: "a", Sent: -1}, {Version: version, After: "a", Cluster: "east", Member: "abc"}, {},
	} {
		f.Add(seed.String())
	}
	f.Add("not base64")
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parseToken(text)
		if err != nil && !apierrors.IsBadRequest(err) {
			t.Fatalf("got %v, want a 400", err)
		}
		if err != nil || text == "" {
			return
		}
		if isCached, isLive := store.IsGatewayVersion(got.Version), got.Cluster != ""; isCached == isLive || isCached && got.Sent < 0 {
			t.Fatalf("%+v continues no one list", got)
		}
		if again, err := parseToken(got.String()); err != nil || again != got {
			t.Fatalf("%+v comes back as %+v, %v", got, again, err)
		}
	})
}

func FuzzResourceVersions(f *testing.F) {
	clock := store.NewClock(2)
	start, now := clock.Now(), clock.Tick()
	for _, seed := range []string{
		"", "0", "007", "-1", "+1", "1e3", "9223372036854775808", "18446744073709551616",
		formatVersion(now), formatVersion(now + 1), formatVersion(start - 1), formatVersion(1<<62 - 1),
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		got, err := parsePosition(clock, text)
		number, _ := new(big.Int).SetString("0"+text, 10)
		var right bool
		switch {
		case number == nil || !number.IsUint64():
			right = apierrors.IsBadRequest(err)
		case number.Sign() == 0:
			right = err == nil && got == position{}
		case number.BitLen() <= 62:
			right = err == nil && got == position{member: text}
		case number.IsInt64() && start <= number.Int64() && number.Int64() <= now:
			right = err == nil && got == position{own: number.Int64()}
		default:
			right = apierrors.IsResourceExpired(err) || storage.IsTooLargeResourceVersion(err)
		}
		if !right {
			t.Fatalf("%q gives %+v, %v", text, got, err)
		}
	})
}
