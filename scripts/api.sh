#!/usr/bin/env bash
# Compares the public packages with the record in api/, by golang.org/x/exp/cmd/apidiff.
#   scripts/api.sh check    fails on any difference, so that the record stays whole
#   scripts/api.sh record   takes in additions, and refuses a change that would break a program
# With GOFLAGS=-tags=cu, it does the same for what that build adds to package cuda.
set -euo pipefail
cd "$(dirname "$0")/.."

mode=${1:-}
if [[ $mode != check && $mode != record ]]; then
  echo "usage: scripts/api.sh check|record" >&2
  exit 2
fi

apidiff() { go run golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f "$@"; }

if [[ ${GOFLAGS:-} == *-tags=cu* ]]; then
  names=(cuda-cu)
else
  # Both lists, so that a package that is new, or gone, shows too.
  mapfile -t names < <({
    go list -f '{{if ne .Name "main"}}{{if .GoFiles}}{{.ImportPath}}{{end}}{{end}}' ./... | grep -v /internal/ | cut -d/ -f4-
    basename -s .api api/*.api | grep -vx -e cuda-cu -e '\*'
  } | sort -u)
fi

status=0
for name in "${names[@]}"; do
  record=api/$name.api package=./${name%-cu} changes="a new package"
  [[ ! -f $record ]] || changes=$(apidiff "$record" "$package")
  [[ -n $changes ]] || continue
  printf '%s:\n%s\n' "$name" "$changes"
  if [[ $changes == *"Incompatible changes"* ]]; then
    echo "that would break programs: keep the old form beside the new" >&2
    status=1
  elif [[ $mode == record ]]; then
    # The record names source files, and must not name this checkout.
    GOFLAGS="${GOFLAGS:-} -trimpath" apidiff -w "$record" "$package"
  else
    echo "if that is meant to last, run scripts/api.sh record, and commit api/" >&2
    status=1
  fi
done
exit $status
