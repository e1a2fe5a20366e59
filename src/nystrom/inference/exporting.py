"""Writing a network as a file that runs without this package, once that file has been seen to give its outputs."""

import copy
import importlib.util
import io
import json
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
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
from nystrom.core.folding import frozen_copy
from nystrom.core.precision import full_precision
from nystrom.data.rows.images import describe_steps
from nystrom.inference.assessment import Assessment, quantile_levels
from nystrom.inference.folding import fold_around_features
from nystrom.inference.probes import probes
from nystrom.inference.raw_onnx import RawColumns
from nystrom.model.network import Network
from nystrom.tasks import Task

#: Gives a file's outputs for a tensor of rows.
Runner = Callable[[Tensor], Sequence[Tensor]]

USUAL_COVERAGE = 0.9
_BATCH_SIZES = (1, 2, 7)
_TOLERANCE = 1e-3
#: Sets and novelty move in steps, so rounding may change this much of them on average.
_STEP_TOLERANCE = 0.05
_ONNX_PACKAGES = ("onnx", "onnxruntime", "onnxscript")


def export(
    network: Network,
    path: str | os.PathLike[str],
    *,
    raw: bool = False,
    coverage: float | None = None,
    novelty: bool | None = None,
    quantiles: float | Sequence[float] | None = None,
) -> Path:
    """Write the folded network as ONNX (``.onnx``) or as a ``torch.export`` program (``.pt2``), and return the path.

    The file takes any number of rows, and carries the class names and the preprocessing as JSON. It replaces
    ``path`` only after it has been run at several batch sizes and has agreed with the network.

    Args:
        raw: Take a table's named columns in place of one tensor. ONNX only.
        coverage: After ``scores``, give a ``set``, or ``lower`` and ``upper``, that hold the truth this often; 0 gives
            none. Left out, ONNX gets them at 0.9 if the model has the rows for that.
        novelty: Give ``novelty`` last. Left out, ONNX gets it if the model has the rows for that.
        quantiles: Before that, give ``quantile:LEVEL`` for each of these levels.
    """
    path, suffix = Path(path), Path(path).suffix.lower()
    if suffix not in (".onnx", ".pt2"):
        raise InputError(f"Cannot tell a format from the name {path}. End it in .onnx or .pt2.")
    is_onnx = suffix == ".onnx"
    if raw and not is_onnx:
        raise InputError("raw makes an ONNX model, since a .pt2 program takes no strings. End the name in .onnx.")
    if is_onnx and (missing := [name for name in _ONNX_PACKAGES if not importlib.util.find_spec(name)]):
        raise InputError(f"ONNX export needs {', '.join(missing)}. Run: pip install {' '.join(missing)}")
    if network.training or not network.head.output_scale.is_cpu:
        network = copy.deepcopy(network).eval().cpu()
    # ONNX's outputs have names. A program gives one tensor unless asked, which is what its callers expect.
    if coverage is None and is_onnx and network.evidence.conformal.supports(USUAL_COVERAGE):
        coverage = USUAL_COVERAGE
    novelty = is_onnx and network.evidence.held_out.count > 0 if novelty is None else novelty

    rows = probes(network, sum(_BATCH_SIZES)).float()
    columns = RawColumns(network.schema) if raw else None
    rows = torch.from_numpy(columns.typable(rows.numpy())) if columns else rows
    module, expected = _module_and_outputs(network, rows, coverage or None, novelty, quantile_levels(quantiles))
    about: dict[str, Any] = {
        "classes": network.classes,
        "preprocessing": network.schema.to_dict(),
        "nystrom_version": __version__,
    }
    about |= {"outputs": list(expected), "coverage": float(str(coverage)) if coverage else None}
    if network.schema.image:
        about["image_steps"] = describe_steps(network.schema.image)
    free = {0: "batch", 1: "tokens"} if network.schema.is_text else {0: "batch"}
    metadata = {key: json.dumps(value) for key, value in about.items()}
    with replacing(path) as draft, _quiet():
        # Tracing takes sizes of 0 and 1 for constants, so the example has more rows.
        sizes = dict.fromkeys(free, torch.export.Dim.DYNAMIC)
        program = torch.export.export(module, (rows[:3].clone(),), dynamic_shapes=(sizes,))
        if is_onnx:
            run = _write_onnx(program, draft, metadata, list(expected), columns, free)
        else:
            run = _write_program(program, draft, metadata)
        _check(run, network, rows, expected)
    return path


def _exported_scores(task: Task, outputs: Tensor) -> Tensor:
    """Return logits, or the predicted targets."""
    return outputs if task.classes else task.predictive_mean(outputs)


class _Exported(nn.Module):
    """A folded network that gives the outputs of any ``Assessment`` after its scores."""

    def __init__(self, network: Network, assessment: Assessment | None) -> None:
        super().__init__()
        self.folded, self.task = fold_around_features(network, absorb_scale=assessment is None), network.task
        self.assessment = assessment and frozen_copy(assessment)
        self.eval()

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        features = self.folded.features(x)
        with full_precision(features):
            outputs = self.folded.scorer(features)
        scores = _exported_scores(self.task, outputs)
        return scores if self.assessment is None else (scores, *self.assessment(x, features, outputs).values())


@torch.no_grad()
def _module_and_outputs(
    network: Network, rows: Tensor, coverage: float | None, novelty: bool, levels: Sequence[float]
) -> tuple[nn.Module, dict[str, Tensor]]:
    """Return what to trace, and what it should give for the rows."""
    assessment = Assessment(network, coverage, novelty, levels) if coverage or novelty or levels else None
    module, scores = _Exported(network, assessment), network(rows)
    outputs = {"scores": _exported_scores(network.task, scores)}
    if assessment:
        outputs |= assessment(rows, network.embed(rows), scores)
    for part in module.modules():
        if isinstance(part, ImageBackbone):
            part._run_until = partial(_run_past, part)  # type: ignore[method-assign]
    return module, outputs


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
        module = torch.export.load(file).module()
    return lambda x: [found] if isinstance(found := module(x), Tensor) else found


def _write_onnx(
    program: torch.export.ExportedProgram,
    path: Path,
    metadata: dict[str, str],
    outputs: list[str],
    columns: RawColumns | None,
    free: dict[int, str],
) -> Runner:
    import onnxruntime

    names = {"input_names": ["input"], "output_names": outputs, "dynamic_shapes": (free,)}
    converted = torch.onnx.export(program, dynamo=True, verbose=False, **names)  # type: ignore[arg-type]
    assert converted is not None
    # These hold stack traces too.
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()
    converted.model.metadata_props.update(metadata)
    path.write_bytes((columns.prepend(converted.model_proto) if columns else converted.model_proto).SerializeToString())
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    feed = partial(columns.feed, outputs=outputs) if columns else lambda rows: {"input": rows}
    return lambda x: list(map(torch.from_numpy, session.run(None, feed(x.numpy()))))


@torch.no_grad()
def _check(run: Runner, network: Network, rows: Tensor, expected: dict[str, Tensor]) -> None:
    scores = expected["scores"]
    # An ill-conditioned read-out magnifies rounding. What it makes of a nudge to the input shows by how much.
    nudged = torch.where(rows == rows.round(), rows, rows * (1 + 2**-22))
    rounding = (_exported_scores(network.task, network(nudged)) - scores).abs().amax(1).median()
    level = _exported_scores(network.task, network.head.output_shift)
    allowed = float(_TOLERANCE * (scores - level).abs().max() + 20 * rounding)
    allowed += 1e-6 * float(scores.abs().max())
    batches = zip(*map(run, rows.split(list(_BATCH_SIZES))), strict=True)
    for (name, wanted), parts in zip(expected.items(), batches, strict=True):
        found = torch.cat(parts)
        gaps = (found.double() - wanted.double()).abs() if found.shape == wanted.shape else torch.tensor(torch.inf)
        stepped = name in ("set", "novelty")
        gap = float(gaps.mean() if stepped else gaps.max())
        if not gap <= (_STEP_TOLERANCE if stepped else allowed if name == "scores" else 10 * allowed):
            raise InputError(
                f"The exported model's {name} differ from the trained one's by {gap:.3g}, so it was not kept. "
                "Try the other format (.onnx or .pt2), or predict from the checkpoint."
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
