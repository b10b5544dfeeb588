#!/usr/bin/env python3
"""Write model/testdata: small random Llama and Qwen folders, with what transformers computes from them.

It needs Python's torch, transformers and safetensors. Beside each model, expected.json has two rows of
tokens, their loss and a greedy continuation, and gradients.safetensors has that loss's gradients.
"""

import json
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import AutoConfig, AutoModelForCausalLM

OUT = Path(__file__).resolve().parent.parent / "model" / "testdata"
ROWS, CONTEXT, VOCABULARY, PROMPT, NEW_TOKENS = 2, 40, 96, 5, 12
SHAPE = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 64,
    "bos_token_id": None,
    "eos_token_id": None,
}
# Of a head's four pairs, this leaves the first alone, blends the second and slows the others.
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 48,
}


@dataclass(frozen=True)
class Fixture:
    name: str
    model_type: str
    dtype: torch.dtype
    settings: dict[str, Any]
    shard_size: str = "1GB"


FIXTURES = [
    Fixture("llama3", "llama", torch.bfloat16, {"rope_parameters": LLAMA3_ROPE, "rms_norm_eps": 1e-5}, "30KB"),
    Fixture(
        "llama-biased",
        "llama",
        torch.bfloat16,
        {"attention_bias": True, "mlp_bias": True, "num_hidden_layers": 1, "num_key_value_heads": 4},
    ),
    Fixture("qwen2", "qwen2", torch.float16, {"tie_word_embeddings": True, "rope_theta": 1e6}),
    Fixture("qwen3", "qwen3", torch.float32, {"tie_word_embeddings": True, "head_dim": 16, "num_key_value_heads": 1}),
]


def save_random_model(fixture: Fixture, folder: Path) -> None:
    """Weights are large, and gains and biases random, so that a mistake anywhere moves the loss."""
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(fixture.model_type, **SHAPE | fixture.settings))
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            parameter.normal_(mean=1.0 if "norm" in name else 0.0, std=0.25)
    model.to(fixture.dtype).save_pretrained(folder, max_shard_size=fixture.shard_size)


def save_expected(folder: Path) -> None:
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    ids = torch.randint(VOCABULARY, (ROWS, CONTEXT + 1))
    counts = torch.rand(ids.shape) < 0.7
    loss = model(ids, labels=ids.masked_fill(~counts, -100)).loss
    loss.backward()
    save_file({name: parameter.grad for name, parameter in model.named_parameters()}, folder / "gradients.safetensors")
    greedy = model.generate(ids[:1, :PROMPT], do_sample=False, max_new_tokens=NEW_TOKENS)[0]
    expected = {
        "rows": [{"ids": row, "counts": marks} for row, marks in zip(ids.tolist(), counts.tolist(), strict=True)],
        "loss": loss.item(),
        "prompt": greedy[:PROMPT].tolist(),
        "greedy": greedy[PROMPT:].tolist(),
    }
    (folder / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    for seed, each in enumerate(FIXTURES):
        torch.manual_seed(seed)
        shutil.rmtree(OUT / each.name, ignore_errors=True)
        save_random_model(each, OUT / each.name)
        save_expected(OUT / each.name)
