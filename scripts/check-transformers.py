#!/usr/bin/env python3
"""Check the gpt command against Hugging Face's transformers and safetensors, on the CPU.

    scripts/check-transformers.py tinyshakespeare.txt [--model openai-community/gpt2]

It needs Go, and Python's torch, transformers and safetensors. The exit status is 1 if any check fails.
"""

import argparse
import json
import os
import struct
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from safetensors.torch import load_file
from transformers import AutoTokenizer, GPT2LMHeadModel

ROOT = Path(__file__).resolve().parent.parent
LOSS_TOLERANCE = 1e-3
PROMPTS = ["First Citizen:\nBefore we proceed", "The capital of France is", "A naïve café owner said"]
SAMPLE_TOKENS = 24


def run(*command: object) -> str:
    """Return what a command prints, or exit with its errors."""
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed:\n{done.stderr}")
    return done.stdout


def verdict(passed: bool, text: str) -> bool:
    print("ok  " if passed else "FAIL", text, flush=True)
    return passed


def load_model(folder: Path) -> Any:
    """Load a model, which must have every weight that transformers expects."""
    model, loading = GPT2LMHeadModel.from_pretrained(folder, dtype=torch.float32, output_loading_info=True)
    if loading["missing_keys"] or loading["mismatched_keys"]:
        sys.exit(f"transformers did not load all of {folder}: {loading}")
    return model.eval()


def mean_loss(model: Any, ids: list[int]) -> float:
    """Predict each token but the first once, in consecutive windows of the context."""
    total, context = 0.0, model.config.n_positions
    for start in range(0, len(ids) - 1, context):
        window = torch.tensor(ids[start : start + context + 1])
        logits = model(window[None, :-1]).logits[0]
        total += torch.nn.functional.cross_entropy(logits, window[1:], reduction="none").double().sum().item()
    return total / (len(ids) - 1)


@dataclass(frozen=True)
class Checks:
    binary: Path
    tokenizer: Any
    text: Path
    ids: list[int]

    def gpt(self, *arguments: object) -> Any:
        return json.loads(run(self.binary, *arguments, "--device", "cpu", "--json"))

    def loss(self, label: str, folder: Path) -> bool:
        """We read the text, not the ids, so this checks the tokenizer too."""
        ours = self.gpt("eval", "--model", folder, "--recipe", "fp32", "--data", self.text, "--batch", 1)
        theirs = mean_loss(load_model(folder), self.ids)
        gap = abs(ours["loss"] - theirs)
        return verdict(
            gap <= LOSS_TOLERANCE and ours["tokens"] == len(self.ids) - 1,
            f"{label} loss over {ours['tokens']} targets: ours {ours['loss']:.7f}, theirs {theirs:.7f}, gap {gap:.1e}",
        )

    def greedy(self, folder: Path, prompt: str) -> bool:
        flags = ["--recipe", "fp32", "--temperature", 0, "--tokens", SAMPLE_TOKENS]
        ours = self.gpt("sample", "--model", folder, "--prompt", prompt, *flags)
        given, end = self.tokenizer(prompt, return_tensors="pt"), self.tokenizer.eos_token_id
        ids = load_model(folder).generate(**given, do_sample=False, max_new_tokens=SAMPLE_TOKENS, pad_token_id=end)[0]
        theirs = self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        same = ours["text"] == theirs
        return verdict(same, f"greedy sample: {ours['text']!r}" + ("" if same else f", but theirs is {theirs!r}"))

    def fine_tune(self, folder: Path, tokens: Path, out: Path, steps: int) -> None:
        """At o2, the checkpoint's first moments are FP8."""
        flags = ["--recipe", "fp8", "--optimizer", "o2", "--batch", 1, "--steps", steps, "--val-rows", 1]
        result = self.gpt("train", "--model", folder, "--data", tokens, "--out", out, *flags)
        print(f"     fine-tuned in fp8 for {result['steps']} steps, of which {result['skipped']} were skipped")


def write_token_file(path: Path, ids: list[int]) -> None:
    path.write_bytes(struct.pack(f"<256i{len(ids)}H", 20240520, 1, len(ids), *[0] * 253, *ids))


def check_weights_moved(before: Path, after: Path) -> bool:
    old, new = load_model(before).state_dict(), load_model(after).state_dict()
    moved = sum(not torch.equal(old[name].half(), new[name].half()) for name in old)
    return verdict(moved == len(old), f"fine-tuning moved {moved} of {len(old)} tensors")


def check_fp8_tensors(file: Path, scratch: Path) -> bool:
    """Compare each 8-bit tensor, as safetensors reads it, with our own reading."""
    decoded = scratch / "decoded.safetensors"
    run("go", "run", "./checkpoint/internal/decode", file, decoded)
    ours = load_file(decoded)
    theirs = {name: tensor for name, tensor in load_file(file).items() if str(tensor.dtype).startswith("torch.float8")}
    same = all(torch.equal(tensor.float(), ours[name]) for name, tensor in theirs.items())
    codes = {int(code) for tensor in theirs.values() for code in tensor.view(torch.uint8).unique()}
    values = sum(tensor.numel() for tensor in theirs.values())
    return verdict(same and values > 0, f"{len(theirs)} FP8 tensors: {values} values, {len(codes)} distinct codes")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="Tiny Shakespeare, or another UTF-8 text")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on Hugging Face, or a folder")
    parser.add_argument("--tokens", type=int, default=16_000, help="how many tokens to measure the loss on")
    parser.add_argument("--steps", type=int, default=4, help="steps of fine-tuning")
    args = parser.parse_args()

    folder = Path(args.model).resolve()
    if not folder.is_dir():
        folder = Path(snapshot_download(args.model, allow_patterns=["*.json", "merges.txt", "model.safetensors"]))
    tokenizer = AutoTokenizer.from_pretrained(folder)
    every_id = tokenizer(args.text.read_text(encoding="utf-8-sig"), verbose=False)["input_ids"]
    excerpt = tokenizer.decode(every_id[: args.tokens], clean_up_tokenization_spaces=False)

    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        scratch = Path(name)
        binary, tuned = scratch / ("gpt.exe" if os.name == "nt" else "gpt"), scratch / "tuned"
        run("go", "build", "-o", binary, "./examples/gpt")
        checks = Checks(binary, tokenizer, scratch / "excerpt.txt", tokenizer(excerpt, verbose=False)["input_ids"])
        checks.text.write_bytes(excerpt.encode())
        write_token_file(scratch / "tokens.bin", every_id)

        passed = [checks.loss(args.model, folder), *(checks.greedy(folder, prompt) for prompt in PROMPTS)]
        checks.fine_tune(folder, scratch / "tokens.bin", tuned, args.steps)
        passed += [check_weights_moved(folder, tuned), checks.loss("fine-tuned", tuned)]
        passed.append(check_fp8_tensors(tuned / "checkpoint.safetensors", scratch))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
