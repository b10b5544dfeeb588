#!/usr/bin/env python3
"""Write testdata/golden: what PyTorch, torchao and transformers compute for small random inputs.

    scripts/make-golden.py

It needs Python's torch, torchao, transformers and safetensors, and no GPU.
"""

import json
import shutil
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor
from torchao.float8 import Float8LinearConfig, convert_to_float8_training
from torchao.float8.float8_utils import amax_to_scale, to_fp8_saturated
from torchao.prototype.mx_formats.config import ScaleCalculationMode
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale
from transformers import GPT2Config, GPT2LMHeadModel

FOLDER = Path(__file__).resolve().parent.parent / "testdata" / "golden"
E4M3, E5M2, E2M1 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float4_e2m1fn_x2


def save(name: str, tensors: dict[str, Tensor]) -> None:
    path = FOLDER / f"{name}.safetensors"
    path.parent.mkdir(parents=True, exist_ok=True)
    save_file({key: tensor.detach().float().contiguous() for key, tensor in tensors.items()}, path)


def float8(x: Tensor, dtype: torch.dtype, rows: int = 0, cols: int = 0, power_of_two: bool = False) -> Tensor:
    """Cast in blocks of rows x cols, where 0 is the whole axis, and return the codes' values."""
    rows, cols = min(rows or x.shape[0], x.shape[0]), cols or x.shape[1]
    blocks = x.reshape(x.shape[0] // rows, rows, x.shape[1] // cols, cols)
    scale = amax_to_scale(blocks.abs().amax(dim=(1, 3), keepdim=True), dtype, power_of_two)
    # Products multiply by the inverse scale, which can differ from dividing in the last bit.
    return (to_fp8_saturated(blocks * scale, dtype).float() * scale.reciprocal()).reshape(x.shape)


def mx(x: Tensor, dtype: torch.dtype, mode: ScaleCalculationMode) -> Tensor:
    return MXTensor.to_mx(x, dtype, 32, mode).dequantize(torch.float32)


def nvfp4(x: Tensor) -> Tensor:
    return NVFP4Tensor.to_nvfp4(x, per_tensor_scale=per_tensor_amax_to_scale(x.abs().amax())).dequantize(torch.float32)


SCHEMES: dict[str, Callable[[Tensor], Tensor]] = {
    "e4m3": partial(float8, dtype=E4M3),
    "e5m2": partial(float8, dtype=E5M2),
    "e4m3-pow2": partial(float8, dtype=E4M3, power_of_two=True),
    "e4m3-row": partial(float8, dtype=E4M3, rows=1, power_of_two=True),
    "e4m3-1x128": partial(float8, dtype=E4M3, rows=1, cols=128, power_of_two=True),
    "e4m3-128x128": partial(float8, dtype=E4M3, rows=128, cols=128, power_of_two=True),
    "mxfp8": partial(mx, dtype=E4M3, mode=ScaleCalculationMode.RCEIL),
    "mxfp4": partial(mx, dtype=E2M1, mode=ScaleCalculationMode.FLOOR),
    "nvfp4": nvfp4,
}


def write_quantizers() -> None:
    outliers = torch.randn(4, 128)
    outliers[0, 5], outliers[3, 77], outliers[1] = 900, -350, 0
    # No wider: torchao keeps NVFP4's block scales out of E4M3's subnormals, which NVIDIA's own casts use.
    wide = torch.randn(4, 256) * torch.logspace(-6, -3, 8).repeat_interleave(32)
    wide[2, 32:64], wide[3, 128:] = 0, 0
    inputs = {"normal": torch.randn(4, 128), "outliers": outliers, "wide": wide}
    save("quantize/inputs", inputs)
    for scheme, quantize in SCHEMES.items():
        save(f"quantize/{scheme}", {name: quantize(x) for name, x in inputs.items()})


def write_linear(recipe: str) -> None:
    config = replace(Float8LinearConfig.from_recipe_name(recipe), emulate=True)
    layer = convert_to_float8_training(torch.nn.Linear(32, 48), config=config)
    # Tokens differ in size, so that a scale for each row differs from one for the tensor.
    x = (torch.randn(2, 16, 32) * torch.randn(2, 16, 1).exp()).requires_grad_()
    dy = torch.randn(2, 16, 48) / 100
    y = layer(x)
    y.backward(dy)
    given = {"x": x, "weight": layer.weight, "bias": layer.bias, "dy": dy}
    save(f"linear-{recipe}", given | {"y": y, "dx": x.grad, "dweight": layer.weight.grad, "dbias": layer.bias.grad})


def write_gpt2() -> None:
    rows, context, vocabulary = 16, 32, 50
    sizes = {"vocab_size": vocabulary, "n_positions": context, "n_embd": 16, "n_head": 2, "n_layer": 2}
    config = GPT2Config(**sizes, attn_pdrop=0.0, embd_pdrop=0.0, resid_pdrop=0.0, bos_token_id=0, eos_token_id=0)
    model = GPT2LMHeadModel(config)
    # A fresh model's biases are 0, its gains 1 and its attention even, which would hide mistakes.
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.25 * torch.randn_like(parameter)
    tokens = torch.randint(vocabulary, (rows * context + 1,))
    logits = model(tokens[:-1].view(rows, context)).logits
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, 1), tokens[1:])
    loss.backward()

    save("gpt2/model", dict(model.named_parameters()))
    save("gpt2/gradients", {name: parameter.grad for name, parameter in model.named_parameters()})
    config.save_pretrained(FOLDER / "gpt2")
    (FOLDER / "gpt2" / "expected.json").write_text(json.dumps({"loss": loss.item()}) + "\n")
    header = struct.pack("<3i", 20240520, 1, len(tokens)).ljust(1024, b"\0")  # llm.c's: magic, version, count
    (FOLDER / "gpt2" / "tokens.bin").write_bytes(header + struct.pack(f"<{len(tokens)}H", *tokens.tolist()))


def main() -> None:
    shutil.rmtree(FOLDER, ignore_errors=True)
    torch.set_num_threads(1)
    for write in write_quantizers, partial(write_linear, "tensorwise"), partial(write_linear, "rowwise"), write_gpt2:
        torch.manual_seed(1)
        write()
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "torchao", "transformers"))
    (FOLDER / "README.md").write_text(
        f"Made by `scripts/make-golden.py` from random inputs, on a CPU, with {libraries}.\n"
    )


if __name__ == "__main__":
    main()
