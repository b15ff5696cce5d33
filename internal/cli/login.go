package cli

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"
	clientauthenticationv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/internal/cli/login"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/server/clientconfig"
)

type loginOptions struct {
	kubeconfig, prefix     string
	authority, fingerprint string
	tokenFile              string
	deviceCode             bool
	callbackPort           uint16
	allowShared            bool
}

func newLoginCommand() *cobra.Command {
	var o loginOptions
	cmd := &cobra.Command{
		Use:   "login URL",
		Short: "Sign in to a gateway, and add its contexts to your kubeconfig",
		Long: `Sign in at the gateway's OIDC issuer, and add the contexts fleet, fleet-write, gateway and one for each
cluster to your kubeconfig. kubectl then renews the login by itself.

It opens a browser, or shows a device code on a machine that has none. Run it again to sign in anew, or to add
the contexts of new clusters. It remembers the prefix and the trusted authority, and changes only entries of its own.`,
		Example: `  fleetgate login https://fleet.example.com

  # A gateway with its own authority, and contexts named work-fleet, work-east and so on
  fleetgate login https://fleet.example.com:8443 --certificate-authority ca.crt --prefix work

  # In CI, with a token that the job already has
  fleetgate login https://fleet.example.com --token-file /var/run/secrets/fleetgate/token`,
		Args: oneGateway,
		RunE: func(cmd *cobra.Command, args []string) error { return printable(o.run(cmd, args[0])) },
	}
	fs := cmd.Flags()
	fs.StringVar(&o.kubeconfig, "kubeconfig", "", "The kubeconfig to add the contexts to. The default is the one that kubectl uses.")
	fs.StringVar(&o.prefix, "prefix", "", `Start the name of each context with this: "work" makes work-fleet.`)
	fs.StringVar(&o.authority, "certificate-authority", "", "A PEM file with the authority of the gateway's certificate. An empty value means the system's authorities.")
	fs.StringVar(&o.fingerprint, "ca-fingerprint", "", "Trust the gateway's authority if it has this SHA-256 fingerprint.")
	fs.BoolVar(&o.deviceCode, "device-code", false, "Show a code to enter on any device. With =false, use a browser even if none is found.")
	fs.Uint16Var(&o.callbackPort, "callback-port", 0, "The port on 127.0.0.1 to which the browser comes back. The default is the gateway's choice, or any free port.")
	fs.BoolVar(&o.allowShared, "allow-shared-client", false, "Sign in although the token would also work at another gateway that you are signed in to.")
	fs.StringVar(&o.tokenFile, "token-file", "", "Use the token in this file instead of signing in. The contexts refer to the file, so a new token there takes effect.")
	cmd.MarkFlagsMutuallyExclusive("certificate-authority", "ca-fingerprint")
	cmd.MarkFlagsMutuallyExclusive("token-file", "device-code")
	cmd.MarkFlagsMutuallyExclusive("token-file", "callback-port")
	return cmd
}

func oneGateway(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return fmt.Errorf("give one gateway's URL, as in: %s https://fleet.example.com", cmd.CommandPath())
	}
	return nil
}

// printable escapes what an issuer or a gateway may have put in an error.
func printable(err error) error {
	if err == nil {
		return nil
	}
	return errors.New(safetext.Line(oneLine(err.Error())))
}

func (o *loginOptions) run(cmd *cobra.Command, typed string) error {
	ctx, out, warnings := cmd.Context(), cmd.OutOrStdout(), cmd.ErrOrStderr()
	address, err := login.ParseAddress(typed)
	if err != nil {
		return err
	}
	target, err := newMergeTarget(o.kubeconfig)
	if err != nil {
		return err
	}
	contents, err := o.contents(cmd, address, target)
	if err != nil {
		return err
	}
	trust, err := o.trust(cmd, address, contents.Endpoint.Trusted)
	if err != nil {
		return err
	}
	g, err := login.Connect(ctx, address, trust)
	if err != nil {
		return err
	}
	contents.Endpoint.Trusted = g.Trusted
	if err := target.check(contents); err != nil { // so that nobody signs in in vain
		return err
	}

	authenticate := o.signIn
	if o.tokenFile != "" {
		authenticate = o.useTokenFile
	}
	token, err := authenticate(cmd, g)
	if err != nil {
		return err
	}
	if contents.Clusters, err = g.Clusters(ctx, token); errors.Is(err, login.ErrForbidden) {
		_, _ = fmt.Fprintln(warnings, "Warning: you may not list the gateway's Clusters, so you get no context for a single cluster.")
	} else if err != nil {
		return fmt.Errorf("no context was added: %w", err)
	}
	if err := target.merge(ctx, contents, out, warnings); err != nil {
		return fmt.Errorf("update your kubeconfig: %w", err)
	}
	return nil
}

// contents returns the entries of this login, with the prefix and the authority of an earlier one.
func (o *loginOptions) contents(cmd *cobra.Command, address login.Address, target mergeTarget) (contents clientconfig.Contents, err error) {
	credential := &clientcmdapi.AuthInfo{}
	switch {
	case o.tokenFile != "":
		credential.TokenFile, err = filepath.Abs(o.tokenFile)
	case cmd.Flags().Changed("token-file"):
		err = errors.New("--token-file is empty; name a file, or leave the flag out to sign in")
	default:
		credential.Exec, err = o.plugin(cmd, address)
	}
	if err != nil {
		return contents, err
	}
	own, err := target.load()
	if err != nil {
		return contents, err
	}
	contents = clientconfig.ForLogin(string(address), credential, own)
	if cmd.Flags().Changed("prefix") {
		contents.Prefix, err = clientconfig.ParsePrefix(o.prefix)
	}
	return contents, err
}

// plugin returns how kubectl runs this program.
func (o *loginOptions) plugin(cmd *cobra.Command, address login.Address) (*clientcmdapi.ExecConfig, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("find this program for the kubeconfig: %w", err)
	}
	// The name in $PATH may be a link that outlasts an upgrade.
	if link, err := exec.LookPath("fleetgate"); err == nil && filepath.IsAbs(link) {
		if resolved, _ := filepath.EvalSymlinks(link); resolved == program {
			program = link
		}
	}
	again := "fleetgate login " + shellWord(string(address))
	if o.kubeconfig != "" {
		path, err := filepath.Abs(o.kubeconfig)
		if err != nil {
			return nil, err
		}
		again += " --kubeconfig " + shellWord(path)
	}
	for _, name := range []string{"device-code", "callback-port", "allow-shared-client"} {
		if f := cmd.Flag(name); f.Changed {
			again += strings.TrimSuffix(" --"+name+"="+f.Value.String(), "=true")
		}
	}
	return &clientcmdapi.ExecConfig{
		APIVersion: clientauthenticationv1.SchemeGroupVersion.String(), InteractiveMode: clientcmdapi.NeverExecInteractiveMode, ProvideClusterInfo: true,
		Command: program, Args: []string{"get-token", string(address), "--login-command=" + again},
		InstallHint: "Install fleetgate, and run: " + again,
	}, nil
}

func (o *loginOptions) trust(cmd *cobra.Command, address login.Address, earlier []byte) (trust login.Trust, err error) {
	switch given := cmd.Flags().Changed; {
	case given("ca-fingerprint"):
		trust.Pinned, err = login.ParseFingerprint(o.fingerprint)
	case o.authority != "":
		trust.Certificates, err = login.ReadCertificates(o.authority)
	case given("certificate-authority"):
	default:
		trust.Certificates = earlier
		if in, ok := cmd.InOrStdin().(*os.File); ok && o.tokenFile == "" && term.IsTerminal(int(in.Fd())) {
			trust.Confirm = func(fingerprint login.Fingerprint) bool {
				_, _ = fmt.Fprintf(cmd.ErrOrStderr(), "This machine does not know the authority of %s. Its fingerprint is\n  %s\nIs that the one that the administrator gave you? (yes/no) ", address, fingerprint)
				return readsYes(cmd.Context(), in)
			}
		}
	}
	return trust, err
}

// readsYes gives up when ctx ends. A read from a terminal cannot be interrupted, so it begins only once a line is there.
func readsYes(ctx context.Context, terminal *os.File) bool {
	for fd := int(terminal.Fd()); ctx.Err() == nil; {
		var readable unix.FdSet
		readable.Set(fd)
		if n, err := unix.Select(fd+1, &readable, nil, nil, new(unix.NsecToTimeval(int64(100*time.Millisecond)))); n != 0 && !errors.Is(err, unix.EINTR) {
			line, _ := bufio.NewReader(terminal).ReadString('\n') // a failure is no yes
			return strings.EqualFold(strings.TrimSpace(line), "yes")
		}
	}
	return false
}

// signIn returns an ID token that the gateway accepts. It saves the session before the kubeconfig can fail,
// because an issuer may end the old login when it begins a new one.
func (o *loginOptions) signIn(cmd *cobra.Command, g *login.Gateway) (string, error) {
	if g.Login.Issuer == nil {
		return "", fmt.Errorf("nobody can sign in to %s: %.300s", g.Address, g.Login.Unavailable)
	}
	issuer, flow := *g.Login.Issuer, login.AnyFlow
	if o.deviceCode {
		flow = login.DeviceFlow
	} else if cmd.Flags().Changed("device-code") {
		flow = login.BrowserFlow
	}
	if cmd.Flags().Changed("callback-port") {
		issuer.CallbackPort = o.callbackPort
	}
	cache, err := login.NewCache()
	if err == nil && !o.allowShared {
		err = cache.CheckUnshared(g.Address, issuer)
	}
	if err != nil {
		return "", err
	}
	session, err := login.SignIn(cmd.Context(), g.Address, issuer, flow, cmd.ErrOrStderr())
	if err != nil {
		return "", err
	}
	who, err := g.WhoAmI(cmd.Context(), session.IDToken)
	if err == nil {
		err = cache.Save(cmd.Context(), session)
	}
	if err != nil {
		return "", err
	}
	if session.RefreshToken == "" {
		_, _ = fmt.Fprintf(cmd.ErrOrStderr(), "Warning: the issuer gave no refresh token, so this login ends at %s. Its administrator can allow the client offline_access.\n", session.Expires.Format(time.RFC3339))
	}
	return session.IDToken, printCaller(cmd.OutOrStdout(), g.Address, who.Username, who.Groups)
}

// useTokenFile returns the file's token, if the gateway accepts it.
func (o *loginOptions) useTokenFile(cmd *cobra.Command, g *login.Gateway) (string, error) {
	token, err := os.ReadFile(o.tokenFile)
	if err != nil {
		// The error has the flag's value, which may be the token itself.
		return "", fmt.Errorf("--token-file must name a file that holds a token: %w", errors.Unwrap(err))
	}
	if info, err := os.Stat(o.tokenFile); err != nil || !info.Mode().IsRegular() {
		return "", errors.New("--token-file must name a regular file, since kubectl reads it again; save the token to one")
	}
	if token = bytes.TrimSpace(token); len(token) == 0 || bytes.ContainsFunc(token, func(r rune) bool { return r <= ' ' || r > '~' || r == '"' }) {
		return "", fmt.Errorf("%s is empty or holds more than a token; save the token alone", o.tokenFile)
	}
	who, err := g.WhoAmI(cmd.Context(), string(token))
	if err != nil {
		return "", err
	}
	return string(token), printCaller(cmd.OutOrStdout(), g.Address, who.Username, who.Groups)
}

func printCaller(out io.Writer, address login.Address, name string, groups []string) error {
	_, err := fmt.Fprintln(out, safetext.Line(fmt.Sprintf("Signed in to %s as %s, in the groups %s.", address, name, strings.Join(groups, ", "))))
	return err
}
