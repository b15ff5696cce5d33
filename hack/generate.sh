#!/usr/bin/env bash
# Rewrites the zz_generated files and docs/reference/commands.md. Run it after changing a type under api/ or compatkinds.
# After changing only a command or a flag, "hack/generate.sh commands" is enough.
set -euo pipefail
cd "$(dirname "$0")/.."

commands() {
  FLEETGATE_GENERATE=1 go test -vet=off -count=1 -run '^TestCommandReference$' ./internal/cli
}

case "${1-}" in
  "") ;;
  commands) commands; exit ;;
  *) echo "usage: hack/generate.sh [commands]" >&2; exit 2 ;;
esac

apis=(./api/cluster/v1alpha1 ./api/fleet/v1 ./api/search/v1alpha1 ./internal/registry/compatkinds)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

go tool deepcopy-gen --output-file zz_generated.deepcopy.go "${apis[@]}"

# Only the model names are kept from this run; hack/openapigen writes the definitions.
go tool openapi-gen --output-model-name-file zz_generated.model_name.go \
  --output-dir "$scratch" --output-pkg unused --report-filename /dev/null "${apis[@]}"
go run ./hack/openapigen "${apis[@]}"

commands
