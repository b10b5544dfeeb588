#!/usr/bin/env python3
"""Hold examples/minilm against Hugging Face's transformers.

    scripts/minilm.py expect          rewrites the embeddings that its test expects
    scripts/minilm.py bench PROGRAM   prints sentences a second, for the built example and for PyTorch

It needs Python's torch and transformers.
"""

import argparse
import json
import random
import subprocess
import time
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from transformers import AutoModel, AutoTokenizer

EXPECTED = Path(__file__).resolve().parent.parent / "examples/minilm/testdata/expected.json"
SENTENCES = [
    "Coral.",
    "Soft corals have eight tentacles on every polyp.",
    "How many bits does a weight really need?",
    "The ferry was late, so we ate lunch on the quay and watched the gulls steal from a fishing boat.",
    "func main() { fmt.Println(42) }",
    "Naïve café owners in Zürich rarely quantize anything.",
    (
        "A padded batch must give each sentence the vector that it would get alone, however long its neighbours are, "
        "and that holds only if no token attends to the padding and the mean leaves it out."
    ),
    "no",
]


def embed(model: Any, sentences: list[list[int]]) -> Any:
    """Return the unit mean of each sentence's tokens, from ids on the host to vectors on the host."""
    longest = max(len(ids) for ids in sentences)
    ids = torch.tensor([row + [0] * (longest - len(row)) for row in sentences])
    mask = torch.arange(longest) < torch.tensor([len(row) for row in sentences])[:, None]
    return embed_padded(model, ids, mask)


def embed_padded(model: Any, ids: Any, mask: Any) -> Any:
    with torch.inference_mode():
        ids, mask = ids.to(model.device), mask.to(model.device)
        states = model(input_ids=ids, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[..., None]).sum(1, dtype=torch.float32)).cpu()


def expect(folder: str) -> None:
    sentences = AutoTokenizer.from_pretrained(folder)(SENTENCES)["input_ids"]
    vectors = embed(AutoModel.from_pretrained(folder, dtype=torch.float32).eval(), sentences).tolist()
    rows = [
        json.dumps({"text": text, "ids": ids, "vector": [round(value, 6) for value in vector]}, separators=(",", ":"))
        for text, ids, vector in zip(SENTENCES, sentences, vectors, strict=True)
    ]
    EXPECTED.write_text("[\n" + ",\n".join(rows) + "\n]\n")


def best_rate(model: Any, ids: Any, mask: Any) -> float:
    """Time as the example does: the best of two seconds' turns, after the first."""
    embed_padded(model, ids, mask)
    times: list[float] = []
    while len(times) < 4 or sum(times) < 2:
        start = time.perf_counter()
        embed_padded(model, ids, mask)
        times.append(time.perf_counter() - start)
    return len(ids) / min(times)


def bench(folder: str, program: str, device: str, batch: int, tokens: int) -> None:
    draw = random.Random(1)
    lengths = [tokens] + [draw.randint(tokens // 2, tokens) for _ in range(batch - 1)]
    ids = torch.randint(1000, 30000, (batch, tokens), generator=torch.Generator().manual_seed(1))
    mask = torch.arange(tokens) < torch.tensor(lengths)[:, None]
    lines = "\n".join(json.dumps(row[:length]) for row, length in zip(ids.tolist(), lengths, strict=True))
    print(f"sentences a second, in batches of {batch} with {tokens // 2} to {tokens} tokens, on {device}")
    for recipe in ("fp32", "bf16", "fp8-rowwise"):
        command = [program, folder, "--bench", f"--recipe={recipe}", f"--device={device}", f"--batch={batch}"]
        rate = subprocess.run(command, input=lines, stdout=subprocess.PIPE, text=True, check=True).stdout
        print(f"ours {recipe}: {rate.strip()}", flush=True)
    for dtype in (torch.float32, torch.bfloat16):
        model = AutoModel.from_pretrained(folder, dtype=dtype, add_pooling_layer=False).eval().to(device)
        print(f"PyTorch {dtype}: {best_rate(model, ids, mask):.1f}", flush=True)
    if device != "cpu":
        compiled = torch.compile(model, mode="reduce-overhead")
        print(f"PyTorch {dtype}, compiled: {best_rate(compiled, ids, mask):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["expect", "bench"])
    parser.add_argument("program", nargs="?", default="minilm")
    parser.add_argument("--folder", help="default: all-MiniLM-L6-v2, from the hub")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--tokens", type=int, default=128)
    args = parser.parse_args()
    files = ["config.json", "model.safetensors", "tokenizer*.json"]
    folder = args.folder or snapshot_download("sentence-transformers/all-MiniLM-L6-v2", allow_patterns=files)
    if args.action == "expect":
        expect(folder)
    else:
        bench(folder, args.program, args.device, args.batch, args.tokens)


if __name__ == "__main__":
    main()
