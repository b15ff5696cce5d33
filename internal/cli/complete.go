package cli

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/server/clientconfig"
)

// completionTimeout bounds how long a shell hangs on a gateway that does not answer.
const completionTimeout = 5 * time.Second

func completeFlag(cmd *cobra.Command, name string, complete cobra.CompletionFunc) {
	_ = cmd.RegisterFlagCompletionFunc(name, complete) // fails only for a flag that does not exist
}

func oneOf(words ...string) cobra.CompletionFunc {
	return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
}

// lookup finds candidates in a view. Completion cannot show an error, so it finds none after one.
type lookup func(ctx context.Context, client *viewclient.Client, namespace string) []string

// complete offers the candidates that, put after head, continue what was typed.
func (c *connection) complete(cmd *cobra.Command, head, typed string, find lookup) ([]string, cobra.ShellCompDirective) {
	client, namespace, err := c.viewClient(viewTimeout)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
	defer cancel()
	var words []string
	for _, word := range find(ctx, client, namespace) {
		word = head + safetext.Line(word)
		if strings.HasPrefix(word, typed) {
			words = append(words, word)
		}
	}
	slices.Sort(words)
	return slices.Compact(words), cobra.ShellCompDirectiveNoFileComp
}

// finished returns the elements of a comma-separated list that precede the one being typed.
func finished(typed string) string { return typed[:strings.LastIndex(typed, ",")+1] }

func (c *connection) completeTypes(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return c.complete(cmd, finished(typed), typed, func(ctx context.Context, client *viewclient.Client, _ string) (words []string) {
		types, _ := client.Types(ctx)
		for _, t := range types {
			if slices.Contains(t.Verbs, "list") {
				words = append(append(words, t.String()), t.Categories...)
			}
		}
		return words
	})
}

func (c *connection) completeObject(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	if word, _, ok := strings.Cut(typed, "/"); ok {
		return c.complete(cmd, word+"/", typed, namesOf(word))
	}
	words, directive := c.complete(cmd, "", typed, func(ctx context.Context, client *viewclient.Client, _ string) (words []string) {
		types, _ := client.Types(ctx)
		for _, t := range types {
			if slices.Contains(t.Verbs, "get") && !t.Own() {
				words = append(words, t.String()+"/")
			}
		}
		return words
	})
	return words, directive | cobra.ShellCompDirectiveNoSpace
}

// namesOf finds the own names of a type's objects.
func namesOf(word string) lookup {
	return func(ctx context.Context, client *viewclient.Client, namespace string) (names []string) {
		types, _ := client.Types(ctx)
		t, err := types.Find(word)
		if err != nil {
			return nil
		}
		var list metav1.PartialObjectMetadataList
		_, _ = client.Get(ctx, viewclient.Request{Path: t.Path(namespace), Accept: viewclient.Metadata}, &list)
		for _, item := range list.Items {
			names = append(names, strings.TrimSuffix(item.Name, fleet.Separator+item.Labels[fleet.ClusterLabel]))
		}
		return names
	}
}

func clusterNames(ctx context.Context, client *viewclient.Client, _ string) []string {
	names, _ := client.Clusters(ctx)
	return names
}

func (c *connection) completeNamespaces(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	if name, _, ok := strings.Cut(typed, fleet.Separator); ok {
		return c.complete(cmd, name+fleet.Separator, typed, clusterNames)
	}
	return c.complete(cmd, "", typed, namesOf("namespaces"))
}

func (c *connection) completeClusters(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return c.complete(cmd, finished(typed), typed, clusterNames)
}

func (c *connection) completeSelector(cmd *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	return c.complete(cmd, finished(typed)+fleet.ClusterLabel+"=", typed, clusterNames)
}

func (c *connection) completeContexts(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	var names []string
	if rules, err := c.loadingRules(); err == nil {
		if config, err := rules.Load(); err == nil {
			names = slices.Collect(maps.Keys(config.Contexts))
		}
	}
	// --context also finds those that were merged into kubectl's own kubeconfig.
	ambient := clientcmd.ClientConfigLoadingRules{Precedence: clientcmd.NewDefaultPathOptions().GetLoadingPrecedence()}
	if own, err := ambient.Load(); err == nil && c.kubeconfig+c.dataDir == "" {
		for name, context := range own.Contexts {
			if clientconfig.IsIssued(context) {
				names = append(names, name)
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}
