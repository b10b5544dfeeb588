#!/usr/bin/env python3
"""Time Octocoral and the PyTorch yardsticks on one machine, and print the ratios.

    scripts/benchmark.py GPT YARDSTICKS [--sizes 10m,124m] [--recipes bf16,fp8] [--device cpu]

GPT is a built examples/gpt. YARDSTICKS is the folder that holds torch_gpt.py and
torch_gpt_cpu.py. The size tiny always runs on the CPU. With --turns, all take turns
that many times, and each one's best counts.
"""

import argparse
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Timing:
    name: str
    ms: float
    gib: float | None


def run_json(command: list[str]) -> list[dict[str, float]]:
    """Return the JSON objects that a command prints, or exit with its errors."""
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    decoder, text, objects = json.JSONDecoder(), done.stdout.strip(), []
    while text:
        value, end = decoder.raw_decode(text)
        objects.append(value)
        text = text[end:].lstrip()
    return objects


def time_ours(gpt: Path, size: str, recipe: str, flags: list[str]) -> Timing:
    (result,) = run_json([str(gpt), "bench", "--model", size, "--recipe", recipe, "--json", *flags])
    return Timing(recipe, result["ms_per_step"], result["peak_gib"])


def time_on_gpu(folder: Path, size: str, modes: list[str]) -> list[Timing]:
    results = run_json([sys.executable, str(folder / "torch_gpt.py"), size, *modes])
    return [Timing(f"PyTorch {mode}", r["ms_per_step"], r["peak_gib"]) for mode, r in zip(modes, results, strict=True)]


def time_on_cpu(folder: Path, size: str, bf16: bool, flags: list[str]) -> list[Timing]:
    (result,) = run_json([sys.executable, str(folder / "torch_gpt_cpu.py"), size, *flags, *["--bf16"] * bf16])
    return [Timing("PyTorch bf16" if bf16 else "PyTorch fp32", result["ms_per_step"], None)]


def take_turn(args: argparse.Namespace, size: str) -> list[Timing]:
    """Return our recipes' timings, and then the yardsticks'."""
    device = "cpu" if size == "tiny" else args.device
    flags = ["--batch", str(args.batch)] if args.batch and device == "cpu" else []
    ours = [time_ours(args.gpt.resolve(), size, r, [*flags, "--device", device]) for r in args.recipes.split(",")]
    if device == "cpu":
        return ours + time_on_cpu(args.yardsticks, size, args.bf16, flags)
    return ours + time_on_gpu(args.yardsticks, size, args.modes.split(","))


def print_table(size: str, ours: list[Timing], yardsticks: list[Timing]) -> None:
    """Each ratio is the named row's time over this row's: above 1 is faster."""
    references = [min(yardsticks, key=lambda timing: timing.ms), ours[0]]
    print(f"\n| {size} | ms a step | peak GiB | " + " | ".join(f"against {r.name}" for r in references) + " |")
    print("|---|---|---|" + "---|" * len(references))
    for timing in yardsticks + ours:
        memory = "" if timing.gib is None else f"{timing.gib:.2f}"
        ratios = " | ".join(f"{r.ms / timing.ms:.2f}x" for r in references)
        print(f"| {timing.name} | {timing.ms:.2f} | {memory} | {ratios} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gpt", type=Path)
    parser.add_argument("yardsticks", type=Path)
    parser.add_argument("--sizes", default="10m,124m,1.3b")
    parser.add_argument(
        "--recipes", default="bf16,fp8,fp8-delayed,fp8-fast", help="the first is the baseline of the last column"
    )
    parser.add_argument("--modes", default="compile,fp8-all", help="the GPU yardstick's; fp8 needs torchao")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--batch", type=int, help="on the CPU")
    parser.add_argument("--bf16", action="store_true", help="the CPU yardstick's; it needs AVX-512 BF16")
    parser.add_argument("--turns", type=int, default=1)
    args = parser.parse_args()
    count = len(args.recipes.split(","))
    for size in args.sizes.split(","):
        turns = [take_turn(args, size) for _ in range(args.turns)]
        best = [min(timings, key=lambda timing: timing.ms) for timings in zip(*turns, strict=True)]
        print_table(size, best[:count], best[count:])


if __name__ == "__main__":
    main()
