#!/usr/bin/env bash
# Prints the variables with which `go build -tags cu` works on a machine that has
# neither the CUDA toolkit nor a driver:
#
#   eval "$(scripts/cu-env.sh)"
#
# gorgonia.org/cu needs CUDA 12's headers, which come from NVIDIA's wheel, and a
# libcuda to link against, for which a stub serves. Both are kept in build/cu.
set -euo pipefail

folder=$(cd "$(dirname "$0")/.." && pwd)/build/cu
include=$folder/nvidia/cuda_runtime/include
if [[ ! -f $folder/libcuda.so ]]; then
  python3 -m pip install --quiet --disable-pip-version-check --no-deps --upgrade --target "$folder" \
    nvidia-cuda-runtime-cu12==12.9.79 >&2
  # 34 is CUDA_ERROR_STUB_LIBRARY.
  "${CC:-cc}" -E -P "$include/cuda.h" | grep -oP '\bcu[A-Z]\w+(?= ?\()' | sort -u |
    sed 's/.*/int &(void) { return 34; }/' |
    "${CC:-cc}" -shared -fPIC -Wl,-soname,libcuda.so.1 -x c -o "$folder/libcuda.so" -
fi
printf 'export CGO_ENABLED=1 CGO_CFLAGS=%q CGO_LDFLAGS=%q\n' \
  "-O2 '-I$include' -Wno-deprecated-declarations" "'-L$folder'"
