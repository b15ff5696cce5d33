#!/usr/bin/env bash
# Rewrites the zz_generated files. Run it after changing a type under api/.
set -euo pipefail
cd "$(dirname "$0")/.."

apis=(./api/cluster/v1alpha1 ./api/search/v1alpha1)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

go tool deepcopy-gen --output-file zz_generated.deepcopy.go "${apis[@]}"

# Only the model names are kept from this run; hack/openapigen writes the definitions.
go tool openapi-gen --output-model-name-file zz_generated.model_name.go \
  --output-dir "$scratch" --output-pkg unused --report-filename /dev/null "${apis[@]}"
go run ./hack/openapigen
