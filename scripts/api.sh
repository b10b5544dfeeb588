#!/usr/bin/env bash
# Compares the public packages with their record, the text files in api/.
#   scripts/api.sh check    fails on any difference, so that the record stays whole
#   scripts/api.sh record   takes in additions, and refuses a change that would break a program
# With GOFLAGS=-tags=cu, it does the same for what that build adds.
set -euo pipefail
cd "$(dirname "$0")/.."

flags=(-root "$PWD")
case ${1:-} in
  check) ;;
  record) flags+=(-record) ;;
  *)
    echo "usage: scripts/api.sh check|record" >&2
    exit 2
    ;;
esac
[[ ${GOFLAGS:-} != *-tags=cu* ]] || flags+=(-cu)
exec go run -C internal/apirecord . "${flags[@]}"
