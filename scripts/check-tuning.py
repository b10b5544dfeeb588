#!/usr/bin/env python3
"""Run the README's commands that tune, chat and export, in a short form, and load what they write in transformers.

    scripts/check-tuning.py [--full]

It needs Go, and Python's torch, transformers and compressed-tensors. The exit status is 1 if any check fails.
"""

import argparse
import json
import shlex
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from judge import ROOT, Gpt, agree, load_model, load_tokenizer, mean_loss, summed_loss, verdict
from transformers import AutoTokenizer

MOST_MIB = {"fp8": 160, "nvfp4": 115}
# In transformers, an export computes in BF16, and FP8 rounds its activations too.
EXPORT_TOLERANCE = 0.05
TEXT = "A polyp has 8 arms, and a naïve diver counts them. " * 40


def readme_commands(scratch: Path) -> dict[str, list[str]]:
    """Return the flags of each command that names the tuned model, with its folders moved."""
    lines = (ROOT / "README.md").read_text("utf-8").replace("\\\n", "").splitlines()
    commands = [
        shlex.split(line, comments=True)[3:] for line in lines if line.startswith("go run") and "runs/reef" in line
    ]
    return {name: [flag.replace("runs/", f"{scratch}/") for flag in flags] for name, *flags in commands}


def reply_loss(model: Any, tokenizer: Any, conversations: list[Any]) -> float:
    """The mean over each reply's tokens, with the one that ends its turn."""
    total, count = 0.0, 0
    for messages in conversations:
        prompt = tokenizer.apply_chat_template(messages[:-1], add_generation_prompt=True)["input_ids"]
        ids = tokenizer.apply_chat_template(messages)["input_ids"]
        ids = ids[: ids.index(tokenizer.eos_token_id, len(prompt)) + 1]
        total, count = total + summed_loss(model, ids, len(prompt)), count + len(ids) - len(prompt)
    return total / count


def check_readme(gpt: Gpt, scratch: Path, full: bool) -> list[bool]:
    commands = readme_commands(scratch)
    run = gpt("train", *commands["train"], *([] if full else ["--steps", "3"]))
    tuned, gain = Path(run["out"]), f"from {run['first_val_loss']:.4f} to {run['val_loss']:.4f}"
    passed = [verdict(run["recipe"] == "fp8" and run["val_loss"] < run["first_val_loss"], f"tuning went {gain}")]

    model, tokenizer = load_model(tuned), load_tokenizer(tuned)
    lines = (ROOT / run["data"]).read_text("utf-8").splitlines()[:4]
    (chats := scratch / "chats.jsonl").write_text("\n".join(lines), "utf-8")
    conversations = [json.loads(line)["messages"] for line in lines]
    ours = gpt("eval", "--model", tuned, "--data", chats)["loss"]
    passed.append(agree("loss of the replies", ours, reply_loss(model, tokenizer, conversations)))

    reply = gpt("sample", *commands["sample"], "--temperature", 0, "--tokens", 12)
    question = [{"role": "user", "content": commands["sample"][commands["sample"].index("--prompt") + 1]}]
    prompt = tokenizer.apply_chat_template(question, add_generation_prompt=True, return_tensors="pt")
    theirs = model.generate(**prompt, do_sample=False, max_new_tokens=12)[0]
    theirs = tokenizer.decode(theirs).removesuffix(tokenizer.eos_token)
    passed.append(verdict(reply["text"] == theirs, f"the reply is transformers': {reply['continuation']!r}"))

    for flags in ([], ["--format", "nvfp4", "--out", scratch / "nvfp4"]):
        export = gpt("export", *commands["export"], *flags)
        name, folder, size = export["format"], Path(export["out"]), export["bytes"] / 2**20
        passed.append(verdict(size <= MOST_MIB[name], f"{name} takes {size:.1f} MiB"))
        ours = gpt("eval", "--model", folder, "--data", chats)["loss"]
        theirs = reply_loss(load_model(folder, torch.bfloat16), load_tokenizer(folder), conversations)
        passed.append(agree(f"loss of the {name} export", ours, theirs, EXPORT_TOLERANCE * ours))
    return passed


def check_small_models(gpt: Gpt, scratch: Path) -> list[bool]:
    """What train saves from a size must load with its tokenizer, and so must every architecture's exports."""
    passed = []
    (text := scratch / "text.txt").write_text(TEXT, "utf-8")
    for size, vocabulary in [("tiny", 256), ("llama-tiny", 256), ("tiny", 50257), ("llama-tiny", 50304)]:
        out, flags = scratch / f"{size}-{vocabulary}", ["--layers", 1, "--steps", 3, "--batch", 2, "--lr", 0.01]
        gpt("train", "--model", size, "--vocabulary", vocabulary, "--data", text, "--out", out, *flags)
        theirs = mean_loss(load_model(out), AutoTokenizer.from_pretrained(out)(TEXT, verbose=False)["input_ids"], 64)
        passed.append(agree(f"loss of {out.name}", gpt("eval", "--model", out, "--data", text)["loss"], theirs))
    for source in sorted((ROOT / "model" / "testdata").glob("*/expected.json")):
        ids = json.loads(source.read_text())["rows"][0]["ids"]
        (tokens := scratch / "tokens.bin").write_bytes(torch.tensor(ids, dtype=torch.int32).numpy().tobytes())
        for name in ("bf16", "fp8", "nvfp4"):
            out = scratch / f"{source.parent.name}-{name}"
            gpt("export", "--model", source.parent, "--format", name, "--out", out)
            ours = gpt("eval", "--model", out, "--data", tokens, "--token-format", "uint32")["loss"]
            if name == "bf16":
                passed.append(agree(f"loss of {out.name}", ours, mean_loss(load_model(out), ids, 64)))
            else:
                theirs = mean_loss(load_model(out, torch.bfloat16), ids, 64)
                passed.append(agree(f"loss of {out.name}", ours, theirs, EXPORT_TOLERANCE))
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--full", action="store_true", help="train for all of the README's steps")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, torch.no_grad():
        gpt = Gpt.build(Path(name))
        passed = check_readme(gpt, Path(name), args.full) + check_small_models(gpt, Path(name))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
