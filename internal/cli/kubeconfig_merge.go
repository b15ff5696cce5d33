package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/fleetgate/fleetgate/internal/kubeconfig"
	"github.com/fleetgate/fleetgate/internal/server/clientconfig"
)

// mergeTarget is the kubeconfig that --merge or a login adds to.
type mergeTarget struct {
	// files are all that kubectl would read, and path is the one to which it would add an entry.
	files []string
	path  string
	// kubectl starts a command line that works on those files.
	kubectl string
}

// takeMergeTarget returns the target. The gateway is looked for in a file that --kubeconfig names only if
// that leads to one, and nothing else names it.
func (c *connection) takeMergeTarget() (mergeTarget, error) {
	path := c.kubeconfig
	if path != "" {
		_, err := os.Stat(path)
		if err != nil || c.dataDir != "" || c.overrides.ClusterInfo.Server == "" && !c.meansGateway(&clientcmd.ClientConfigLoadingRules{ExplicitPath: path}) {
			c.kubeconfig = ""
		}
	}
	return newMergeTarget(path)
}

// newMergeTarget returns the file at path, or kubectl's own kubeconfig if that is empty.
func newMergeTarget(path string) (mergeTarget, error) {
	if path != "" {
		return mergeTarget{files: []string{path}, path: path, kubectl: "kubectl --kubeconfig " + shellWord(path)}, nil
	}
	files := slices.DeleteFunc(clientcmd.NewDefaultPathOptions().GetLoadingPrecedence(), func(path string) bool { return path == "" })
	if len(files) == 0 || os.Getenv(clientcmd.RecommendedConfigPathEnvVar)+os.Getenv("HOME") == "" {
		return mergeTarget{}, errors.New("neither $KUBECONFIG nor $HOME says where your kubeconfig is; name it with --kubeconfig")
	}
	first := slices.IndexFunc(files, func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	})
	if first < 0 {
		first = len(files) - 1
	}
	return mergeTarget{files: files, path: files[first], kubectl: "kubectl"}, nil
}

// load returns the entries of all the files. A name in any of them is taken: one of two entries would hide the other.
func (t mergeTarget) load() (*clientcmdapi.Config, error) {
	return kubeconfig.Load(&clientcmd.ClientConfigLoadingRules{Precedence: t.files})
}

func (t mergeTarget) missing(contents clientconfig.Contents) (clientconfig.Addition, error) {
	all, err := t.load()
	if err != nil {
		return clientconfig.Addition{}, err
	}
	return contents.Missing(all, time.Now())
}

// check returns the error that merge would, as far as that is known without writing.
func (t mergeTarget) check(contents clientconfig.Contents) error {
	_, err := t.missing(contents)
	return t.explain(err)
}

// merge adds what the target lacks of contents, in one write, and says what it has done. It also
// renews the entries of an earlier login or authority, in whichever of the files they are.
func (t mergeTarget) merge(ctx context.Context, contents clientconfig.Contents, out, warnings io.Writer) error {
	var add clientconfig.Addition
	err := kubeconfig.Update(ctx, t.path, func(file *clientcmdapi.Config) (err error) {
		if add, err = t.missing(contents); err != nil {
			return err
		}
		contents.Renew(file)
		maps.Copy(file.Clusters, add.Entries.Clusters)
		maps.Copy(file.AuthInfos, add.Entries.AuthInfos)
		maps.Copy(file.Contexts, add.Entries.Contexts)
		file.CurrentContext = cmp.Or(file.CurrentContext, add.Entries.CurrentContext)
		return nil
	})
	if err != nil {
		return t.explain(err)
	}
	for _, path := range t.files {
		if file, err := clientcmd.LoadFromFile(path); err != nil || path == t.path || !contents.Renew(file) {
			continue // all that exist have just been read
		}
		if err := kubeconfig.Update(ctx, path, func(file *clientcmdapi.Config) error { contents.Renew(file); return nil }); err != nil {
			return fmt.Errorf("update the earlier entries in %s: %w", path, err)
		}
	}

	newSecret := len(add.Entries.AuthInfos) > 0 && !contents.IsLogin()
	if info, err := os.Stat(t.path); newSecret && err == nil && info.Mode()&0o044 != 0 {
		_, _ = fmt.Fprintf(warnings, "Warning: other users can read the credential in %s; run: chmod go-r %s\n", t.path, shellWord(t.path))
	}
	_, err = io.WriteString(out, t.describe(contents, add))
	return err
}

// explain adds the way out to the error of a merge, which may be nil.
func (t mergeTarget) explain(err error) error {
	if clash, ok := errors.AsType[*clientconfig.ClashError](err); ok && len(clash.Contexts) > 0 {
		return fmt.Errorf("nothing was changed: %w; choose other names with --prefix, or remove each with: %s config delete-context NAME", err, t.kubectl)
	} else if ok && clash.Expired.IsZero() {
		return fmt.Errorf("nothing was changed: %w; to keep both, choose other names with --prefix; to replace it, %s", err, t.renewal(clash.User))
	} else if ok {
		return fmt.Errorf("nothing was changed: %w; to renew it, %s", err, t.renewal(clash.User))
	} else if err != nil {
		return fmt.Errorf("nothing was added to %s: %w", t.path, err)
	}
	return nil
}

func (t mergeTarget) renewal(user string) string {
	return fmt.Sprintf("repeat this command after: %s config delete-user %s", t.kubectl, shellWord(user))
}

func (t mergeTarget) describe(contents clientconfig.Contents, add clientconfig.Addition) string {
	var text strings.Builder
	contexts, newUser := slices.Sorted(maps.Keys(add.Entries.Contexts)), len(add.Entries.AuthInfos) > 0
	switch {
	case len(contexts) > 0:
		fmt.Fprintf(&text, "Added these contexts for %s to %s: %s\n", contents.Endpoint.URL, t.path, strings.Join(contexts, ", "))
	case newUser:
		fmt.Fprintf(&text, "Added the user %q to %s. Its contexts were there.\n", add.User, t.path)
	default:
		fmt.Fprintf(&text, "Nothing to add: the contexts for %s are in %s.\n", contents.Endpoint.URL, strings.Join(t.files, " or "))
	}
	if add.Retrusted {
		text.WriteString("The contexts from before now trust the gateway's present authority.\n")
	}
	if end := add.Expires.Format(time.RFC3339); !add.Expires.IsZero() && newUser {
		fmt.Fprintf(&text, "The certificate lasts until %s.\n", end)
	} else if !add.Expires.IsZero() {
		fmt.Fprintf(&text, "They use the certificate that you had, which lasts until %s. To renew it, %s\n", end, t.renewal(add.User))
	}
	if len(contexts) > 0 {
		fmt.Fprintf(&text, "Try:\n\n  %s --context %s get pods -A\n", t.kubectl, shellWord(contents.ReadContext()))
	}
	return text.String()
}
