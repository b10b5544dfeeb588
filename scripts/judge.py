"""What the checks against transformers share: running the gpt command, and transformers' own answers."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

ROOT = Path(__file__).resolve().parent.parent
LOSS_TOLERANCE = 1e-4

transformers.logging.disable_progress_bar()


def run(*command: object) -> str:
    """Return what a command prints, or exit with its errors."""
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


@dataclass(frozen=True)
class Gpt:
    """A built examples/gpt, which runs on the CPU and returns its JSON."""

    binary: Path

    @staticmethod
    def build(folder: Path) -> "Gpt":
        binary = folder / ("gpt.exe" if os.name == "nt" else "gpt")
        run("go", "build", "-o", binary, "./examples/gpt")
        return Gpt(binary)

    def __call__(self, command: str, *flags: object) -> Any:
        device = [] if command == "export" else ["--device", "cpu"]
        return json.loads(run(self.binary, command, *flags, *device, "--json"))


def verdict(passed: bool, text: str) -> bool:
    print("ok  " if passed else "FAIL", text, flush=True)
    return passed


def agree(label: str, ours: float, theirs: float, tolerance: float = LOSS_TOLERANCE) -> bool:
    gap = abs(ours - theirs)
    return verdict(gap <= tolerance, f"{label}: ours {ours:.7f}, theirs {theirs:.7f}, gap {gap:.1e}")


def load_model(folder: Path, dtype: torch.dtype = torch.float32) -> Any:
    """Load a model, which must have every weight that transformers expects."""
    model, loading = AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    if loading["missing_keys"] or loading["mismatched_keys"]:
        sys.exit(f"transformers did not load all of {folder}: {loading}")
    return model.eval()


def load_tokenizer(folder: Path) -> Any:
    """This class follows tokenizer.json, where AutoTokenizer may drop one of its steps."""
    return PreTrainedTokenizerFast.from_pretrained(folder)


def summed_loss(model: Any, ids: list[int], first: int = 1) -> float:
    """Sum the losses of a row's tokens, from the first given on."""
    logits = model(torch.tensor([ids[:-1]])).logits[0, first - 1 :].float()
    losses = torch.nn.functional.cross_entropy(logits, torch.tensor(ids[first:]), reduction="none")
    return float(losses.double().sum())


def mean_loss(model: Any, ids: list[int], context: int) -> float:
    """Predict each token but the first once, in consecutive windows of the context."""
    starts = range(0, len(ids) - 1, context)
    return sum(summed_loss(model, ids[start : start + context + 1]) for start in starts) / (len(ids) - 1)
