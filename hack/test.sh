#!/usr/bin/env bash
# Runs the tests of some packages, or of all, side by side. See "make test".
#
#   hack/test.sh [PACKAGE...] [-- TEST FLAG...]
#
# "go test" links every package's test program anew for each run, which takes longer than most of
# the tests do. This script keeps the programs in bin/test, where Go links only those that are out
# of date. It always runs them: no result is cached.
#
# With RACE=1, the race detector watches the unit tests of the packages whose goroutines share state.
# RACE=all also watches the gateway of the end-to-end tests, which doubles the time.
set -euo pipefail
cd "$(dirname "$0")/.."

packages=()
while [[ $# -gt 0 && $1 != -- ]]; do
  packages+=("$1")
  shift
done
shift || true

concurrent='^/internal/(access|budget|cache|cache/registries|cache/store|checkpoint|controller|history/recorder|inventory.*|logs|member|proxy|replicas|textfile|tunnel|view)$'

# Each line of the plan is a package's folder, the folder of its test program, and its build flag.
# Go names a program after the last part of its package, so packages of one name get different folders.
# The two longest runs come first.
plan=$(
  go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{slice .ImportPath (len .Module.Path)}}{{end}}' "${packages[@]:-./...}" |
    awk -F/ -v race="${RACE:-}" -v concurrent="$concurrent" '{
      raced = race != "" && $0 ~ concurrent
      print ($0 ~ "^/test/(e2e|faults)$" ? 1 : 2), "." $0, "bin/test/" (raced ? "race" : "plain") (++seen[raced, $NF]), "-race=" (raced ? "true" : "false")
    }' | sort | cut -d' ' -f2-
)

cut -d' ' -f2- <<<"$plan" | sort -u | while read -r folder flag; do
  awk -v folder="$folder" '$2 == folder { print $1 }' <<<"$plan" | xargs go test -c -vet=off -ldflags='-s -w' "$flag" -o "$folder/"
done

# The first race ends its program. By default each program would also sleep for a second as it exits.
export GORACE='halt_on_error=1 atexit_sleep_ms=0'
if [[ ${RACE:-} == all ]]; then
  export FLEETGATE_BINARY=$PWD/bin/test/fleetgate-race
  go build -race -ldflags='-s -w' -o "$FLEETGATE_BINARY" ./cmd/fleetgate
fi

# Dozens of servers wake each other all the time. Linux's batch policy lets each finish its turn
# first, which halves the context switches. Other systems run the tests without it.
chrt --batch --pid 0 $$ 2>/dev/null || true

# run PACKAGE FOLDER [TEST FLAG...] runs one test program, and shows its output if it fails.
run() {
  local package=$1 program=$PWD/$2/${1##*/}.test result=ok
  shift 2
  SECONDS=0
  # Tests often wait for servers, so more of them than there are cores run at a time.
  if ! (cd "$package" && "$program" -test.v -test.paniconexit0 -test.parallel=8 -test.timeout=20m "$@") >"$program.log" 2>&1; then
    result=FAIL
    grep -Ev '^ *(=== (RUN|PAUSE|CONT)|--- PASS)' "$program.log"
  fi
  printf '%-4s %4ds  %s\n' $result $SECONDS "$package"
  [[ $result == ok ]]
}
export -f run

cut -d' ' -f1,2 <<<"$plan" | xargs -P 3 -I{} bash -c 'run {} "$@"' run "$@" || {
  echo "FAIL: the whole output of each package is in bin/test/*/NAME.test.log" >&2
  exit 1
}
