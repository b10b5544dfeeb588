#!/usr/bin/env python3
"""Run the accuracy study, and make the tables and the plot of docs/accuracy.md.

    scripts/accuracy.py run GPT --data FILE --out FOLDER [--only GROUP,...] [--model 10m] [--jobs N] [-- GPT FLAGS]
    scripts/accuracy.py render FOLDER [--plot FILE]

GPT is a built examples/gpt. Each run adds a line to FOLDER/results.jsonl, which is all that either
command reads. Stop `run` at any time: given that file again, on any machine, it does only what is
missing. Delete a line to repeat its run. Only the plot needs more than Python: matplotlib.
"""

import argparse
import hashlib
import json
import math
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, NamedTuple


class Group(NamedTuple):
    title: str
    seeds: tuple[int, ...]
    recipes: list[str]  # the baseline is added
    model: str | None = None  # in place of --model
    flags: tuple[str, ...] = ()  # only with a model of its own, as other groups share runs


BASELINE = "bf16"
FP8 = ["fp8", "fp8-delayed", "fp8-blockwise", "fp8:optimizer=o2"]
HEADLINE = [*FP8, "fp4", "fp4-tuned", "fp4-tuned:bf16-from=0.9"]
RECIPES = [
    *("fp32", "fp8-rowwise", "fp8-quantile", "mxfp8", "fp8:optimizer=o1", "fp8:optimizer=o3"),
    *("fp4-ste", "fp4-msamp", "nvfp4", "mxfp4"),
]
ABLATION = [
    # Granularity and OCC, without DGE.
    "fp4-ste:granularity=tensor:occ=off",
    "fp4-ste:granularity=tensor",
    "fp4-ste:occ=off",
    "fp4-ste:compensate=off",
    "fp4-ste",
    *("fp4:k=2", "fp4:k=3", "fp4", "fp4:occ=off"),
]
ESTIMATOR = [
    # Plain fp4 has k = 5 and cap = 3: a slope from 0.2 to 3, whose mean is 0.59.
    *("fp4-ste", "fp4:k=1.25", "fp4"),
    # If the low mean does the harm, the gap falls as the cap rises. If the spikes do, it grows.
    "fp4:cap=0.2",  # 0.2 everywhere: no spikes at all
    "fp4:cap=1",  # a mean of 0.47
    "fp4:cap=30",  # a mean of 0.77
]
TUNING = [
    "fp4-tuned",
    *("fp4-tuned:block=16:fit=off", "fp4-tuned:block=16", "fp4-tuned:block=16:occ=0.99:compensate=on"),
    *("fp4-tuned:fit=off", "fp4-tuned:occ=0.997:compensate=on", "fp4-tuned:weight-format=e1m2"),
    *("fp4-tuned:backward=e4m3", "fp4-tuned:gradient-format=e4m3"),
    *("fp4-tuned:dge=off", "fp4-tuned:k=1.5", "fp4-tuned:k=2"),
]
GROUPS = {
    "headline": Group("Headline recipes", (1, 2, 3), HEADLINE),
    # With `-- --vocabulary 50304`, in a folder of its own, the head is most of the model.
    "head": Group("An FP8 head", (1, 2, 3), ["fp8-fast"]),
    "recipes": Group("Other recipes and optimizer levels", (1,), RECIPES),
    "ablation": Group("FP4 ablation", (1,), ABLATION),
    "estimator": Group("The gradient estimator", (1,), ESTIMATOR),
    # A choice must not be made on the seeds that it is reported on.
    "tuning": Group("Variants of fp4-tuned", (4,), TUNING),
    # FP8's gaps are as small as their noise, so three seeds say little.
    "noise": Group("FP8 over more seeds", (1, 2, 3, *range(5, 12)), [*FP8, "fp8-blockwise:pow2=off"]),
    # The text has 11M of this model's tokens, so 600 steps pass over it nearly twice.
    "large": Group("A larger model", (1, 2), ["fp4-ste", "fp4"], model="124m", flags=("--steps", "600")),
}

RESULTS_FILE = "results.jsonl"
CURVE_POINTS = 60
MOST_SEED_COLUMNS = 3
OWN_FLAGS = ("--recipes", "--seed", "--seeds", "--model", "--data", "--out")
# Runs can be paired only if these agree. Some default differently on a CPU and a GPU.
SHAPE = ("parameters", "context", "batch", "accumulate", "val_rows")
# Okabe and Ito's colours, which colour-blind readers can tell apart. Dashes differ too.
COLOURS = ("#0072b2", "#56b4e9", "#009e73", "#777777", "#d55e00", "#cc79a7", "#e69f00")
DASHES = ((5, 2), (1, 1.5), (6, 2, 1, 2), (2.5, 2.5))


class Job(NamedTuple):
    model: str
    recipe: str
    seed: int

    def __str__(self) -> str:
        return f"{self.model}, {self.recipe}, seed {self.seed}"


@dataclass(frozen=True)
class Settings:
    """The first line of the results: what every run in a folder shares."""

    model: str
    data_sha256: str
    flags: list[str]


@dataclass(frozen=True)
class Result:
    model: str
    recipe: str
    seed: int
    val_loss: float | None  # None if the run diverged
    steps: int
    skipped: int
    device: str
    gpt_sha256: str
    shape: dict[str, int]
    curve: list[tuple[int, float]]  # the last step of each stretch, and its mean training loss


@dataclass(frozen=True)
class Study:
    settings: Settings
    results: dict[Job, Result]

    def jobs(self, group: Group) -> list[Job]:
        """Seed by seed and baseline first, so that what an interruption leaves is paired."""
        model = group.model or self.settings.model
        return [Job(model, recipe, seed) for seed in group.seeds for recipe in [BASELINE, *group.recipes]]

    def done(self, group: Group, recipe: str | None = None) -> list[Result]:
        return [self.results[job] for job in self.jobs(group) if job in self.results and recipe in (None, job.recipe)]

    def pairs(self, group: Group, recipe: str) -> list[tuple[Result, Result]]:
        """Each run with the baseline of its seed, where both finished."""
        baselines = {result.seed: result for result in self.done(group, BASELINE) if result.val_loss is not None}
        runs = [result for result in self.done(group, recipe) if result.val_loss is not None]
        return [(result, baselines[result.seed]) for result in runs if result.seed in baselines]

    def gaps(self, group: Group, recipe: str) -> list[float]:
        return [100 * (a.val_loss / b.val_loss - 1) for a, b in self.pairs(group, recipe) if a.val_loss and b.val_loss]


def load(path: Path) -> Study:
    lines = [(number, line) for number, line in enumerate(path.read_text().splitlines(), 1) if line.strip()]
    number = 1
    try:
        settings, results = Settings(**json.loads(lines[0][1])), {}
        for number, line in lines[1:]:
            result = Result(**json.loads(line))
            results[Job(result.model, result.recipe, result.seed)] = result
    except (IndexError, TypeError, ValueError) as error:
        sys.exit(f"{path}, line {number}, is not as this script writes it ({error}): mend it, or delete it")
    return Study(settings, results)


def append(path: Path, line: Settings | Result) -> None:
    with path.open("a") as file:
        file.write(json.dumps(asdict(line), separators=(",", ":")) + "\n")


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def open_study(path: Path, settings: Settings) -> Study:
    if path.exists() and (study := load(path)).results:
        if study.settings != settings:
            sys.exit(f"{path} was made with {study.settings}, not {settings}: choose another --out")
        return study
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("")
    append(path, settings)
    return Study(settings, {})


def thin(losses: list[float | None]) -> list[tuple[int, float]]:
    stride = max(1, math.ceil(len(losses) / CURVE_POINTS))
    curve = []
    for start in range(0, len(losses), stride):
        if known := [loss for loss in losses[start : start + stride] if loss is not None]:
            curve.append((min(start + stride, len(losses)), float(f"{fmean(known):.6g}")))
    return curve


def start(job: Job, command: list[str], folder: Path) -> subprocess.Popen[bytes]:
    own = ["--model", job.model, "--recipes", job.recipe, "--seed", str(job.seed), "--out", str(folder)]
    with (folder / "stdout").open("w") as out, (folder / "stderr").open("w") as errors:
        return subprocess.Popen([*command, *own], stdout=out, stderr=errors)


def collect(job: Job, folder: Path, gpt_sha256: str) -> Result | str:
    """Return what a process came to, or why it failed. A divergence is a result."""
    try:
        output = json.loads((folder / "stdout").read_text())
    except ValueError:
        output = None
    if output is None or (run := output["runs"][0])["status"] not in ("finished", "diverged"):
        return ((folder / "stderr").read_text().strip() or "gpt ended without a word").splitlines()[-1]
    losses = [json.loads(line)["loss"] for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return Result(
        *job,
        val_loss=run["val_loss"] if run["status"] == "finished" else None,
        steps=run["steps"],
        skipped=run["skipped"],
        device=output["device_model"],
        gpt_sha256=gpt_sha256,
        shape={name: output[name] for name in SHAPE},
        curve=thin(losses),
    )


def keep(study: Study, path: Path, job: Job, outcome: Result | str) -> None:
    if isinstance(outcome, str):
        print(f"{job}: FAILED: {outcome}", file=sys.stderr)
        return
    for other in study.results.values():
        if other.model == job.model and other.shape != outcome.shape:
            sys.exit(f"{job} ran with {outcome.shape}, but {path} has {other.shape}: choose another --out")
    append(path, outcome)
    study.results[job] = outcome
    print(f"{job}: {loss_cell(outcome)}", file=sys.stderr)


def run(args: argparse.Namespace, flags: list[str]) -> int:
    path, gpt_sha256 = args.out / RESULTS_FILE, sha256(args.gpt)
    study = open_study(path, Settings(args.model, sha256(args.data), flags))
    wanted = {job: GROUPS[name].flags for name in args.only for job in study.jobs(GROUPS[name])}
    waiting = [job for job in wanted if job not in study.results]
    print(f"{len(waiting)} of {len(wanted)} runs to do", file=sys.stderr)
    if older := sum(job in wanted and result.gpt_sha256 != gpt_sha256 for job, result in study.results.items()):
        print(f"notice: {older} results are from another build of gpt: delete any that it changes", file=sys.stderr)
    command = [str(args.gpt.resolve()), "compare", "--json", "--data", str(args.data), *flags]
    running: dict[Job, tuple[subprocess.Popen[bytes], Path]] = {}
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as scratch:
        try:
            while waiting or running:
                while waiting and len(running) < args.jobs:
                    job, folder = waiting.pop(0), Path(tempfile.mkdtemp(dir=scratch))
                    running[job] = start(job, [*command, *wanted[job]], folder), folder
                time.sleep(0.05)
                for job in [job for job, (process, _) in running.items() if process.poll() is not None]:
                    keep(study, path, job, collect(job, running.pop(job)[1], gpt_sha256))
        except KeyboardInterrupt:
            print("stopped: the same command goes on from here", file=sys.stderr)
        finally:
            for process, _ in running.values():
                process.kill()
                process.wait()
    missing = sum(job not in study.results for job in wanted)
    print(f"{path} has {len(wanted) - missing} of the {len(wanted)} runs", file=sys.stderr)
    return 1 if missing else 0


def loss_cell(result: Result | None) -> str:
    if result is None:
        return "not run"
    if result.val_loss is None:
        return f"diverged by step {result.steps}"
    return f"{result.val_loss:.4f}" + (f" ({result.skipped} skipped)" if result.skipped else "")


def gap_cell(study: Study, group: Group, recipe: str) -> str:
    gaps = study.gaps(group, recipe)
    notes = [f"{fmean(gaps):+z.2f}%"] if gaps else []
    if 0 < len(gaps) < len(group.seeds):
        notes.append(f"{len(gaps)} of {len(group.seeds)} seeds")
    if any(result.val_loss is None for result in study.done(group, recipe)):
        notes.append("diverged")
    if any(a.device != b.device for a, b in study.pairs(group, recipe)):
        notes.append("across devices")
    return ", ".join(notes)


def print_table(study: Study, group: Group) -> None:
    done, several = study.done(group), len(group.seeds) > 1
    model, shape = done[0].model, done[0].shape
    print(
        f"### {group.title}\n\nValidation loss of `{model}` ({shape['parameters'] / 1e6:.3g}M parameters) after "
        f"{max(result.steps for result in done):,} steps of {shape['batch'] * shape['accumulate']} x "
        f"{shape['context']} tokens, on {' and '.join(sorted({result.device for result in done}))}.\n"
    )
    listed = group.seeds if len(group.seeds) <= MOST_SEED_COLUMNS else ()
    head = ["Recipe", *(f"Seed {seed}" for seed in listed), f"Gap to `{BASELINE}`", *["Its spread"] * several]
    head += [] if listed else ["Standard error"]
    print(f"| {' | '.join(head)} |\n|{'---|' * len(head)}")
    for recipe in [BASELINE, *group.recipes] if listed else group.recipes:
        gaps = [] if recipe == BASELINE else study.gaps(group, recipe)
        row = [f"`{recipe}`", *(loss_cell(study.results.get(Job(model, recipe, seed))) for seed in listed)]
        row.append("" if recipe == BASELINE else gap_cell(study, group, recipe))
        row += [f"{stdev(gaps):.2f}%" if len(gaps) > 1 else ""] * several
        if not listed:
            row.append(f"{stdev(gaps) / math.sqrt(len(gaps)):.2f}%" if len(gaps) > 1 else "")
        print(f"| {' | '.join(row)} |")
    if spread := seed_spread(study, group):
        print(f"\nGaps are paired by seed. Spreads are standard deviations: `{BASELINE}`'s own is {spread:.2f}%.")
    print()


def seed_spread(study: Study, group: Group) -> float:
    """The baseline's, in percent of its loss; 0 without two seeds."""
    losses = [result.val_loss for result in study.done(group, BASELINE) if result.val_loss is not None]
    return 100 * stdev(losses) / fmean(losses) if len(losses) > 1 else 0


def mean_curve(curves: list[dict[int, float]]) -> tuple[list[int], list[float]]:
    steps = [step for step in curves[0] if all(step in curve for curve in curves)]
    return steps, [fmean(curve[step] for curve in curves) for step in steps]


def draw_curves(study: Study, group: Group, losses: Any, gaps: Any) -> None:
    for i, recipe in enumerate([BASELINE, *group.recipes]):
        if not (pairs := [(dict(a.curve), dict(b.curve)) for a, b in study.pairs(group, recipe)]):
            continue
        pen = {"color": COLOURS[(i - 1) % len(COLOURS)], "dashes": DASHES[(i - 1) % len(DASHES)]} if i else {"c": "k"}
        steps, means = mean_curve([ours for ours, _ in pairs])
        # The first steps' fall would flatten all that follows.
        losses.plot(steps[len(steps) // 10 :], means[len(steps) // 10 :], label=recipe, **pen)
        above = [{step: 100 * (ours[step] / base[step] - 1) for step in ours if step in base} for ours, base in pairs]
        gaps.plot(*mean_curve(above), **pen)
    losses.set(title="Training loss, after the first tenth", xlabel="step", ylabel="nats a token")
    gaps.set(title=f"Training loss above {BASELINE}", xlabel="step", ylabel="%")


def draw_final_gaps(study: Study, rows: list[tuple[Group, str]], axes: Any) -> None:
    spread = seed_spread(study, GROUPS["headline"])
    axes.axvspan(-spread, spread, color="#dddddd", linewidth=0)
    axes.axvline(0, color="black", linewidth=0.8)
    for y, (group, recipe) in enumerate(rows):
        gaps = study.gaps(group, recipe)
        axes.plot(gaps, [y] * len(gaps), "o", color="black", markerfacecolor="none")
        axes.text(1.01, y, gap_cell(study, group, recipe), transform=axes.get_yaxis_transform(), va="center")
    axes.set_yticks(range(len(rows)), [recipe for _, recipe in rows])
    band = f"; the band is {BASELINE}'s seed spread" if spread else ""
    axes.set(title=f"Validation loss above {BASELINE}", xlabel=f"% (a ring for each seed{band})")
    axes.set_ylim(len(rows) - 0.5, -0.5)


def plot(study: Study, path: Path) -> None:
    headline = GROUPS["headline"]
    rows = [(group, name) for group in (headline, GROUPS["recipes"]) for name in group.recipes]
    rows = [row for row in rows if gap_cell(study, *row)]
    if not any(study.pairs(headline, recipe) for recipe in headline.recipes):
        print("notice: no plot, as no headline recipe has finished beside its baseline", file=sys.stderr)
        return
    try:
        from matplotlib.figure import Figure
    except ImportError:
        sys.exit("the plot needs matplotlib: pip install matplotlib")
    rows.sort(key=lambda row: fmean(study.gaps(*row) or [math.inf]))
    heights = [3.9, 0.9 + 0.21 * len(rows)]
    figure = Figure(figsize=(8.5, sum(heights)), layout="constrained")
    top, bottom = figure.subfigures(2, 1, height_ratios=heights)
    draw_curves(study, headline, *top.subplots(1, 2))
    top.legend(loc="outside lower center", ncols=4, frameon=False, handlelength=3.5)
    top.suptitle(f"{study.settings.model}: curves are means over seeds")
    draw_final_gaps(study, rows, bottom.subplots())
    for axes in figure.axes:
        axes.grid(color="#eeeeee")
        axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=160, facecolor="white")  # opaque, to be read on a dark page too
    print(f"The plot is {path}", file=sys.stderr)


def render(args: argparse.Namespace) -> int:
    study = load(args.folder / RESULTS_FILE)
    if not study.results:
        sys.exit(f"{args.folder / RESULTS_FILE} holds no run yet")
    for group in GROUPS.values():
        if any(result.recipe != BASELINE for result in study.done(group)):
            print_table(study, group)
    if study.settings.flags:
        print(f"Every run had the flags `{' '.join(study.settings.flags)}`.")
    for job in sorted(study.results.keys() - {job for group in GROUPS.values() for job in study.jobs(group)}):
        print(f"notice: {job} ({loss_cell(study.results[job])}) is in no group, and so in no table", file=sys.stderr)
    plot(study, args.plot or args.folder / "accuracy.png")
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    running, rendering = commands.add_parser("run"), commands.add_parser("render")
    running.add_argument("gpt", type=Path)
    running.add_argument("--data", type=Path, required=True, metavar="FILE")
    running.add_argument("--out", type=Path, required=True, metavar="FOLDER")
    running.add_argument("--only", type=lambda text: text.split(","), default=list(GROUPS), help=",".join(GROUPS))
    running.add_argument("--model", default="10m", help="for every group that has none of its own")
    running.add_argument("--jobs", type=int, default=1, help="how many runs share the device at once")
    rendering.add_argument("folder", type=Path)
    rendering.add_argument("--plot", type=Path, metavar="FILE", help="default: FOLDER/accuracy.png")
    words = sys.argv[1:]
    cut = words.index("--") if "--" in words else len(words)
    args, flags = parser.parse_args(words[:cut]), words[cut + 1 :]
    if args.command == "run":
        if unknown := [name for name in args.only if name not in GROUPS]:
            parser.error(f"there is no group {unknown[0]!r}: choose from {', '.join(GROUPS)}")
        if own := [flag for flag in flags if flag.split("=")[0] in OWN_FLAGS]:
            parser.error(f"{own[0]} cannot follow --, as the study sets it")
        if args.jobs < 1:
            parser.error(f"--jobs is {args.jobs}: give 1 or more")
    try:
        return run(args, flags) if args.command == "run" else render(args)
    except OSError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    sys.exit(main())
