#!/usr/bin/env python3
"""Time generation from SmolLM2-135M's exports beside llama.cpp, on this CPU, and print each one's loss and memory.

    scripts/generation.py GPT YARDSTICKS TEXT [--turns 3]

GPT is a built examples/gpt. YARDSTICKS is the folder that holds llama_cpp_cpu.py, whose
packages this Python needs. TEXT is English: its start is the prompt, and gives the loss.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmark import run_json

MODEL = "HuggingFaceTB/SmolLM2-135M"
PEERS = {"bf16": "BF16", "fp8": "Q8_0", "nvfp4": "Q4_0"}
TOKENS, PROMPT, LOSS_BYTES = 128, 256, 50_000


def sample(gpt: str, folder: str, *flags: str) -> tuple[dict[str, Any], float]:
    """Return the command's result, and the most MiB that its process held."""
    command = [gpt, "sample", "--model", folder, "--device", "cpu", "--json", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        assert process.stdout is not None
        text = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"{' '.join(command)} failed")
    return json.loads(text), usage.ru_maxrss / 1024


def measure(gpt: str, folder: str, text: str) -> list[float]:
    """Return tokens a second while generating and while reading a prompt, and the peak MiB."""
    # The first token counts as the prompt's.
    written, first_peak = sample(gpt, folder, "--prompt", "Once", "--tokens", str(TOKENS + 1))
    if len(written["ids"]) <= TOKENS:
        sys.exit(f"{folder} ended its text after {len(written['ids'])} tokens")
    read, second_peak = sample(gpt, folder, "--prompt", text[: 8 * PROMPT], "--context", str(PROMPT), "--tokens", "1")
    return [written["tokens_per_s"], read["prompt_tokens_per_s"], max(first_peak, second_peak)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gpt", type=Path)
    parser.add_argument("yardsticks", type=Path)
    parser.add_argument("text", type=Path)
    parser.add_argument("--turns", type=int, default=3)
    args = parser.parse_args()
    gpt, text = str(args.gpt.resolve()), args.text.read_text(encoding="utf-8")[:LOSS_BYTES]
    with tempfile.TemporaryDirectory() as root:
        data = Path(root, "text.txt")
        data.write_text(text, encoding="utf-8")
        peers = run_json([sys.executable, str(args.yardsticks / "llama_cpp_cpu.py")])
        print("| Export | File, MiB | Peak, MiB | Loss | Generating | llama.cpp | Ratio | Prompt | llama.cpp | Ratio |")
        print("|---" * 10 + "|")
        for (name, peer_name), peer in zip(PEERS.items(), peers, strict=True):
            assert str(peer["format"]) == peer_name
            folder, head = f"{root}/{name}", ["--head"] * (name != "bf16")
            (file,) = run_json([gpt, "export", "--model", MODEL, "--format", name, "--out", folder, "--json", *head])
            turns = [measure(gpt, folder, text) for _ in range(args.turns)]
            writes, reads, peak = map(max, zip(*turns, strict=True))
            scoring = ["--data", str(data), "--context", "1024", "--batch", "1", "--device", "cpu", "--json"]
            (score,) = run_json([gpt, "eval", "--model", folder, *scoring])
            print(
                f"| {name} | {file['bytes'] / 2**20:.0f} | {peak:.0f} | {score['loss']:.4f} "
                f"| {writes:.0f} | {peer['generation']} ({peer_name}) | {writes / peer['generation']:.2f} "
                f"| {reads:.0f} | {peer['prompt']} | {reads / peer['prompt']:.2f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
