#!/usr/bin/env bash
# Builds tests and examples for a GPU machine that has no Go toolchain, and packs
# them into one archive for scripts/run-gpu-tests.sh.
set -euo pipefail

usage() {
  cat >&2 <<'TEXT'
usage: scripts/build-gpu-tests.sh [-b BUILDS] [-o ARCHIVE] [PACKAGE...]
  -b BUILDS   any of default, cu and race, with commas (default: default,cu)
  -o ARCHIVE  (default: build/gpu-tests.tar.xz)
  PACKAGE     a folder: its tests, and its program if it is one
              (default: all that use a GPU)
TEXT
  exit 2
}

root=$(cd "$(dirname "$0")/.." && pwd)
builds=default,cu
archive=$root/build/gpu-tests.tar.xz
while getopts hb:o: option; do
  case $option in
    b) builds=$OPTARG ;;
    o) archive=$(realpath -m "$OPTARG") ;;
    *) usage ;;
  esac
done
shift $((OPTIND - 1))
(($#)) || set -- cuda tests model examples/{embed,minilm,quantize,gpt,gpt/internal/trainer,gpt/internal/profile}

cd "$root"
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT

# The archive holds BUILD/PACKAGE.test and BUILD/bin/PROGRAM, such as cu/bin/gpt.
for build in ${builds//,/ }; do
  (
    flags=(-trimpath '-ldflags=-s -w')
    case $build in
      default) export CGO_ENABLED=0 ;;
      cu)
        variables=$(scripts/cu-env.sh)
        eval "$variables"
        flags+=(-tags cu)
        ;;
      race) flags+=(-race) ;;
      *) usage ;;
    esac
    for package in "$@"; do
      package=$(realpath -m --relative-to=. "$package")
      echo "building $build/$package" >&2
      name=$(go list -f '{{.Name}}' "./$package")
      if [[ $name == main ]]; then
        go build "${flags[@]}" -o "$stage/$build/bin/${package##*/}" "./$package"
      fi
      go test -c -vet=off "${flags[@]}" -o "$stage/$build/$package.test" "./$package" >/dev/null
    done
  )
done

# The binaries are much alike, so a long window packs them into little more than one.
mkdir -p "$(dirname "$archive")"
tar -C "$stage" --sort=name -c . | xz -T1 --x86 --lzma2=preset=1,dict=128MiB >"$archive"
du -h "$archive"
