package e2e

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"io/fs"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/backup"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// eachFile calls visit with the content of every regular file under root.
func eachFile(t *testing.T, root string, visit func(path string, content []byte)) {
	t.Helper()
	noError(t, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		content, err := os.ReadFile(path)
		visit(path, content)
		return err
	}))
}

func checksums(t *testing.T, root string) map[string][sha256.Size]byte {
	t.Helper()
	sums := map[string][sha256.Size]byte{}
	eachFile(t, root, func(path string, content []byte) { sums[path] = sha256.Sum256(content) })
	return sums
}

// refusedInOneLine runs a command that must fail with one line that has the words, and returns that.
// storedValues returns what a backup holds.
func storedValues(t *testing.T, text string) (values []string) {
	t.Helper()
	b, err := backup.Decode(strings.NewReader(text), "the backup")
	noError(t, err)
	for _, value := range b.Values {
		values = append(values, string(value))
	}
	return values
}

func refusedInOneLine(t *testing.T, cmd fleettest.Command, words ...string) string {
	t.Helper()
	said := strings.TrimSpace(cmd.Fail(t))
	if err := mentions(said, words...); err != nil || strings.Contains(said, "\n") {
		t.Errorf("%s: want one line with %q, got:\n%s", cmd, words, said)
	}
	return said
}

func TestBackupOfARunningGatewayServesItsClientsFromANewFolder(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	addConfigMap(t, east, ns, "flags", "")
	g := lab.NewGateway(t, fleettest.GatewayOptions{Tunnelled: []fleettest.Context{east.Context()}})
	noError(t, g.AwaitClusters(t.Context(), "east"))
	issued, err := g.IssuedConfig(fleet.GatewayContext)
	noError(t, err)
	kubectl := lab.Kubectl(t, issued)
	kubectl.Input(registryOf("kept", "{}", "{apiVersion: v1, kind: LimitRange}")).Run(t, "create", "-f", "-")
	kubectl.Run(t, "-n", "team", "create", "secret", "generic", "kept", "--from-literal=token=abc")

	file, cli := filepath.Join(t.TempDir(), "fleet.backup"), lab.Fleetgate(t)
	noError(t, mentions(cli.Run(t, "backup", file, "--data-dir="+g.DataDir), "1 Cluster,", "1 ResourceRegistry", "1 Secret", "not encrypted"))
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the backup is not private: %v, %v", info, err)
	}
	restore := cli.With("restore", file, "--data-dir="+g.DataDir)
	refusedInOneLine(t, restore.With("--force"), "is running", "stop it")

	// The versions of a later run are those that a restore could issue again.
	g.Kill()
	noError(t, g.Start(t.Context()))
	kubectl.Input(pullCluster("later")).Run(t, "create", "-f", "-")
	fleetVersion := listOf(t, awaitList(t, fleetView(g), configMapsPath(ns), "flags@east")).ResourceVersion
	ownVersion := listOf(t, httpGet(t, issued, clustersAPI)).ResourceVersion
	g.Kill()
	refusedInOneLine(t, restore, "already holds", "--force")

	noError(t, os.RemoveAll(g.DataDir))
	restore.Run(t)
	noError(t, g.Start(t.Context()))
	noError(t, httpGet(t, issued, clustersAPI).lists("east"))
	noError(t, httpGet(t, issued, registriesAPI).lists("kept"))
	noError(t, httpGet(t, issued, "/api/v1/secrets").lists("kept"))
	awaitList(t, fleetView(g), configMapsPath(ns), "flags@east")
	for _, path := range []string{"/fleet" + configMapsPath(ns) + "?resourceVersion=" + fleetVersion, clustersAPI + "?resourceVersion=" + ownVersion} {
		if r := httpGet(t, issued, path+"&watch=1&timeoutSeconds=30"); r.code != http.StatusGone && !bytes.Contains(r.body, []byte(`"code":410`)) {
			t.Errorf("%s: want 410, got %d %s", r.request, r.code, r.body)
		}
	}
}

func TestBackupMovesAGatewayToAnOutsideEtcdAndBack(t *testing.T) {
	t.Parallel()
	g, cli := ownGateway(t, nil), lab.Fleetgate(t)
	issued, err := g.IssuedConfig(fleet.GatewayContext)
	noError(t, err)
	kubectl := lab.Kubectl(t, issued)
	kubectl.Input(pullCluster("first")).Run(t, "create", "-f", "-")
	g.Kill()
	first := cli.Run(t, "backup", "-", "--data-dir="+g.DataDir)

	embedded, outside := g.Args, []string{"--etcd-servers=" + lab.EtcdURL, "--etcd-prefix=/" + uniqueName("moved")}
	refusedInOneLine(t, cli.With("backup", "-").With(outside...), "no gateway's state", "--etcd-prefix")
	restore := cli.Input(first).With("restore", "-").With(outside...)
	restore.Run(t)
	refusedInOneLine(t, restore, "already holds", "--force")
	g.Args = slices.Concat(embedded, outside)
	noError(t, g.Start(t.Context()))
	kubectl.Input(pullCluster("second")).Run(t, "create", "-f", "-")
	fleettest.Eventually(t, func() error { return mentions(restore.Fail(t), "is running", "stop every replica") })
	second := cli.With("backup", "-").Run(t, outside...)
	g.Kill()

	// What a forced restore replaces may be beyond reading.
	noError(t, os.WriteFile(filepath.Join(g.DataDir, "etcd/member/snap/db"), []byte("damaged"), 0o600))
	noError(t, mentions(cli.Input(second).Run(t, "restore", "-", "--force", "--data-dir="+g.DataDir), "admitted: first, second.", "could not be read"))
	g.Args = embedded
	noError(t, g.Start(t.Context()))
	noError(t, httpGet(t, issued, clustersAPI).lists("first", "second"))
}

func TestRestoreKeepsARemovedAgentOut(t *testing.T) {
	t.Parallel()
	for name, storage := range map[string][]string{"embedded": nil, "outside": {"--etcd-servers=" + lab.EtcdURL, "--etcd-prefix=/" + uniqueName("removed")}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := ownGateway(t, nil, storage...)
			cli := lab.Fleetgate(t)
			backup := func() fleettest.Command {
				place := append([]string{"-", "--data-dir=" + g.DataDir}, storage...)
				return cli.Input(cli.With("backup").Run(t, place...)).With("restore", "--force").With(place...)
			}
			invite := func(name string) {
				_, err := g.Invite(t.Context(), name)
				noError(t, err)
			}
			empty := backup()
			invite("kept")
			agent := g.NewAgent(t, fleettest.AgentOptions{Member: east.Context()})
			noError(t, g.AwaitClusters(t.Context(), "east"))
			agent.Kill()
			full := backup()
			cli.Run(t, "cluster", "remove", "east", "--data-dir="+g.DataDir)
			invite("east")
			noError(t, g.Stop())

			// The older backup knows neither cluster, and still hands the removal on.
			noError(t, mentions(empty.Run(t), "No agent is admitted"))
			for range 2 {
				noError(t, mentions(full.Run(t), "Restored 1 Cluster,", "removed after the backup: east.", "admitted: kept."))
			}
			noError(t, g.Start(t.Context()))
			noError(t, httpGet(t, g.Config("", fleettest.Admin), clustersAPI).lists("kept"))
			noError(t, agent.Start())
			fleettest.Eventually(t, func() error { return mentions(agent.LogTail(), "was removed from the gateway") })
		})
	}
}

// Each folder testdata/formatN holds a backup, and a data folder if that has the format too, as its release wrote them.
// They are never written again. The authority and the certificates in them last until 2045.
func TestStoredFormatsStillOpen(t *testing.T) {
	t.Parallel()
	const sample = "testdata/format1/"
	g, cli := ownGateway(t, nil, "--cluster-status=false", "--encryption-provider-config="+sample+"encryption.yaml"), lab.Fleetgate(t)
	g.Kill()
	for source, fill := range map[string]fleettest.Command{
		"data folder": {Program: "tar", Args: []string{"--no-same-owner", "-xzf", sample + "data.tar.gz", "-C", g.DataDir}},
		"backup":      cli.With("restore", sample+"fleet.backup", "--data-dir="+g.DataDir),
	} {
		noError(t, os.RemoveAll(g.DataDir))
		noError(t, os.Mkdir(g.DataDir, 0o700))
		fill.Run(t)
		noError(t, g.Start(t.Context()))
		t.Run(source, func(t *testing.T) {
			expectSample(t, g, sample)
			expectOldCertificatesToBeRevocable(t, g, sample)
		})
		g.Kill()
	}

	t.Run("backup of format 2", func(t *testing.T) {
		cli.Run(t, "restore", "testdata/format2/fleet.backup", "--force", "--data-dir="+g.DataDir)
		noError(t, g.Start(t.Context()))
		defer g.Kill()
		awaitFleet(t, g, "absent east env=prod")
	})

	t.Run("backup of format 3", func(t *testing.T) {
		const sample = "testdata/format3/"
		noError(t, os.RemoveAll(g.DataDir))
		cli.Run(t, "restore", sample+"fleet.backup", "--data-dir="+g.DataDir)
		noError(t, g.Start(t.Context()))
		defer g.Kill()
		token := func(name string) *rest.Config {
			cfg := rest.AnonymousClientConfig(g.Config("", fleettest.Admin))
			cfg.CAData, cfg.CAFile, cfg.BearerTokenFile = nil, sample+"ca.crt", sample+name+".token"
			return cfg
		}
		noError(t, httpGet(t, token("reader"), "/metrics").expect(http.StatusOK))
		httpGet(t, token("reader"), "/api/v1/secrets").status(t, http.StatusForbidden, "read-only")
		httpGet(t, token("leaver"), clustersAPI).status(t, http.StatusUnauthorized, "revoked")
		noError(t, hasLine(adminCLI(t, g).Run(t, "cluster", "list"), "edge", "protected", "fleetgate-admin"))
	})

	t.Run("a newer format is refused untouched", func(t *testing.T) {
		stored, err := os.ReadFile(sample + "fleet.backup")
		noError(t, err)
		newer := tempFile(t, "newer.backup", strings.Replace(string(stored), "fleetgate-backup 1 ", "fleetgate-backup 4 ", 1))
		noError(t, os.WriteFile(filepath.Join(g.DataDir, "format"), []byte("3\n"), 0o600))
		before, folder := checksums(t, g.DataDir), "--data-dir="+g.DataDir
		for _, args := range [][]string{g.Args, {"backup", "-", folder}, {"restore", sample + "fleet.backup", "--force", folder}} {
			refusedInOneLine(t, cli.With(args...), g.DataDir, "format 3", "upgrade")
		}
		refusedInOneLine(t, cli.With("restore", newer, "--force", folder), newer, "format 4", "newer fleetgate")
		if !maps.Equal(before, checksums(t, g.DataDir)) {
			t.Error("the data folder has changed")
		}
	})
}

// expectOldCertificatesToBeRevocable uses two certificates from the release of a sample, which kept no record of them.
func expectOldCertificatesToBeRevocable(t *testing.T, g *fleettest.Gateway, sample string) {
	if format, err := os.ReadFile(filepath.Join(g.DataDir, "format")); string(format) != "2\n" {
		t.Errorf("the folder has the format %q (%v), so the old release would open it and ignore its revocations", format, err)
	}
	issued := map[string]*rest.Config{}
	for _, name := range []string{"used", "unused"} {
		issued[name] = rest.AnonymousClientConfig(g.Config("", fleettest.Admin))
		issued[name].CertFile, issued[name].KeyFile = sample+name+".pem", sample+name+".pem"
	}
	cli := adminCLI(t, g)
	noError(t, httpGet(t, issued["used"], clustersAPI).expect(http.StatusOK))
	cli.Run(t, "credentials", "revoke", credentialsOf(t, g, "used")[0].ID)
	refusedInOneLine(t, cli.With("user", "revoke", "unused"), "--force")
	cli.Run(t, "user", "revoke", "unused", "--force")
	for _, cfg := range issued {
		httpGet(t, cfg, clustersAPI).status(t, http.StatusUnauthorized, "revoked")
	}
}

func expectSample(t *testing.T, g *fleettest.Gateway, sample string) {
	admin := g.Config("", fleettest.Admin)
	ca, err := os.ReadFile(sample + "ca.crt")
	noError(t, err)
	if !bytes.Equal(admin.CAData, ca) {
		t.Error("the gateway has another certificate authority")
	}
	text, err := os.ReadFile(sample + "objects.json")
	noError(t, err)
	var want map[string][]map[string]any
	noError(t, json.Unmarshal(text, &want))
	for _, path := range []string{clustersAPI, registriesAPI, "/api/v1/secrets"} {
		var got struct{ Items []map[string]any }
		noError(t, httpGet(t, admin, path).decode(&got))
		for _, item := range got.Items {
			unstructured.RemoveNestedField(item, "metadata", "managedFields")
			unstructured.RemoveNestedField(item, "metadata", "resourceVersion")
			if path == registriesAPI { // its status is about the current run
				delete(item, "status")
			}
		}
		if want := want[filepath.Base(path)]; !reflect.DeepEqual(got.Items, want) {
			t.Errorf("%s:\n got %v\nwant %v", path, got.Items, want)
		}
	}
}
