#!/usr/bin/env bash
# Runs what scripts/build-gpu-tests.sh packed. It needs no Go toolchain, and a
# missing GPU is a failure.
set -euo pipefail

usage() {
  cat >&2 <<'TEXT'
usage: scripts/run-gpu-tests.sh [-a ARCHIVE] [-b BUILDS] [-p PACKAGES] [MODE [FLAG...]]
  -a ARCHIVE   (default: build/gpu-tests.tar.xz)
  -b BUILDS    only these builds, with commas, such as default
  -p PACKAGES  only these packages, with commas, such as cuda
  MODE         test (default), bench, memcheck, racecheck, or
               unpack, which prints the folder that holds the binaries
  FLAG         for the test binaries, such as -test.run=Kernels/MatMul
OCTOCORAL_SHARED names the folder of reference data (default: ../shared).
TEXT
  exit 2
}

root=$(cd "$(dirname "$0")/.." && pwd)
archive=$root/build/gpu-tests.tar.xz
builds='' packages=''
while getopts ha:b:p: option; do
  case $option in
    a) archive=$OPTARG ;;
    b) builds=$OPTARG ;;
    p) packages=$OPTARG ;;
    *) usage ;;
  esac
done
shift $((OPTIND - 1))
mode=${1:-test}
(($# == 0)) || shift

wrapper=() flags=()
case $mode in
  test | unpack) ;;
  bench) flags=('-test.run=^$' -test.bench=. -test.benchtime=100ms) ;;
  memcheck | racecheck)
    # Tests provoke some errors of the API on purpose, and check all the others.
    wrapper=(compute-sanitizer --tool "$mode" --error-exitcode 1 --report-api-errors no)
    flags=(-test.short)
    PATH+=:${CUDA_HOME:-/usr/local/cuda}/bin
    ;;
  *) usage ;;
esac

if [[ ! -f $archive ]]; then
  echo "there is no $archive; make it with scripts/build-gpu-tests.sh" >&2
  exit 1
fi
folder=$root/build/gpu-tests/$(sha256sum <"$archive" | cut -c1-16)
if [[ ! -d $folder ]]; then
  mkdir -p "$folder.partial"
  if command -v xz >/dev/null; then
    tar -C "$folder.partial" -xJf "$archive"
  else
    python3 -m tarfile -e "$archive" "$folder.partial"
  fi
  mv "$folder.partial" "$folder"
fi
if [[ $mode == unpack ]]; then
  echo "$folder"
  exit
fi

OCTOCORAL_SHARED=$(realpath -m "${OCTOCORAL_SHARED:-$root/../shared}")
export OCTOCORAL_SHARED OCTOCORAL_REQUIRE_GPU=1

# chosen LIST NAME succeeds if the list is empty or holds the name.
chosen() { [[ -z $1 || ,$1, == *,$2,* ]]; }

ran=0 failed=()
mapfile -t binaries < <(find "$folder" -name '*.test' -printf '%P\n' | sort)
for binary in "${binaries[@]}"; do
  build=${binary%%/*} package=${binary#*/}
  package=${package%.test}
  if chosen "$builds" "$build" && chosen "$packages" "$package"; then
    echo "=== $mode: $package, $build build"
    ran=$((ran + 1))
    # Like go test, run in the package's folder.
    (cd "$root/$package" && "${wrapper[@]}" "$folder/$binary" "${flags[@]}" "$@") || failed+=("$binary")
  fi
done
if ((ran == 0)); then
  echo "$archive holds no such tests" >&2
  exit 1
fi
if ((${#failed[@]})); then
  echo "FAILED: ${failed[*]}" >&2
  exit 1
fi
