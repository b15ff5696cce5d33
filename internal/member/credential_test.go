package member_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const execVersion = "client.authentication.k8s.io/v1"

func issue(t *testing.T, name string) fleettest.KeyPair {
	ca, err := fleettest.NewAuthority("test")
	check(t, err)
	pair, err := ca.Issue(name)
	check(t, err)
	return pair
}

// guarded returns a member that accepts one token, and whose /readyz is open to all.
func guarded(t *testing.T, token string) (*server, *atomic.Pointer[string]) {
	var valid atomic.Pointer[string]
	valid.Store(&token)
	return newServer(t, true, func(w http.ResponseWriter, r *http.Request) bool {
		denied := r.URL.Path != "/readyz" && r.Header.Get("Authorization") != "Bearer "+*valid.Load()
		if denied {
			w.WriteHeader(http.StatusUnauthorized)
		}
		return denied
	}), &valid
}

func withPlugin(s *server, script string, args ...string) *rest.Config {
	config := s.config()
	config.BearerToken = ""
	config.ExecProvider = &clientcmdapi.ExecConfig{APIVersion: execVersion, Command: "sh", Args: append([]string{"-c", script}, args...)}
	return config
}

func writeStatus(t *testing.T, path string, status map[string]string) {
	encoded, err := json.Marshal(status)
	check(t, err)
	writeFile(t, path, fmt.Sprintf(`{"apiVersion":%q,"kind":"ExecCredential","status":%s}`, execVersion, encoded))
}

func TestARevokedTokenIsNoticedAndItsFileReadAgain(t *testing.T) {
	s, valid := guarded(t, "one")
	config := s.config()
	config.BearerTokenFile = filepath.Join(t.TempDir(), "token")
	writeFile(t, config.BearerTokenFile, "one\n")
	m := add(runSet(t, member.Options{}), specOf("east", config))
	conn := awaitReason(t, m, member.ReasonReady).Conn

	valid.Store(new("two"))
	awaitReason(t, m, member.ReasonCredential)
	writeFile(t, config.BearerTokenFile, "two")
	check(t, equal(awaitReason(t, m, member.ReasonReady).Conn, conn))
}

func TestCertificateFilesRotate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, dir := newMemoryServer(t, nil).config(), t.TempDir()
		config.CertFile, config.KeyFile = filepath.Join(dir, "crt"), filepath.Join(dir, "key")
		rotate := func(name string) {
			pair := issue(t, name)
			writeFile(t, config.CertFile, string(pair.Cert))
			writeFile(t, config.KeyFile, string(pair.Key))
		}
		rotate("one")
		conn := connect(t, member.Options{}, config)
		check(t, equal(echo(t, conn, nil, "/echo", nil).Cert, "one"))
		rotate("two")
		fleettest.Eventually(t, func() error { return equal(echo(t, conn, nil, "/echo", nil).Cert, "two") })
	})
}

func TestAPluginRunsAgainAfterA401(t *testing.T) {
	s, valid := guarded(t, "one")
	status := filepath.Join(t.TempDir(), "status")
	writeStatus(t, status, map[string]string{"token": "one"})
	config := withPlugin(s, `echo "$KUBERNETES_EXEC_INFO" >>"$0.runs"; cat "$0"`, status)
	config.ExecProvider.ProvideClusterInfo = true
	conn := connect(t, member.Options{ProbeInterval: time.Hour}, config)

	writeStatus(t, status, map[string]string{"token": "two"})
	valid.Store(new("two"))
	check(t, equal(echo(t, conn, alice(), "/echo", nil).Header.Get("Authorization"), "Bearer two"))
	runs, err := os.ReadFile(status + ".runs")
	check(t, errors.Join(err, equal(strings.Count(string(runs), s.URL), 2)))
}

func TestAnUpgradeGetsANewTokenAfterA401(t *testing.T) {
	s, valid := guarded(t, "one")
	status := filepath.Join(t.TempDir(), "status")
	writeStatus(t, status, map[string]string{"token": "one"})
	conn := connect(t, member.Options{ProbeInterval: time.Hour}, withPlugin(s, `cat "$0"`, status))

	writeStatus(t, status, map[string]string{"token": "two"})
	valid.Store(new("two"))
	upgrade := http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	check(t, equal(echo(t, conn, alice(), "/echo", upgrade).Header.Get("Authorization"), "Bearer two"))
}

func TestAPluginsExpiringTokenIsRenewedWithoutA401(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status := filepath.Join(t.TempDir(), "status")
		writeStatus(t, status, map[string]string{"token": "one", "expirationTimestamp": time.Now().Add(2 * time.Second).Format(time.RFC3339)})
		conn := connect(t, member.Options{ProbeInterval: time.Hour}, withPlugin(newMemoryServer(t, nil), `cat "$0"`, status))
		writeStatus(t, status, map[string]string{"token": "two"})
		fleettest.Eventually(t, func() error {
			return equal(echo(t, conn, alice(), "/echo", nil).Header.Get("Authorization"), "Bearer two")
		})
	})
}

func TestARejectedPluginDoesNotRunForEachRequest(t *testing.T) {
	s, _ := guarded(t, "right")
	status := filepath.Join(t.TempDir(), "status")
	writeStatus(t, status, map[string]string{"token": "wrong"})
	started := time.Now()
	m := add(runSet(t, member.Options{}), specOf("east", withPlugin(s, `echo >>"$0.runs"; cat "$0"`, status)))
	conn := awaitReason(t, m, member.ReasonCredential).Conn
	for range 50 {
		code, _, err := call(conn, nil, newRequest(t, http.MethodGet, "/echo", nil))
		check(t, errors.Join(err, equal(code, http.StatusUnauthorized)))
	}
	runs, err := os.ReadFile(status + ".runs")
	check(t, err)
	if allowed := 1 + int(time.Since(started).Seconds()); len(runs) > allowed {
		t.Errorf("the plugin ran %d times, want at most %d", len(runs), allowed)
	}
}

func TestAPluginsCertificateIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status := filepath.Join(t.TempDir(), "status")
		rotate := func(name string) {
			pair := issue(t, name)
			writeStatus(t, status, map[string]string{
				"clientCertificateData": string(pair.Cert), "clientKeyData": string(pair.Key),
				"expirationTimestamp": time.Now().Add(2 * time.Second).Format(time.RFC3339),
			})
		}
		rotate("one")
		conn := connect(t, member.Options{}, withPlugin(newMemoryServer(t, nil), `cat "$0"`, status))
		check(t, equal(echo(t, conn, nil, "/echo", nil).Cert, "one"))
		rotate("two")
		fleettest.Eventually(t, func() error { return equal(echo(t, conn, nil, "/echo", nil).Cert, "two") })
	})
}

func TestAPluginThatBringsNoGoodCredentialRunsLessAndLessOften(t *testing.T) {
	for _, script := range []string{`echo >>"$0.runs"; exit 1`, `echo >>"$0.runs"; cat "$0"`} {
		synctest.Test(t, func(t *testing.T) {
			s := newMemoryServer(t, func(w http.ResponseWriter, _ *http.Request) bool {
				w.WriteHeader(http.StatusUnauthorized)
				return true
			})
			status := filepath.Join(t.TempDir(), "status")
			writeStatus(t, status, map[string]string{"token": "wrong"})
			add(runSet(t, member.Options{ProbeInterval: 500 * time.Millisecond}), specOf("east", withPlugin(s, script, status)))
			time.Sleep(40 * time.Second)
			runs, err := os.ReadFile(status + ".runs")
			check(t, errors.Join(err, equal(len(runs), 6))) // with pauses of 1, 2, 4, 8 and 15 seconds
		})
	}
}

func TestPluginFailuresAreNamedWithoutTheirOutput(t *testing.T) {
	s := newServer(t, true, nil)
	missing := withPlugin(s, "hunter2")
	missing.ExecProvider.Command = filepath.Join(t.TempDir(), "missing")
	for want, config := range map[string]*rest.Config{
		"exit status 3":  withPlugin(s, "echo hunter2; echo hunter2 >&2; exit 3"),
		"ExecCredential": withPlugin(s, "echo hunter2"),
		"did not finish": withPlugin(s, "sleep 600; echo hunter2"),
		"was not found":  missing,
	} {
		m := add(runSet(t, member.Options{PluginTimeout: 500 * time.Millisecond}), specOf("east", config))
		state := await(t, m, func(s *member.State) bool { return strings.Contains(s.Health.Message, want) })
		_, _, err := call(state.Conn, alice(), newRequest(t, http.MethodGet, "/echo", nil))
		if state.Health.Reason != member.ReasonCredential || err == nil || strings.Contains(state.Health.Message+err.Error(), "hunter2") {
			t.Errorf("the health is %+v and a request gets %v", state.Health, err)
		}
	}
}

func TestRemovalEndsAHungPlugin(t *testing.T) {
	set := runSet(t, member.Options{ProbeTimeout: 100 * time.Millisecond, PluginTimeout: time.Hour})
	m := add(set, specOf("east", withPlugin(newServer(t, true, nil), "sleep 3600; true")))
	if message := awaitReason(t, m, member.ReasonCredential).Health.Message; !strings.Contains(message, "has not answered") {
		t.Errorf("the message is %q", message)
	}
	set.Remove("east") // returns once the plugin has ended
}
