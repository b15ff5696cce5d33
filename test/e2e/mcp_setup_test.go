package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/internal/mcp"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// assistant is the SDK's client, connected to the tools.
type assistant struct{ *sdk.ClientSession }

func newAssistant(t *testing.T, transport sdk.Transport, o *sdk.ClientSessionOptions) assistant {
	t.Helper()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, o)
	noError(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return assistant{session}
}

func httpTransport(t *testing.T, cfg *rest.Config) sdk.Transport {
	t.Helper()
	client, err := rest.HTTPClientFor(cfg)
	noError(t, err)
	return &sdk.StreamableClientTransport{Endpoint: cfg.Host, HTTPClient: client}
}

// overHTTP connects to the address of cfg, which ends in /mcp and the options of a view.
func overHTTP(t *testing.T, cfg *rest.Config) assistant {
	t.Helper()
	return newAssistant(t, httpTransport(t, cfg), nil)
}

// overStdio starts "fleetgate mcp". The SDK ends the session at the first output that is not the protocol's.
func overStdio(t *testing.T, args ...string) assistant {
	t.Helper()
	return newAssistant(t, &sdk.CommandTransport{Command: exec.CommandContext(t.Context(), lab.Fleetgate(t).Program, append([]string{"mcp"}, args...)...)}, nil)
}

// overBoth runs a test on each transport, with a token and the options of a view.
func overBoth(t *testing.T, g *fleettest.Gateway, token, options string, test func(*testing.T, assistant)) {
	t.Run("http", func(t *testing.T) { test(t, overHTTP(t, bearing(g, mcp.Path+options, token))) })
	t.Run("stdio", func(t *testing.T) {
		path := filepath.Join(t.TempDir(), "kubeconfig")
		noError(t, fleettest.WriteKubeconfig(path, fleettest.ContextOf("fleet", bearing(g, "/fleet"+options, token))))
		test(t, overStdio(t, "--kubeconfig="+path))
	})
}

// try calls a tool with arguments in JSON. It checks what holds for every answer: the size, and that no planted credential shows.
func (a assistant) try(t *testing.T, tool, arguments string) (text string, err error) {
	t.Helper()
	result, err := a.CallTool(t.Context(), &sdk.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	if err != nil {
		t.Fatalf("%s %s: %v", tool, arguments, err)
	}
	text = result.Content[0].(*sdk.TextContent).Text
	if len(result.Content) != 1 || len(text) > mcp.MaxAnswerBytes {
		t.Errorf("%s %s has %d parts, and the first has %d bytes", tool, arguments, len(result.Content), len(text))
	}
	expectNoCredential(t, tool+" "+arguments, text, planted)
	if result.IsError {
		return text, errors.New(text)
	}
	return text, nil
}

// await calls a tool until its answer has all the words.
func (a assistant) await(t *testing.T, tool, arguments string, words ...string) (text string) {
	t.Helper()
	fleettest.Eventually(t, func() (err error) {
		if text, err = a.try(t, tool, arguments); err == nil {
			err = mentions(text, words...)
		}
		if err != nil {
			return fmt.Errorf("%s %s: %w", tool, arguments, err)
		}
		return nil
	})
	return text
}

// refuses expects a tool's error that has all the words.
func (a assistant) refuses(t *testing.T, tool, arguments string, words ...string) {
	t.Helper()
	text, err := a.try(t, tool, arguments)
	if err == nil || mentions(text, words...) != nil {
		t.Errorf("%s %.200s: want an error with %q, got:\n%s", tool, arguments, words, text)
	}
}

// inNamespace returns arguments in JSON, given without their braces, with a namespace.
func inNamespace(ns, arguments string) string { return `{"namespace":"` + ns + `",` + arguments + `}` }

func expectNone(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, word := range words {
		if strings.Contains(text, word) {
			t.Errorf("%q must not be in:\n%s", word, text)
		}
	}
}
