package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

func TestHelm(t *testing.T) {
	t.Parallel()
	program, err := fleettest.FindProgram(t.Context(), "helm", "kubernetes-helm=4.2")
	noError(t, err)
	w, home := newTwins(t), t.TempDir()
	helm := func(contextName string) fleettest.Command {
		return fleettest.Command{
			Program: program,
			Args:    []string{"--kubeconfig", gateway.Kubeconfig(), "--kube-context", contextName, "-n", w.ns},
			Env:     []string{"HELM_CACHE_HOME=" + home, "HELM_CONFIG_HOME=" + home, "HELM_DATA_HOME=" + home, "KUBECACHEDIR=" + home},
		}
	}
	chart := filepath.Dir(tempFile(t, "Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}"))
	noError(t, os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	noError(t, os.WriteFile(filepath.Join(chart, "templates", "flags.yaml"),
		[]byte("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: flags}\ndata:\n  color: {{ .Values.color }}\n"), 0o600))

	helm("east").Run(t, "install", "shop", chart, "--set=color=red")
	changed := w.changed(t, func() {
		helm("west").Run(t, "install", "shop", chart, "--set=color=green")
		helm("west").Run(t, "upgrade", "shop", chart, "--set=color=blue", "--wait")
	})
	noError(t, sameNames(slices.Collect(maps.Keys(changed)),
		"west/configmaps/flags", "west/secrets/sh.helm.release.v1.shop.v1", "west/secrets/sh.helm.release.v1.shop.v2"))
	noError(t, mentions(changed["west/configmaps/flags"], `"color":"blue"`))
	noError(t, mentions(helm("west").Run(t, "list", "-o", "json"), `"revision":"2"`))

	noError(t, mentions(w.refuses(t, helm(fleet.ReadContext), "list"), "Helm", "context"))
	noError(t, mentions(w.refuses(t, helm(fleet.WriteContext), "uninstall", "shop"), "Helm", "context"))
}
