#!/usr/bin/env bash
# The runs of docs/accuracy.md. Stop it at any time: it does only those that runs/accuracy lacks.
#   scripts/accuracy.sh GPT GROUP --data FILE [more of compare's flags]
# GPT is a built examples/gpt. GROUP is long, llama, seeds, switch, estimator, short, head or large.
set -euo pipefail
gpt=${1:?give a built examples/gpt} group=${2:?give a group of runs}
flags=("${@:3}")

# compare FOLDER RECIPES FLAGS...
compare() { "$gpt" compare --resume --out "runs/accuracy/$1" --recipes "$2" --seed 1 "${@:3}" "${flags[@]}"; }
long=(--steps 13200 --lr 1e-3 --telemetry-every 1000)

case $group in
  long) compare 10m bf16,fp8-fast,fp8-tuned,nvfp4,nvfp4-tuned --model 10m "${long[@]}" --seeds 3 ;;
  llama) compare llama-10m bf16,fp8-fast,fp8-tuned,nvfp4-tuned --model llama-10m "${long[@]}" ;;
  seeds) compare 10m-seeds bf16,fp8-fast,fp8-tuned --model 10m "${long[@]}" --seed 5 --seeds 3 ;;
  switch) compare 10m-switch bf16,bf16:fp8-fast-from=0.1,bf16:fp8-tuned-from=0.1 --model 10m "${long[@]}" --seed 4 ;;
  estimator) compare 10m bf16,fp4,fp4-ste,fp4-tuned,fp4-tuned:dge=off --model 10m "${long[@]}" ;;
  short)
    compare short bf16,fp8,fp8-delayed,fp8-blockwise,fp8:optimizer=o2,fp4,fp4-tuned,fp4-tuned:bf16-from=0.9 --model 10m --seeds 3
    compare short fp32,fp8-rowwise,fp8-quantile,mxfp8,fp8:optimizer=o1,fp4-ste,fp4-msamp,nvfp4,mxfp4 --model 10m
    compare short fp4:k=1.25,fp4:k=2,fp4:cap=0.2,fp4:cap=1,fp4:cap=30 --model 10m
    compare short fp4-ste:granularity=tensor:occ=off,fp4-ste:granularity=tensor,fp4-ste:occ=off,fp4-ste:compensate=off --model 10m
    ;;
  head)
    compare head-bytes bf16,fp8-fast,fp8-fast:head=fp8-fast --model 10m --seeds 10
    compare head-tokens bf16,fp8-fast --model 10m --vocabulary 50304 --seeds 3
    ;;
  large) compare 124m bf16,fp4-ste,fp4 --model 124m --steps 600 --seeds 2 ;;
  *)
    echo "there is no group $group: choose long, llama, seeds, switch, estimator, short, head or large" >&2
    exit 2
    ;;
esac
