package login

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"

	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

const callbackPath = "/callback"

// findBrowser returns the program that shows a page to the person at this terminal, or "".
func findBrowser() string {
	name := os.Getenv("BROWSER")
	switch {
	case name != "":
	case runtime.GOOS == "darwin" && os.Getenv("SSH_CONNECTION") == "":
		name = "open"
	case os.Getenv("DISPLAY")+os.Getenv("WAYLAND_DISPLAY") != "":
		name = "xdg-open"
	}
	path, err := exec.LookPath(name)
	if err != nil {
		return ""
	}
	return path
}

// inBrowser runs the authorization code flow of RFC 8252. The caller must find the nonce in the ID token.
func (s *Session) inBrowser(ctx context.Context, config oauth2.Config, browser string, out io.Writer) (_ *oauth2.Token, nonce string, _ error) {
	if err := checkPage(config.Endpoint.AuthURL); err != nil {
		return nil, "", err
	}
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(s.Issuer.CallbackPort)})
	if err != nil {
		return nil, "", fmt.Errorf("%w; free that port, or use --callback-port or --device-code", err)
	}
	config.RedirectURL = "http://" + listener.Addr().String() + callbackPath
	state, nonce, verifier := rand.Text(), rand.Text(), oauth2.GenerateVerifier()
	// Google takes AccessTypeOffline for the scope offline_access.
	page := config.AuthCodeURL(state, oidc.Nonce(nonce), oauth2.S256ChallengeOption(verifier), oauth2.AccessTypeOffline)

	if openPage(browser, page) {
		safetext.Say(out, "Continue in your browser. If none opens, open this page yourself, or start again with --device-code:")
	} else {
		safetext.Say(out, "Open this page in a browser that can reach this machine's %s:", listener.Addr())
	}
	safetext.Say(out, "  %s", page)
	answer, err := awaitCallback(ctx, listener, state)
	switch {
	case err != nil:
		return nil, "", err
	case answer.Has("iss") && answer.Get("iss") != s.Issuer.URL: // RFC 9207: the code must not go to any other issuer
		return nil, "", fmt.Errorf("the browser came back from another issuer, %.200q; tell the gateway's administrator", answer.Get("iss"))
	case answer.Has("error"):
		return nil, "", refused(answer.Get("error"), answer.Get("error_description"))
	}
	reply, err := config.Exchange(ctx, answer.Get("code"), oauth2.VerifierOption(verifier))
	return reply, nonce, err
}

// openPage does not wait: the program may be the browser itself, which outlives this command.
func openPage(browser, page string) bool {
	cmd := exec.Command(browser, page)
	return browser != "" && cmd.Start() == nil && cmd.Process.Release() == nil
}

// awaitCallback returns the query of the first redirect that has the state, and closes the listener. Any web page
// can send a request to this port, so others are refused and end nothing.
func awaitCallback(ctx context.Context, listener net.Listener, state string) (url.Values, error) {
	answers := make(chan url.Values, 1)
	server := &http.Server{ReadHeaderTimeout: requestTimeout, Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		query := req.URL.Query()
		if req.URL.Path != callbackPath || subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(state)) != 1 {
			http.Error(w, "This is not the sign-in that fleetgate is waiting for.", http.StatusBadRequest)
			return
		}
		_, _ = io.WriteString(w, "You can close this page. Your terminal shows the result.\n")
		select {
		case answers <- query:
		default:
		}
	})}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) })
	defer func() {
		// The page gets a moment to reach the browser, which may also hold an unused connection open.
		grace, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		_ = server.Shutdown(grace)
		_ = server.Close()
		serving.Wait()
	}()
	select {
	case answer := <-answers:
		return answer, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
