package auth

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/encoding/unicode"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/fleetgate/fleetgate/internal/credential"
)

func readTokens(t *testing.T, content string) (authenticator.Token, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "tokens.csv")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return ReadTokenFile(path)
}

func TestTokenFileAsPeopleSaveIt(t *testing.T) {
	const plain = "t1,ann,1,\"dev, ops\"\n\n  \n#t3,cy,3\nt2, bob ,2,\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	if err != nil {
		t.Fatal(err)
	}
	for form, content := range map[string]string{
		"Notepad":     "\uFEFF" + strings.ReplaceAll(plain, "\n", "\r\n"),
		"PowerShell":  utf16,
		"CR":          strings.ReplaceAll(plain, "\n", "\r"),
		"spreadsheet": "token,user,uid,groups,,\nt1,ann,1,\"dev,ops\",,\n,,,,,\nt2,bob,2,,,",
	} {
		tokens, err := readTokens(t, content)
		if err != nil {
			t.Fatalf("%s: %v", form, err)
		}
		for token, want := range map[string][]string{"t1": {"ann", "dev", "ops"}, "t2": {"bob"}, "#t3": nil, "t3": nil, "token": nil, "": nil} {
			var got []string
			if response, ok, _ := tokens.AuthenticateToken(t.Context(), token); ok {
				got = append([]string{response.User.GetName()}, response.User.(*credential.Caller).Credential.Groups...)
			}
			if !slices.Equal(got, want) {
				t.Errorf("%s: token %q is %q, want %q", form, token, got, want)
			}
		}
	}
}

func TestTokenFileErrorsNameTheLineAndNoToken(t *testing.T) {
	for _, line := range []string{"s3cret", "s3cret,,1", ",ann,1", "s3cret,ann,1,dev,ops", `s3cret,a"nn,1`, "s3cret0,bob,2",
		"s3cret;ann;1;dev,ops,qa", "s3cret\tann\t1\tdev,ops,qa", "s3cret,ann,1,dev # on call", "s3cret,j\xf6rg,1", "Tokens of ann, bob, cy",
		`s3cret,ann,1,"dev, fleetgate:masters"`} {
		_, err := readTokens(t, "s3cret0,root,0\n"+line+"\n")
		if err == nil || !strings.Contains(err.Error(), "line 2") || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %v", line, err)
		}
	}
}

func TestConnectionCache(t *testing.T) {
	verified, valid := 0, true
	memory := &connectionCache{verify: authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		verified++
		if !valid {
			return nil, false, errors.New("not valid")
		}
		return &authenticator.Response{User: &user.DefaultInfo{Name: req.TLS.PeerCertificates[0].DNSNames[0]}}, true, nil
	})}
	connect := func(name string, life time.Duration) *http.Request {
		cert := &x509.Certificate{DNSNames: []string{name}, NotAfter: time.Now().Add(life)}
		return &http.Request{TLS: &tls.ConnectionState{PeerCertificates: []*x509.Certificate{cert}}}
	}
	expect := func(t *testing.T, req *http.Request, name string, verifications int) {
		t.Helper()
		got := ""
		if response, ok, _ := memory.AuthenticateRequest(req); ok {
			got = response.User.GetName()
		}
		if got != name || verified != verifications {
			t.Fatalf("got %q after %d verifications, want %q after %d", got, verified, name, verifications)
		}
	}

	synctest.Test(t, func(t *testing.T) {
		ann, bob := connect("ann", time.Hour), connect("bob", time.Second)
		expect(t, ann, "ann", 1)
		expect(t, bob, "bob", 2)
		expect(t, ann, "ann", 2)
		valid = false
		time.Sleep(2 * time.Second)
		expect(t, bob, "", 3)
		expect(t, ann, "ann", 3)
		time.Sleep(reverifyAfter)
		expect(t, ann, "", 4)
	})

	err := wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		runtime.GC()
		empty := true
		memory.entries.Range(func(_, _ any) bool { empty = false; return false })
		return empty, nil
	})
	if err != nil {
		t.Fatalf("the entries outlive their connections: %v", err)
	}
}

func TestStandalone(t *testing.T) {
	callers := []user.Info{
		&user.DefaultInfo{Name: user.Anonymous, Groups: []string{user.AllUnauthenticated}},
		&user.DefaultInfo{Name: "ann", Groups: []string{user.AllAuthenticated}},
		&user.DefaultInfo{Name: "root", Groups: []string{user.SystemPrivilegedGroup}},
	}
	const anyone, users, administrators = 0, 1, 2
	for request, least := range map[string]int{
		"get /readyz/etcd":                                         anyone,
		"get /readyzz":                                             administrators,
		"get /apis/cluster.karmada.io":                             users,
		"get /openapi/v3":                                          users,
		"get /metrics":                                             administrators,
		"get /fleetgate/status":                                    administrators,
		"get /debug/pprof/heap":                                    administrators,
		"watch cluster.karmada.io clusters":                        users,
		"patch cluster.karmada.io clusters":                        administrators,
		"get cluster.karmada.io clusters/proxy":                    administrators,
		"list search.karmada.io resourceregistries":                administrators,
		"get  secrets":                                             administrators,
		"impersonate  groups":                                      administrators,
		"impersonate-on:user-info:get cluster.karmada.io clusters": administrators,
		"create authentication.k8s.io selfsubjectreviews":          users,
		"create authorization.k8s.io subjectaccessreviews":         administrators,
	} {
		words := strings.Split(request, " ")
		asked := authorizer.AttributesRecord{Verb: words[0], Path: words[1]}
		if len(words) == 3 {
			asked = authorizer.AttributesRecord{Verb: words[0], ResourceRequest: true, APIGroup: words[1]}
			asked.Resource, asked.Subresource, _ = strings.Cut(words[2], "/")
		}
		for rank, caller := range callers {
			asked.User = caller
			decision, _, err := (AdminGroups{}).Standalone(t.Context(), asked)
			if allowed := decision == authorizer.DecisionAllow; err != nil || allowed != (rank >= least) {
				t.Errorf("%s as %s: allowed is %v (error: %v)", request, caller.GetName(), allowed, err)
			}
		}
	}
}
