#!/usr/bin/env bash
# Runs the pinned golangci-lint, which it installs in the user's cache folder on first use.
set -euo pipefail

version=2.12.2
prefix=${XDG_CACHE_HOME:-$HOME/.cache}/fleetgate/golangci-lint-$version

from_conda() {
  command -v micromamba >/dev/null &&
    micromamba create --yes --quiet --prefix "$prefix" --channel conda-forge "golangci-lint=$version"
}

if [[ ! -f $prefix/.complete ]]; then
  rm -rf "$prefix"
  from_conda >&2 || GOBIN=$prefix/bin go install "github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v$version"
  touch "$prefix/.complete"
fi
exec "$prefix/bin/golangci-lint" "$@"
