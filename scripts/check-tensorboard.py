#!/usr/bin/env python3
"""Check the gpt command's event files against metrics.jsonl and telemetry.jsonl, with TensorBoard's own reader.

    scripts/check-tensorboard.py

It needs Go, and Python's tensorboard. The exit status is 1 if any check fails.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

ROOT = Path(__file__).resolve().parent.parent
STARTED = time.time()
TAGS = ("loss", "val_loss", "lr", "grad_norm")
CAST_TAGS = ("amax", "scale", "flushed", "saturated", "snr_db")
SMALL = "--device cpu --model tiny --layers 1 --width 16 --heads 2 --context 16 --batch 2 --val-rows 2 --eval-every 4"

# For each run and tag, the steps and their values. Values are text, so that NaN equals NaN.
Curves = dict[tuple[str, str], list[tuple[int, str]]]


def as_float32(value: float | None) -> str:
    with np.errstate(over="ignore"):
        return float(np.float32("nan" if value is None else value)).hex()


def from_lines(path: Path, names: tuple[str, ...]) -> Curves:
    curves: Curves = defaultdict(list)
    for line in map(json.loads, path.read_text().splitlines() if path.exists() else []):
        run = f"{line['recipe'].replace(':', ',')},seed={line['seed']}"
        place = f"/{line['tensor']}/{line['layer']}" if "layer" in line else ""
        for name in line.keys() & names:
            curves[run, name + place].append((line["step"], as_float32(line[name])))
    return curves


def from_events(reader: EventMultiplexer, folder: Path) -> Curves:
    reader.AddRunsFromDirectory(str(folder / "tensorboard")).Reload()
    return {
        (run, tag): [(event.step, as_float32(event.value)) for event in reader.Scalars(run, tag)]
        for run, tags in reader.Runs().items()
        for tag in tags["scalars"]
    }


def check(name: str, folder: Path, reader: EventMultiplexer | None = None, telemetry: bool = False) -> bool:
    want = from_lines(folder / "metrics.jsonl", TAGS) | from_lines(folder / "telemetry.jsonl", CAST_TAGS)
    reader = reader or EventMultiplexer()
    got = from_events(reader, folder)
    times = [event.wall_time for run, tag in got for event in reader.Scalars(run, tag)]
    passed = got == want and all(STARTED <= at <= time.time() for at in times)
    passed = passed and {tag.split("/")[0] for _, tag in got} == set(TAGS + CAST_TAGS if telemetry else TAGS)
    print("ok  " if passed else "FAIL", f"{name}: {len(got)} curves, {sum(map(len, got.values()))} points")
    return passed


def kill_under_way(command: list[str], folder: Path) -> int:
    """Kill a command once it has taken 20 steps, and return how many it has taken."""
    metrics, deadline = folder / "metrics.jsonl", time.monotonic() + 120
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None and time.monotonic() < deadline:
            if metrics.exists() and metrics.read_bytes().count(b"\n") >= 20:
                break
            time.sleep(0.005)
        process.kill()
    return metrics.read_bytes().count(b"\n")


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        binary, text, out = scratch / ("gpt.exe" if os.name == "nt" else "gpt"), scratch / "text.txt", scratch / "out"
        subprocess.run(["go", "build", "-o", binary, "./examples/gpt"], cwd=ROOT, check=True)
        text.write_text("".join(f"polyp {i} has eight arms. " for i in range(100)))

        def words(line: str) -> list[str]:
            return [str(binary), *line.split(), *SMALL.split(), "--data", str(text), "--out", str(out)]

        def gpt(line: str, status: int = 0) -> None:
            done = subprocess.run(words(line), capture_output=True, text=True, check=False)
            if done.returncode != status:
                sys.exit(f"gpt {line} ended with status {done.returncode}:\n{done.stderr}")

        gpt("compare --recipes bf16,fp4:k=2 --seeds 2 --steps 150 --telemetry-every 20")
        passed = [check("compare", out, telemetry=True)]
        gpt("compare --recipes bf16,fp8 --steps 150 --telemetry-every 20 --resume")
        passed.append(check("compare, grown", out, telemetry=True))
        gpt("train --steps 20 --stop-after 10 --overwrite")
        watching = EventMultiplexer()
        passed.append(check("train, stopped, in place of compare", out, watching))
        gpt("train --steps 20 --resume")
        passed += [check("resumed", out), check("resumed, under a reader that was already open", out, watching)]
        gpt("compare --recipes bf16,fp8 --steps 30 --lr 1e30 --telemetry-every 2 --overwrite", status=1)
        passed.append(check("diverged", out, telemetry=True))
        gpt("compare --recipes fp8 --steps 8 --telemetry-every 0 --overwrite")
        passed.append(check("without telemetry, in place of a run with it", out))
        shutil.rmtree(out)
        watching = EventMultiplexer()
        steps = kill_under_way(words("train --steps 1000000 --save-every 7"), out)
        if len(from_events(watching, out).get(("fp8,seed=1", "loss"), [])) < steps - 1:
            sys.exit("a run's events were not written as it went")
        gpt(f"train --steps 1000000 --resume --stop-after {steps + 20}")
        passed.append(check("killed and resumed, under one reader", out, watching))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
