#!/usr/bin/env python3
"""Time, through PyTorch, what single kernels are judged against: a large copy, and cuDNN's causal attention."""

import statistics
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

# batch, heads, tokens, head width
ATTENTION = {"10m": (64, 6, 256, 64), "124m": (32, 12, 1024, 64), "1.3b": (16, 16, 1024, 128)}


def microseconds(work: Callable[[], object], repeats: int = 8) -> float:
    """Return the median time of one call, replayed in a graph so that Python's own cost is left out."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(repeats):
            work()
    marks = [torch.cuda.Event(enable_timing=True) for _ in range(10)]
    for mark in marks:
        graph.replay()
        mark.record()
    torch.cuda.synchronize()
    return float(statistics.median(a.elapsed_time(b) for a, b in pairwise(marks))) * 1000 / repeats


def attend(inputs: list[torch.Tensor], grad: torch.Tensor) -> None:
    """Run attention forward and backward."""
    leaves = [t.detach().requires_grad_() for t in inputs]
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        out = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=True)
    torch.autograd.grad(out, leaves, grad)


def main() -> None:
    source = torch.randn(2**30, device="cuda", dtype=torch.bfloat16)
    # In a graph, copy_ would go to the copy engine, which is slower than a kernel.
    took = microseconds(partial(torch.neg, source, out=torch.empty_like(source)))
    print(f"copy of 2 GiB: {2 * source.nbytes / took / 1000:.0f} GB/s")
    for size, shape in ATTENTION.items():
        *inputs, grad = (torch.randn(shape, device="cuda", dtype=torch.bfloat16) for _ in range(4))
        print(f"cuDNN attention, {size}, forward and backward: {microseconds(partial(attend, inputs, grad)):.0f} µs")


if __name__ == "__main__":
    main()
