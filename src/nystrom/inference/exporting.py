"""Writing a network as a file that runs without this package, once that file has been seen to give its outputs."""

import copy
import importlib.util
import io
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from nystrom import __version__
from nystrom.backbones.images.base import ImageBackbone
from nystrom.core.errors import InputError
from nystrom.core.files import replacing
from nystrom.inference.folding import fold_network
from nystrom.inference.probes import probes
from nystrom.model.network import Network

Runner = Callable[[Tensor], Tensor]

_BATCH_SIZES = (1, 2, 7)
_TOLERANCE = 1e-3
_ONNX_PACKAGES = ("onnx", "onnxruntime", "onnxscript")


def export(network: Network, path: str | os.PathLike[str]) -> Path:
    """Write the folded network as ONNX (``.onnx``) or as a ``torch.export`` program (``.pt2``), and return the path.

    The file takes any number of rows, and carries the class names and the preprocessing as JSON. It replaces
    ``path`` only after it has been run at several batch sizes and has agreed with the network.
    """
    path = Path(path)
    writers = {".onnx": _write_onnx, ".pt2": _write_program}
    if (write := writers.get(path.suffix.lower())) is None:
        raise InputError(f"Cannot tell a format from the name {path}. End it in .onnx or .pt2.")
    if write is _write_onnx and (missing := [name for name in _ONNX_PACKAGES if not importlib.util.find_spec(name)]):
        raise InputError(f"ONNX export needs {', '.join(missing)}. Run: pip install {' '.join(missing)}")
    if network.training or not network.head.output_scale.is_cpu:
        network = copy.deepcopy(network).eval().cpu()
    folded, rows = fold_network(network), probes(network, sum(_BATCH_SIZES))
    for part in folded.modules():
        if isinstance(part, ImageBackbone):
            part._run_until = partial(_run_past, part)  # type: ignore[method-assign]
    about = {"classes": network.classes, "preprocessing": network.schema.to_dict(), "nystrom_version": __version__}
    with replacing(path) as draft, _quiet():
        # Tracing takes sizes of 0 and 1 for constants, so the example has more rows.
        program = torch.export.export(folded, (rows[:3].clone(),), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
        _check(write(program, draft, {key: json.dumps(value) for key, value in about.items()}), network, rows)
    return path


def _run_past(backbone: ImageBackbone, layer: str, x: Tensor) -> Tensor:
    """Return a layer's output. A backbone stops there by raising, which the tracer cannot follow."""
    outputs = []

    def keep(module: nn.Module, inputs: Any, output: Any) -> None:
        outputs.append((output if isinstance(output, Tensor) else output[0]).clone())

    with backbone.body.get_submodule(layer).register_forward_hook(keep):
        backbone.run(x)
    return outputs[0]


def _write_program(program: torch.export.ExportedProgram, path: Path, metadata: dict[str, str]) -> Runner:
    # The file has no use for the example rows, or for stack traces with the paths of this machine.
    program.example_inputs = None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    with path.open("wb") as file:
        torch.export.save(program, file, extra_files=metadata)
    with path.open("rb") as file:
        return torch.export.load(file).module()


def _write_onnx(program: torch.export.ExportedProgram, path: Path, metadata: dict[str, str]) -> Runner:
    import onnxruntime

    names = {"input_names": ["input"], "output_names": ["scores"], "dynamic_shapes": ({0: "batch"},)}
    converted = torch.onnx.export(program, dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    assert converted is not None
    # These hold stack traces too.
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()
    converted.model.metadata_props.update(metadata)
    path.write_bytes(converted.model_proto.SerializeToString())
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return lambda x: torch.from_numpy(session.run(None, {"input": x.numpy()})[0])


@torch.no_grad()
def _check(run: Runner, network: Network, rows: Tensor) -> None:
    expected = network(rows)
    # An ill-conditioned read-out magnifies rounding. What it makes of a nudge to the input shows by how much.
    rounding = (network(rows * (1 + 2**-22)) - expected).abs().amax(1).median()
    allowed = float(_TOLERANCE * (expected - network.head.output_shift).abs().max() + 20 * rounding)
    allowed += 1e-6 * float(expected.abs().max())
    for batch, wanted in zip(rows.split(list(_BATCH_SIZES)), expected.split(list(_BATCH_SIZES)), strict=True):
        found = run(batch)
        gap = float((found - wanted).abs().max()) if found.shape == wanted.shape else float("inf")
        if not gap <= allowed:
            raise InputError(
                f"The exported model differs from the trained one by {gap:.3g} on a batch of {len(batch)}, so it was "
                "not kept. Try the other format (.onnx or .pt2), or predict from the checkpoint."
            )


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporters, which report routine matters by warnings, by logging and by printing."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
