"""A backbone and a head as one module: raw inputs to scores."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib import metadata
from typing import Any, Self

import torch
from torch import Tensor, nn

from nystrom import __version__
from nystrom.backbones import Backbone, ColumnWise, Custom, Identity
from nystrom.backbones.columns.scaling import plain_scaling, stage_scaling
from nystrom.backbones.columns.stage import ColumnStage, with_role
from nystrom.core.checkpoints import FORMAT, KEY, NETWORK_PREFIX, stored_state
from nystrom.core.errors import InputError
from nystrom.core.precision import with_users_precision
from nystrom.core.slots import SlotModule, parts_of
from nystrom.core.sources import Source
from nystrom.core.spec import build, describe
from nystrom.data import Schema
from nystrom.data.rows.mixed import plain_columns
from nystrom.examples import Examples
from nystrom.features import Nystrom
from nystrom.features.whitened import without_held_mixings
from nystrom.heads import Head
from nystrom.kernels.base import needs_nonnegative_inputs
from nystrom.model.calibration_data import CalibrationData


class Network(SlotModule):
    """``head(backbone((columns(x) - input_shift) * input_scale))``. Only tables pass the columns and the scaling.

    Under a trained backbone the landmarks are kept as raw inputs and pass it together with each batch.
    """

    input_shift: Tensor
    input_scale: Tensor
    landmark_inputs: Tensor
    #: The sorted rows of the training source that ``landmark_inputs`` are.
    landmark_rows: Tensor
    #: If the head was solved again with the validation rows: their hashes, and the outputs that they had before.
    validation_hashes: Tensor
    validation_outputs: Tensor

    def __init__(self, backbone: Backbone, head: Head, schema: Schema) -> None:
        super().__init__()
        self.backbone, self.head, self.schema = backbone, head, schema
        self.columns, self.evidence = ColumnStage(), CalibrationData()
        self.task = schema.to_task()
        self._landmarks_stale = False
        for name in ("input_shift", "input_scale", "landmark_inputs", "landmark_rows"):
            self.slot(name)
        for name in ("validation_hashes", "validation_outputs"):
            self.slot(name, optional=True)

    @property
    def classes(self) -> list[Any]:
        """The class names, sorted, in the order of the logits; empty for regression."""
        return list(self.schema.classes)

    @property
    def device(self) -> torch.device:
        return self.input_shift.device

    def preprocess(self, inputs: Any) -> Tensor:
        """Turn a frame, an array, or a list of texts, images or paths into the tensor that the model takes."""
        return self.schema.preprocess(inputs)

    def fit_scaling(self, inputs: Examples | Source) -> None:
        """Fit a table's column stage, and standardise its features. Nothing becomes negative for chi2."""
        if self.schema.kind != "table" and not self.schema.has_column_stage:
            return
        given, device = Examples.of(inputs), self.device
        if device.type == "mps":
            # The sums are float64, which Apple's GPUs lack.
            self.cpu().fit_scaling(inputs)
            self.to(device)
            return
        data = Examples(plain_columns(given.source), torch.cat([given.rows, given.unlabeled]))
        if given.groups is not None:
            # Copies that are held out together count once, so that a repeated row is a row of weight 2.
            data = data.distinct()
        centred = not needs_nonnegative_inputs(self.head)
        if self.schema.has_column_stage:
            self.columns.fit(data, self.schema.fields, indices=self.head.takes_indices and self._head_sees_columns)
            shift, scale = stage_scaling(data, self.columns, self.schema.fields, centred=centred)
        else:
            shift, scale = plain_scaling(data, centred=centred)
        self.fill("input_shift", shift.to(device, torch.float32))
        self.fill("input_scale", scale.to(device, torch.float32))

    @property
    def _head_sees_columns(self) -> bool:
        return bool(self.schema.blocks) or (self.schema.kind == "table" and type(self.backbone) is Identity)

    @property
    def index_features(self) -> Tensor | None:
        """Marks the features that hold a category's index; None unless there are any."""
        if not len(self.columns.indexed) or (column_ids := self.column_ids) is None:
            return None
        marks = torch.zeros(len(column_ids), dtype=torch.bool)
        marks[len(self.input_scale) - len(self.columns.indexed) : len(self.input_scale)] = True
        return marks

    @property
    def time_features(self) -> Tensor | None:
        """Marks the features that count time; None unless the head sees a table's columns."""
        if not self.columns.fitted or (column_ids := self.column_ids) is None:
            return None
        marks = torch.zeros(len(column_ids), dtype=torch.bool)
        marks[: len(self.columns.numbers)] = with_role(self.schema.fields, "time")[self.columns.numbers.cpu()]
        return marks

    @property
    def column_ids(self) -> Tensor | None:
        """For each feature that the head sees, the table's column that it comes from; None unless there is one."""
        if not self._head_sees_columns:
            return None
        owners = torch.tensor(self.schema.column_of_each_input, dtype=torch.long)
        owners = owners[self.columns.sources.cpu()] if self.columns.fitted else owners
        if not isinstance(self.backbone, ColumnWise):
            return owners
        return torch.cat([owners, len(self.schema.columns) + torch.repeat_interleave(self.backbone.widths.cpu())])

    def scaled(self, x: Tensor) -> Tensor:
        """Return the features of a table's plain columns."""
        return (self.columns(x) - self.input_shift) * self.input_scale if self.input_scale.numel() else x

    def embed(self, x: Tensor) -> Tensor:
        """Return the features that the head sees."""
        if self.input_scale.numel():
            self._check_shape(x)
            plain = len(self.columns.median)
            x = torch.cat([self.scaled(x[:, :plain]), x[:, plain:]], 1) if self.schema.blocks else self.scaled(x)
        return with_users_precision(self.backbone, x)

    def sample_inputs(self) -> Tensor:
        """Return the rows of a training table that the calibration data keeps, without any texts and images."""
        values = self.evidence.plain_inputs if self.schema.blocks else self.evidence.sample.values
        return values.masked_fill(values == torch.finfo(torch.float32).max, torch.nan)

    def sample_features(self) -> Tensor:
        """Return the features of the training rows that the calibration data keeps."""
        return self.embed(self.sample_inputs()) if self.schema.kind == "table" else self.evidence.sample.values.float()

    def exact_sample_features(self) -> Tensor:
        """Do the same without rounding the features of plain columns, which would turn one index into another."""
        features = self.sample_features()
        if not self.evidence.plain_inputs.numel():
            return features
        return torch.cat([self.scaled(self.sample_inputs()), features[:, len(self.input_scale) :]], 1)

    def anchored_maps(self) -> list[Nystrom]:
        """Return the maps whose landmarks are rows of the training data."""
        return [part for part in parts_of(self.head, Nystrom) if part.rows.numel()]

    def keep_landmarks(self, inputs: Source) -> None:
        """Store the raw landmarks, taking ``inputs`` to be the source whose features the head was given."""
        if maps := self.anchored_maps():
            self.fill("landmark_rows", torch.cat([part.rows for part in maps]).unique())
            self.fill("landmark_inputs", inputs[self.landmark_rows.cpu()].to(self.device))

    def set_thresholds(self, thresholds: list[float]) -> None:
        self.schema = replace(self.schema, thresholds=thresholds)
        self.task = self.schema.to_task()

    def keep_validation(self, inputs: Examples, outputs: Tensor) -> None:
        """Store the ``outputs`` for validation rows that the head is about to be fitted to."""
        self.fill("validation_hashes", inputs.hashes().to(self.device))
        self.fill("validation_outputs", outputs)

    def kept_outputs(self, inputs: Examples) -> Tensor | None:
        """Return the outputs of ``keep_validation``, if ``inputs`` are those very rows."""
        same = len(inputs) == len(self.validation_hashes) and self.validation_hashes.cpu().equal(inputs.hashes())
        return self.validation_outputs if same else None

    def _check_shape(self, x: Tensor) -> None:
        if tuple(x.shape[1:]) != tuple(self.schema.shape):
            raise InputError(
                f"The model takes rows of shape {tuple(self.schema.shape)}, but these have {tuple(x.shape[1:])}. "
                "Pass the inputs through preprocess()."
            )

    def forward(self, x: Tensor) -> Tensor:
        self._check_shape(x)
        if not (self.training and self.backbone.trainable and self.landmark_inputs.numel()):
            return self.head(self.embed(x))
        self._landmarks_stale = True
        features = self.embed(torch.cat([x, self.landmark_inputs]))
        with ExitStack() as stack:
            for part in self.anchored_maps():
                stack.enter_context(part.following(self._landmarks_of(part, features[len(x) :])))
            return self.head(features[: len(x)])

    def _landmarks_of(self, part: Nystrom, features: Tensor) -> Tensor:
        return features[torch.searchsorted(self.landmark_rows, part.rows)]

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self._landmarks_stale and not mode:
            self._landmarks_stale = False
            with torch.no_grad():
                features = self.embed(self.landmark_inputs)
            for part in self.anchored_maps():
                part.anchor(self._landmarks_of(part, features))
        return self

    def description(self) -> dict[str, Any]:
        """Return the plain data from which, with the state dict, ``restore_network`` makes this network again."""
        parts = {"backbone": describe(self.backbone), "head": describe(self.head), "schema": self.schema.to_dict()}
        return {"format": FORMAT, "version": __version__, **parts}

    def checkpoint(self, provenance: Mapping[str, Any]) -> dict[str, Any]:
        """Return the content of a Lightning checkpoint of this network, with ``provenance`` beside its description."""
        state = without_held_mixings(self, self.state_dict())
        return {
            "state_dict": {NETWORK_PREFIX + key: value.cpu() for key, value in state.items()},
            KEY: {**provenance, **self.description()},
            "pytorch-lightning_version": metadata.version("lightning"),
            "epoch": 0,
            "global_step": 0,
            "optimizer_states": [],
            "lr_schedulers": [],
        }


def restore_network(
    checkpoint: dict[str, Any],
    allow_import: Sequence[str] = (),
    kind: type[Network] = Network,
    backbone: nn.Module | None = None,
) -> Network:
    """Return the network in a checkpoint's content, in evaluation mode.

    Args:
        backbone: A module like the user's own that the network was fitted with, which then gets its weights.
    """
    about = checkpoint[KEY]
    try:
        built, head = build(about["backbone"], allow_import), build(about["head"], allow_import)
        if isinstance(built, Custom):
            named = about.get("config", {}).get("model", {}).get("backbone")
            built.use(build(named, allow_import) if backbone is None else backbone)
        network = kind(built, head, Schema.from_dict(about["schema"])).eval()
        network.load_state_dict(stored_state(checkpoint))
    except (KeyError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"The checkpoint's weights do not match the model that it describes ({cause}). Install the versions of "
            "nystrom and of the backbone's library that it was fitted with, or fit the model again."
        ) from error
    return network.eval()
