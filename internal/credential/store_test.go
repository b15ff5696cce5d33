package credential

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/storage/storagebackend"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/etcd"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func plainOptions() Options {
	return Options{
		AuthorityEnd: func(string) time.Time { return time.Time{} }, TokenFile: func() []fleet.Credential { return nil },
		AdmitWrite: func(context.Context) error { return nil }, Isolated: func() bool { return false },
	}
}

func certificate(id, name string, life time.Duration) *Caller {
	return NewCaller(&user.DefaultInfo{Name: name}, fleet.Credential{
		ID: id, Kind: fleet.CertificateCredential, User: name, Issued: time.Now(), Expires: time.Now().Add(life), Authority: "first",
	})
}

// stored tells a Store that etcd has some revocations.
func stored(s *Store, revocations ...fleet.Revocation) {
	values := map[string][]byte{}
	for _, r := range revocations {
		values[RevocationsFolder+keyOf(&r)], _ = json.Marshal(r)
	}
	s.apply(values, false)
}

func TestWhatCountsAndWhichStreamsEnd(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		o, isolated, withdrawn := plainOptions(), false, false
		var overlapEnd time.Time
		o.Isolated, o.AuthorityEnd = func() bool { return isolated }, func(string) time.Time { return overlapEnd }
		s := newStore(o, klog.Background())
		static := NewCaller(&user.DefaultInfo{Name: "ann"}, SignIn(fleet.TokenFileCredential, "file", &user.DefaultInfo{Name: "ann"}))
		static.Withdrawn = func() bool { return withdrawn }
		callers := map[string]*Caller{"brief": certificate("1", "bob", time.Minute), "bob": certificate("2", "bob", time.Hour), "ann": certificate("3", "ann", time.Hour), "static": static}
		// step opens a stream for each caller that is admitted, makes a change, and compares those that go on.
		step := func(change func(), want ...string) {
			t.Helper()
			streams := map[string]context.Context{}
			for name, c := range callers {
				ctx, release := s.WhileAdmitted(t.Context(), c)
				defer release()
				streams[name] = ctx
			}
			change()
			s.endStreams()
			for name, ctx := range streams {
				if goesOn := slices.Contains(want, name); goesOn != (ctx.Err() == nil) || goesOn != (s.Admit(callers[name]) == nil) && !withdrawn {
					t.Errorf("%s: the stream has %v, and a new request %v", name, ctx.Err(), s.Admit(callers[name]))
				}
			}
		}

		step(func() { time.Sleep(time.Minute - time.Nanosecond) }, "brief", "bob", "ann", "static")
		step(func() { time.Sleep(time.Nanosecond) }, "bob", "ann", "static")
		step(func() { isolated = true })
		step(func() { isolated = false }, "bob", "ann", "static")
		ofAnn := fleet.Revocation{User: "ann", At: time.Now()}
		step(func() { stored(s, ofAnn) }, "bob")
		step(func() { s.apply(nil, true) }, "bob") // etcd has lost it
		reinstated := ofAnn
		reinstated.Reinstated = afterAll(&ofAnn, nil)
		step(func() { stored(s, reinstated) }, "bob", "static")
		time.Sleep(time.Second)
		callers["new"] = certificate("4", "ann", time.Hour)
		step(func() { stored(s, ofAnn) }, "bob", "static", "new") // etcd has gone back
		step(func() { stored(s, fleet.Revocation{ID: "2", User: "bob", At: time.Now()}) }, "static", "new")
		step(func() { overlapEnd = time.Now().Add(time.Second) }, "static", "new")
		step(func() { time.Sleep(time.Second) }, "static")
		step(func() { withdrawn = true })
		if len(s.streams.open) > 0 {
			t.Errorf("%d streams are still held", len(s.streams.open))
		}
	})
}

func TestTheLaterVersionOfARevocationStands(t *testing.T) {
	at := time.Unix(1000, 0)
	var versions [][]byte
	for _, r := range []fleet.Revocation{{At: at}, {At: at, Reinstated: at.Add(time.Second)}, {At: at.Add(time.Minute)}} {
		value, err := json.Marshal(r)
		must(t, err)
		versions = append(versions, value)
	}
	versions = append([][]byte{nil}, versions...)
	for i, a := range versions {
		for j, b := range versions {
			if got := Later(a, b); string(got) != string(versions[max(i, j)]) {
				t.Errorf("of %s and %s, got %s", a, b, got)
			}
		}
	}
}

// run returns a running Store.
func run(t *testing.T, o Options) (_ *Store, stop func()) {
	s, err := Open(t.Context(), o)
	must(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := s.Run(ctx); err != nil {
			t.Error(err)
		}
	}()
	stop = func() { cancel(); <-done }
	t.Cleanup(stop)
	return s, stop
}

func TestRecordsAreSharedRestoredAndDropped(t *testing.T) {
	server, err := etcd.Start(t.Context(), t.TempDir())
	must(t, err)
	t.Cleanup(server.Close)
	o, ctx := plainOptions(), t.Context()
	o.Client, err = etcd.NewClient(storagebackend.TransportConfig{ServerList: []string{server.Endpoint()}})
	must(t, err)
	t.Cleanup(func() { _ = o.Client.Close() })
	other, stopOther := run(t, o)
	o.File, o.Gateway = filepath.Join(t.TempDir(), "revocations"), "this"
	s, stop := run(t, o)
	describe := func(s *Store) (all []string) {
		must(t, s.CatchUp(ctx))
		for _, c := range s.List("").Items {
			all = append(all, fmt.Sprint(c.User, " ", c.State, " ", !c.LastUsed.IsZero()))
		}
		return all
	}
	expect := func(s *Store, want ...string) {
		t.Helper()
		if got := describe(s); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
	}

	token, _, err := s.IssueToken(ctx, fleet.Credential{User: "ci", Issued: time.Now(), Expires: time.Now().Add(time.Hour)})
	must(t, err)
	must(t, s.Record(ctx, certificate("old", "old", -keepExpired-time.Hour).Credential))
	must(t, s.Admit(certificate("seen", "seen", time.Hour)))
	must(t, s.storeUses(ctx, useInterval))
	for _, id := range []string{"old", "seen"} {
		_, err = s.RevokeCredential(ctx, fleet.Revocation{ID: id})
		must(t, err)
	}
	expect(other, "ci Active false", "old Revoked false", "seen Revoked true")
	for text, known := range map[string]bool{token: true, token + "x": false, token[:strings.LastIndex(token, "_")+1]: false, TokenPrefix + "seen_": false} {
		if _, ok, _ := other.AuthenticateToken(ctx, text); ok != known {
			t.Errorf("a token of %d bytes is accepted: %v", len(text), ok)
		}
	}
	must(t, s.prune(ctx))
	expect(other, "ci Active false", "seen Revoked true")

	stop()
	stopOther()
	_, err = o.Client.Delete(ctx, s.root+RevocationsFolder, clientv3.WithPrefix())
	must(t, err)
	foreign := o
	foreign.Gateway = "another"
	other, stopOther = run(t, foreign)
	expect(other, "ci Active false", "seen Active true")
	stopOther()
	s, _ = run(t, o)
	must(t, s.storeLost(ctx))
	found, err := o.Client.Get(ctx, s.root+RevocationsFolder, clientv3.WithPrefix())
	if err != nil || len(found.Kvs) != 1 {
		t.Errorf("etcd has got back %v (%v), want the one revocation that still matters", found.Kvs, err)
	}
	expect(s, "ci Active false", "seen Revoked true")
}
