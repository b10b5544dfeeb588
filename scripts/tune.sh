#!/usr/bin/env bash
# Prints the lines of cuda/internal/cublaslt/tuned.txt for this GPU and cuBLASLt.
# The lines change the low bits of results, so they are committed, never made at run time.
# Leave out a new line for a product of the runs in docs/accuracy.md, which would no longer repeat:
# 1152x384x16384 in FP8 is one.
#
#   scripts/tune.sh PROFILE    (a built examples/gpt/internal/profile)
set -euo pipefail

profile=${1:?usage: scripts/tune.sh PROFILE}
{
  "$profile" --tune 10m 64 bf16 fp8 fp8-fast
  "$profile" --tune 124m 32 bf16 fp8 fp8-fast
  "$profile" --tune 1.3b 16 fp8-fast
  "$profile" --tune llama-10m 64 bf16 fp8
  "$profile" --tune llama-135m 32 bf16 fp8 fp8-fast
  "$profile" --tune llama-0.5b 16 bf16 fp8 fp8-fast
  "$profile" --tune llama-1.2b 16 fp8
} | grep . | sort -u -t $'\t' -k1,1
