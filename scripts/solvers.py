#!/usr/bin/env python3
"""Find how much sooner Muon reaches AdamW's validation loss, each at its best rate.

    scripts/solvers.py GPT --data FILE [--model llama-10m] [--recipe fp8-delayed]

GPT is a built examples/gpt. Every run has a whole schedule of its own. The rates and Muon's number of steps are
chosen on seed 1, and then tried on other seeds. Nothing else may use the GPU meanwhile.
"""

import argparse
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from benchmark import run_json

RATES = {"adamw": (1e-3, 2e-3, 3e-3), "muon": (1.5e-3, 3e-3, 6e-3)}
OTHER_SEEDS = (2, 3)


@dataclass(frozen=True)
class Run:
    rate: float
    steps: int
    loss: float
    training_seconds: float  # the steps times their median
    command_seconds: float  # with starting, validating and saving


def train(command: list[str], solver: str, rate: float, steps: int, seed: int = 1) -> Run:
    with tempfile.TemporaryDirectory() as out:
        flags = f"--solver {solver} --lr {rate} --steps {steps} --seed {seed} --json --out".split()
        start = time.perf_counter()
        (result,) = run_json([*command, *flags, out])
        seconds = time.perf_counter() - start
    run = Run(rate, steps, result["val_loss"], steps * result["ms_per_step"] / 1000, seconds)
    times = f"{result['ms_per_step']:.2f} | {run.training_seconds:.2f} | {seconds:.2f}"
    print(f"| {solver} | {rate} | {steps} | {seed} | {run.loss:.4f} | {times} |", flush=True)
    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gpt", type=Path)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", default="llama-10m")
    parser.add_argument("--recipe", default="fp8-delayed")
    parser.add_argument("--steps", type=int, default=1800, help="AdamW's")
    args = parser.parse_args()
    command = [str(args.gpt.resolve()), "train", "--data", args.data, "--model", args.model, "--recipe", args.recipe]

    print("| Solver | Rate | Steps | Seed | Validation loss | ms a step | Training, s | Command, s |")
    print("|---" * 8 + "|")
    adamw, muon = (
        min((train(command, solver, rate, steps) for rate in RATES[solver]), key=lambda run: run.loss)
        for solver, steps in [("adamw", args.steps), ("muon", args.steps * 2 // 3)]
    )
    stride = max(args.steps // 18, 1)
    while muon.loss <= adamw.loss and muon.steps > stride:
        if (shorter := train(command, "muon", muon.rate, muon.steps - stride)).loss > adamw.loss:
            break
        muon = shorter
    pairs = {1: (adamw, muon)} | {
        seed: (
            train(command, "adamw", adamw.rate, adamw.steps, seed),
            train(command, "muon", muon.rate, muon.steps, seed),
        )
        for seed in OTHER_SEEDS
    }
    print()
    for seed, (a, m) in pairs.items():
        print(
            f"Seed {seed}: Muon {'reaches' if m.loss <= a.loss else 'misses'} AdamW's loss. "
            f"AdamW trains {a.training_seconds / m.training_seconds:.2f} times as long, "
            f"and its command takes {a.command_seconds / m.command_seconds:.2f} times as long."
        )


if __name__ == "__main__":
    main()
