#!/usr/bin/env python3
"""Check a published model under the gpt command against transformers and safetensors, on the CPU.

    scripts/check-transformers.py tinyshakespeare.txt [--model HuggingFaceTB/SmolLM2-135M]

It needs Go, and Python's torch, transformers and compressed-tensors. The exit status is 1 if any check fails.
"""

import argparse
import struct
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from judge import Gpt, agree, load_model, load_tokenizer, mean_loss, run, verdict
from safetensors.torch import load_file

PROMPTS = ["First Citizen:\nBefore we proceed", "The capital of France is", "A naïve café owner said"]
SAMPLE_TOKENS = 24
CONTEXT = 1024
# The most that an export may add to the loss, in percent.
MOST_RISE = {"fp8": 2.0, "nvfp4": 10.0}


@dataclass(frozen=True)
class Checks:
    gpt: Gpt
    tokenizer: Any
    text: Path
    ids: list[int]

    def our_loss(self, folder: Path) -> Any:
        return self.gpt("eval", "--model", folder, "--data", self.text, "--context", CONTEXT, "--batch", 1)

    def loss(self, label: str, folder: Path) -> bool:
        """We read the text, not the ids, so this checks the tokenizer too."""
        ours, theirs = self.our_loss(folder), mean_loss(load_model(folder), self.ids, CONTEXT)
        same_ids = load_tokenizer(folder)(self.text.read_text("utf-8"), verbose=False)["input_ids"] == self.ids
        counted = verdict(same_ids and ours["tokens"] == len(self.ids) - 1, f"{label}: {ours['tokens']} targets")
        return agree(f"{label} loss", ours["loss"], theirs) and counted

    def greedy(self, folder: Path, prompt: str) -> bool:
        flags = ["--recipe", "fp32", "--temperature", 0, "--tokens", SAMPLE_TOKENS]
        ours = self.gpt("sample", "--model", folder, "--prompt", prompt, *flags)
        given, end = torch.tensor([self.tokenizer(prompt)["input_ids"]]), self.tokenizer.eos_token_id
        ids = load_model(folder).generate(given, do_sample=False, max_new_tokens=SAMPLE_TOKENS, pad_token_id=end)[0]
        theirs = self.tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
        same = ours["text"] == theirs
        return verdict(same, f"greedy sample: {ours['text']!r}" + ("" if same else f", but theirs is {theirs!r}"))

    def fine_tune(self, folder: Path, tokens: Path, out: Path, steps: int) -> None:
        """At o2, the checkpoint's first moments are FP8."""
        flags = ["--recipe", "fp8", "--optimizer", "o2", "--batch", 1, "--steps", steps, "--val-rows", 1]
        result = self.gpt("train", "--model", folder, "--data", tokens, "--out", out, "--context", CONTEXT, *flags)
        print(f"     fine-tuned in fp8 for {result['steps']} steps, of which {result['skipped']} were skipped")

    def exports(self, folder: Path, scratch: Path) -> bool:
        """transformers runs a packed model in BF16, and rounds FP8's activations too. We run it in FP32."""
        before, passed = mean_loss(load_model(folder), self.ids, CONTEXT), []
        for name, most in MOST_RISE.items():
            size = self.gpt("export", "--model", folder, "--format", name, "--out", scratch / name)["bytes"] / 2**20
            ours = self.our_loss(scratch / name)["loss"]
            theirs = mean_loss(load_model(scratch / name, torch.bfloat16), self.ids, CONTEXT)
            rises = [100 * (loss / before - 1) for loss in (ours, theirs)]
            losses = f"ours {ours:.4f} ({rises[0]:+.2f}%), theirs {theirs:.4f} ({rises[1]:+.2f}%)"
            passed.append(verdict(max(rises) <= most, f"{name}: {size:.1f} MiB; the loss was {before:.4f}; {losses}"))
        return all(passed)


def write_token_file(path: Path, ids: list[int]) -> None:
    path.write_bytes(struct.pack(f"<256i{len(ids)}I", 20240801, 7, len(ids), *[0] * 253, *ids))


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
    parser.add_argument("--steps", type=int, default=4, help="steps of fine-tuning; 0 for none")
    parser.add_argument("--no-exports", action="store_true", help="PyTorch is slow on them without AVX-512 BF16")
    args = parser.parse_args()

    folder = Path(args.model).resolve()
    if not folder.is_dir():
        wanted = ["*config.json", "*token*.json", "vocab.json", "merges.txt", "model.safetensors"]
        folder = Path(snapshot_download(args.model, allow_patterns=wanted))
    tokenizer = load_tokenizer(folder)
    every_id = tokenizer(args.text.read_text(encoding="utf-8-sig"), verbose=False)["input_ids"]
    excerpt = tokenizer.decode(every_id[: args.tokens], skip_special_tokens=True, clean_up_tokenization_spaces=False)

    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        scratch = Path(name)
        ids, tuned = tokenizer(excerpt, verbose=False)["input_ids"], scratch / "tuned"
        checks = Checks(Gpt.build(scratch), tokenizer, scratch / "excerpt.txt", ids)
        checks.text.write_bytes(excerpt.encode())
        write_token_file(scratch / "tokens.bin", every_id)

        passed = [checks.loss(args.model, folder), *(checks.greedy(folder, prompt) for prompt in PROMPTS)]
        if not args.no_exports and load_model(folder).config.model_type != "gpt2":
            passed.append(checks.exports(folder, scratch))
        if args.steps > 0:
            checks.fine_tune(folder, scratch / "tokens.bin", tuned, args.steps)
            passed += [check_weights_moved(folder, tuned), checks.loss("fine-tuned", tuned)]
            passed.append(check_fp8_tensors(tuned / "checkpoint.safetensors", scratch))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
