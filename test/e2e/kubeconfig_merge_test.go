package e2e

import (
	"errors"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// atHome returns fleetgate and kubectl for a person with a home folder of their own, and a value of KUBECONFIG.
func atHome(t *testing.T, files ...string) (cli, kubectl fleettest.Command, home string) {
	cli, kubectl, home = lab.Fleetgate(t), lab.Kubectl(t, east.Config(fleettest.Admin)), t.TempDir()
	env := []string{"HOME=" + home, "XDG_DATA_HOME=" + home, "KUBECONFIG=" + strings.Join(files, string(filepath.ListSeparator))}
	cli.Env, kubectl.Env = env, append(kubectl.Env, env...)
	return cli, kubectl, home
}

func fileText(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	noError(t, err)
	return string(text)
}

func TestIssuedContextsKeepTheirOwnServerAndUserInAList(t *testing.T) {
	t.Parallel()
	issue := lab.Fleetgate(t).With("kubeconfig", "--data-dir="+gateway.DataDir, "--user=ann")
	// The person's own file has a cluster "east" and a user "ann", which lead past the gateway as the administrator.
	own := strings.NewReplacer("cluster: own", "cluster: east", "user: own", "user: ann", "    server: https://"+east.Address+"\n  name: own", "    server: https://"+east.Address+"\n  name: east", "- name: own", "- name: ann").
		Replace(kubeconfigText(t, east.Context().Named("own")))
	_, kubectl, _ := atHome(t, tempFile(t, "own", own), tempFile(t, "prod", issue.Run(t, "--group=prod", "-l=env=prod")), tempFile(t, "all", issue.Run(t, "--group=all")))
	expectCaller(t, kubectl, fleettest.Admin, "system:masters")
	expectCaller(t, kubectl.With("--context=east"), "ann", "prod")
	if westIsOld() { // it has no "auth whoami"
		noError(t, mentions(kubectl.Fail(t, "--context=west", "get", "secrets"), `User "ann"`))
	} else {
		expectCaller(t, kubectl.With("--context=west"), "ann", "all")
	}
}

func TestKubeconfigMergeAddsAndOverwritesNothing(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "flags", "")
	addConfigMap(t, west, ns, "flags", "")
	before := "# my clusters\n" + kubeconfigText(t, east.Context())
	file, link := tempFile(t, "real", before), filepath.Join(t.TempDir(), "link")
	noError(t, errors.Join(os.Chmod(file, 0o640), os.Symlink(file, link)))
	cli, kubectl, _ := atHome(t, link+".gone", link, tempFile(t, "second", "contexts: [{name: taken-west, context: {cluster: x}}]"))
	merge := cli.With("kubeconfig", "--merge", "--data-dir="+gateway.DataDir)

	noError(t, mentions(merge.Fail(t), `["east"]`, "--prefix", "nothing was changed"))
	noError(t, mentions(merge.Fail(t, "--prefix=taken"), `["taken-west"]`))
	noError(t, mentions(merge.Fail(t, "--prefix=a b"), "letters"))
	if fileText(t, file) != before {
		t.Fatal("a refused merge has changed the file")
	}

	result := merge.Try(t.Context(), "--prefix=work")
	noError(t, errors.Join(result.Err, mentions(result.Stdout, link, "work-fleet-write", "work-west"), mentions(result.Stderr, "chmod")))
	merged := fileText(t, file)
	info, err := os.Stat(file)
	noError(t, errors.Join(err, mentions(merged, "# my clusters", "current-context: east\n", "work-gateway"), mentions(info.Mode().String(), "-rw-r-----")))
	noError(t, mentions(merge.Run(t, "--prefix=work-"), "Nothing to add"))
	if fileText(t, file) != merged {
		t.Error("a repeated merge has changed the file")
	}
	expectCaller(t, kubectl, fleettest.Admin, "system:masters")
	noError(t, mentions(kubectl.Run(t, "--context=work-fleet", "-n", ns, "get", "cm"), "flags@east", "flags@west"))

	noError(t, sameNames(strings.Fields(cli.Run(t, "search", "cm", "-n", ns, "--context=work-west", "-o=name")), "configmap/flags@west"))
	noError(t, mentions(cli.Try(t.Context(), "diff", "cm/flags", "-n", ns, "--context=work-fleet").Stdout, "home", "east", "west"))
	noError(t, mentions(cli.Run(t, "__complete", "search", "--context", ""), "work-fleet\n"))
	kubectl.Run(t, "config", "use-context", "work-gateway")
	noError(t, hasLine(cli.Run(t, "status"), "west", "Ready"))
	noError(t, hasLine(cli.Run(t, "cluster", "list"), "west"))
	noError(t, mentions(cli.Run(t, "__complete", "search", "-n", ns+"@"), ns+"@east"))
}

func TestKubeconfigMergeRenewsOnlyWhenTold(t *testing.T) {
	t.Parallel()
	cli, kubectl, home := atHome(t)
	merge := cli.With("kubeconfig", "--merge", "--data-dir="+gateway.DataDir, "--user=ann")
	noError(t, mentions(merge.Run(t, "--ttl=1s"), filepath.Join(home, ".kube", "config")))
	var advice []string
	fleettest.Eventually(t, func() error {
		stderr := merge.Try(t.Context()).Stderr
		advice = regexp.MustCompile(`config delete-user \S+`).FindStringSubmatch(stderr)
		return mentions(stderr, "expired")
	})
	kubectl.Run(t, strings.Fields(advice[0])...)
	merge.Run(t)
	expectCaller(t, kubectl.With("--context=east"), "ann")
	noError(t, mentions(merge.Run(t), "Nothing to add", "delete-user"))
	noError(t, mentions(merge.Fail(t, "--group=system:masters"), "another credential"))

	// Ann has no data folder. She reaches the gateway with the file that she was given, and names her own.
	given, own := filepath.Join(home, ".kube", "config"), filepath.Join(home, "new", "own")
	kubectl.Run(t, "config", "use-context", "fleet")
	cli, _, _ = atHome(t, given)
	cli.Run(t, "kubeconfig", "--merge", "--prefix=work", "--kubeconfig="+own)
	expectCaller(t, kubectl.With("--kubeconfig="+own, "--context=work-east"), "ann")
}

func TestEntriesAddedToTheAdminKubeconfigSurviveARestart(t *testing.T) {
	t.Parallel()
	g := ownGateway(t, []fleettest.Context{east.Context()})
	cli, kubectl, _ := atHome(t, g.Kubeconfig())
	cluster := kubectl.Run(t, "config", "view", "-o", `jsonpath={.contexts[?(@.name=="east")].context.cluster}`)
	kubectl.Run(t, "config", "set-credentials", "alice", "--token="+lab.Token(fleettest.Alice))
	kubectl.Run(t, "config", "set-context", "mine", "--cluster="+cluster, "--user=alice")
	cli.Run(t, "kubeconfig", "--merge", "--prefix=ann", "--user=ann")
	kubectl.Run(t, "config", "use-context", "mine")
	noError(t, errors.Join(g.Stop(), g.Start(t.Context())))
	fleettest.Eventually(t, func() error { return kubectl.Try(t.Context(), "auth", "whoami").Err })
	expectCaller(t, kubectl, fleettest.Alice, "dev")
	expectCaller(t, kubectl.With("--context=ann-gateway"), "ann")
}

func TestKubeconfigMergeAfterARevocationAndARotation(t *testing.T) {
	t.Parallel()
	g := ownGateway(t, nil)
	cli, kubectl, _ := atHome(t, tempFile(t, "own", ""))
	merge := cli.With("kubeconfig", "--merge", "--data-dir="+g.DataDir, "--user=ann")
	replace := func(words string, args ...string) {
		t.Helper()
		said := merge.Fail(t, args...)
		noError(t, mentions(said, words, "delete-user"))
		kubectl.Run(t, "config", "delete-user", strings.Trim(said[strings.LastIndex(said, " "):], " '\n"))
		merge.Run(t, args...)
		kubectl.Run(t, "--context=gateway", "get", "clusters")
	}
	merge.Run(t)
	adminCLI(t, g).Run(t, "credentials", "revoke", credentialsOf(t, g, "ann")[0].ID)
	replace("revoked")
	merge.Run(t)
	if listed := adminCLI(t, g).Run(t, "credentials", "list", "ann", "--active"); strings.Count(listed, "Active") != 1 {
		t.Errorf("certificates that no merge has used are active:\n%s", listed)
	}
	replace("another credential", "--read-only")
	adminCLI(t, g).Run(t, "ca", "rotate")
	replace("another credential")
	adminCLI(t, g).Run(t, "ca", "rotate", "--finish")
	awaitCode(t, copyOfAdmin(t, g), clustersAPI, http.StatusOK)
	kubectl.Run(t, "--context=gateway", "get", "clusters")
}
