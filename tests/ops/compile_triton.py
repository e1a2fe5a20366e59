"""Compiles every Triton kernel for the compute capabilities given, without a GPU, and prints what each needs.

It is a program of its own because a process that has started Triton's interpreter can compile nothing.
"""

import json
import re
import subprocess
import sys
import tempfile
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime import JITFunction

from nystrom.ops import reference
from nystrom.ops.cuda import distances, transforms


def call_every_kernel():
    """Sizes that are no multiples of 16 need the most registers."""
    x, z, rows = torch.ones(1, 67, 35), torch.ones(1, 45, 35), torch.ones(3, 1024)
    for distance in reference.DISTANCES:
        distances.backward(distance, distances.forward(distance, x, z), x, z, wants_x=True, wants_z=False)
    transforms.transform("hadamard", rows, transposed=False)
    transforms.transform("haar", rows, transposed=True)
    transforms.seeded_forward("haar", rows[:, :999], rows, rows=21)


def compiled_kernels(capability):
    """Return what our launchers ask Triton for on a GPU of that compute capability. Nothing is launched."""
    target, kernels = GPUTarget("cuda", capability, 32), []
    driver = SimpleNamespace(
        get_current_target=lambda: target, get_current_device=lambda: capability, get_current_stream=lambda _: 0
    )
    triton.runtime.driver.set_active(driver)
    JITFunction.__getitem__ = lambda kernel, grid: (
        lambda *args, **options: kernels.append(kernel.warmup(*args, grid=grid, **options))
    )
    call_every_kernel()
    return kernels


def resources(kernel):
    """Registers that do not fit are spilled to the stack."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        usage = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    registers, stack = re.search(r"REG:(\d+) STACK:(\d+)", usage).groups()
    target = re.search(r"\.target (sm_\d+)", kernel.asm["ptx"])[1]
    return {"name": kernel.name, "target": target, "registers": int(registers), "spilled_bytes": int(stack)}


if __name__ == "__main__":
    print(json.dumps([resources(kernel) for each in sys.argv[1:] for kernel in compiled_kernels(int(each))]))
