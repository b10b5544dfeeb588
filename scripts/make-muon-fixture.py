#!/usr/bin/env python3
"""Write tests/testdata/muon.safetensors: a few steps of torch.optim.Muon on small random matrices.

    scripts/make-muon-fixture.py

It needs Python's torch and safetensors, and no GPU. For each matrix NAME there are:

    NAME.weights  the weight at the start, and after each step
    NAME.grads    each step's gradient
    NAME.noise    BF16's error: the relative distance of each step's change from the same step in float64
"""

import math
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

PATH = Path(__file__).resolve().parent.parent / "tests" / "testdata" / "muon.safetensors"
RATE, DECAY, MOMENTUM = 0.02, 0.1, 0.95
# The size of each step's gradients. At zero, the momentum alone moves the weight.
SIZES = (1.0, 0.01, 0.0, 3.0)
SHAPES = {
    "tall": (32, 16),
    "wide": (16, 24),
    "square": (16, 16),
    "nearly square": (15, 13),
    "awkward wide": (5, 17),
    "awkward tall": (19, 3),
    "row": (1, 9),
    "zero": (4, 8),
}


def exact_change(weight: Tensor, direction: Tensor) -> Tensor:
    """Return a step's change of weight, from what five Newton-Schulz steps do to each singular value."""
    left, values, right = torch.linalg.svd(direction / direction.norm().clamp(min=1e-7), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    return -RATE * (DECAY * weight + 0.2 * math.sqrt(max(weight.shape)) * (left * values) @ right)


def train(name: str, shape: tuple[int, int]) -> dict[str, Tensor]:
    weight = torch.nn.Parameter(0.1 * torch.randn(shape))
    solver = torch.optim.Muon([weight], lr=RATE, weight_decay=DECAY, momentum=MOMENTUM, adjust_lr_fn="match_rms_adamw")
    grads = torch.stack([torch.randn(shape) * size * (name != "zero") for size in SIZES])
    weights, noise, moment = [weight.detach().clone()], [], torch.zeros(shape, dtype=torch.float64)
    for grad in grads:
        weight.grad = grad.clone()
        solver.step()
        weights.append(weight.detach().clone())
        moment = moment.lerp(grad.double(), 1 - MOMENTUM)
        exact = exact_change(weights[-2].double(), grad.double().lerp(moment, MOMENTUM))
        noise.append((weights[-1].double() - weights[-2] - exact).norm() / exact.norm())
    return {
        f"{name}.weights": torch.stack(weights),
        f"{name}.grads": grads,
        f"{name}.noise": torch.stack(noise).float(),
    }


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(1)
    tensors: dict[str, Tensor] = {}
    for name, shape in SHAPES.items():
        tensors |= train(name, shape)
    save_file(tensors, PATH, metadata={"torch": torch.__version__})


if __name__ == "__main__":
    main()
