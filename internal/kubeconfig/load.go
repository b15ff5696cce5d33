// Package kubeconfig loads kubeconfigs with client-go, and rewords its errors so that they name the
// cause and quote no credential. A client calls Load and then ClientConfig. Parse is for a caller that
// reads the file itself.
package kubeconfig

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/internal/redact"
)

// ErrNoServer means that a kubeconfig does not say where to connect.
var ErrNoServer = errors.New("the kubeconfig has no current context with a server; set one, or give --context")

// Load reads the kubeconfig of a client as kubectl does. Its errors quote no credential.
func Load(rules *clientcmd.ClientConfigLoadingRules) (*clientcmdapi.Config, error) {
	config, err := rules.Load()
	return config, explain(err)
}

// ClientConfig returns the loader's configuration. It refuses a token file that holds more than a token,
// which client-go would send as it is, to get a 401 that explains nothing. Its errors quote no credential.
func ClientConfig(loader clientcmd.ClientConfig) (*rest.Config, error) {
	config, err := loader.ClientConfig()
	if err != nil {
		return nil, explain(err)
	}
	if config.BearerTokenFile == "" {
		return config, nil
	}
	token, err := os.ReadFile(config.BearerTokenFile)
	if err == nil && bytes.ContainsFunc(bytes.TrimSpace(token), func(r rune) bool { return r <= ' ' || r > '~' }) {
		return nil, fmt.Errorf("tokenFile %s holds more than a token; save the token alone, as UTF-8 without a byte order mark or comments", config.BearerTokenFile)
	}
	return config, nil
}

// explain rewords those of client-go's errors that quote the file or hide the cause.
func explain(err error) error {
	if err == nil {
		return nil
	}
	if clientcmd.IsEmptyConfig(err) {
		return ErrNoServer
	}
	missing, _ := errors.AsType[*fs.PathError](err)
	if missing != nil && errors.Is(missing, fs.ErrNotExist) && len(filepath.SplitList(missing.Path)) > 1 {
		return fmt.Errorf("kubeconfig %s is a list of files; name one of them", missing.Path)
	}
	if found := regexp.MustCompile(`(?s)error loading config file "(.*?)": (.*)`).FindStringSubmatch(err.Error()); found != nil {
		path, cause := found[1], found[2]
		if !strings.HasPrefix(cause, "open "+path+": ") && !strings.HasPrefix(cause, "read "+path+": ") {
			cause = describeLoadError(errors.New(cause))
		}
		return fmt.Errorf("kubeconfig %s: %s", path, cause)
	}
	if text := redact.Text(err.Error()); text != err.Error() {
		return errors.New(text)
	}
	return err
}
