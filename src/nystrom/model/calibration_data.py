"""What a network keeps of its training data, so that it can say how sure it is, and why."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.slots import SlotModule
from nystrom.tasks import Task
from nystrom.uncertainty.conformal import Conformal
from nystrom.uncertainty.estimates import Estimate, estimate
from nystrom.uncertainty.novelty import Novelty
from nystrom.uncertainty.quantiles import Residuals

LABELLING_ADVICE = (
    "Label a few rows of each class, on the sheet of `nystrom suggest` or in the data, and fit again with them."
)


class KeptRows(SlotModule):
    """Labelled rows: their ids, their targets, and some ``values`` for each."""

    #: The ids as the bytes of a JSON list.
    names: Tensor
    targets: Tensor
    values: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("names", "targets", "values"):
            self.slot(name, optional=True)

    def keep(self, ids: Sequence[str], targets: Tensor, values: Tensor) -> None:
        self.fill("names", torch.frombuffer(bytearray(json.dumps(list(ids)).encode()), dtype=torch.uint8))
        self.fill("targets", targets)
        self.fill("values", values)

    @property
    def ids(self) -> list[str]:
        return json.loads(self.names.cpu().numpy().tobytes() or b"[]")

    @property
    def count(self) -> int:
        return len(self.targets)


class CalibrationData(SlotModule):
    """Filled when a fit ends. Prediction itself needs none of it.

    Attributes:
        sample: Training rows: a table's inputs, or the features of anything else.
        held_out: Rows that chose nothing about the model, with the outputs that they got.
        suspects: The training rows whose targets agree least with their outputs, the worst first.
        baseline: The (c,) outputs of the model that ignores its inputs.
        groups: For each ``held_out`` row, the group of rows that it depends on.
        weights: For each ``held_out`` row, the weight that the user gave it; empty if all count alike.
        plain_inputs: For a table with texts or images, the other inputs of the ``sample``.
    """

    baseline: Tensor
    groups: Tensor
    weights: Tensor
    plain_inputs: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.sample, self.held_out, self.suspects = KeptRows(), KeptRows(), KeptRows()
        self.conformal, self.residuals, self.novelty = Conformal(), Residuals(), Novelty()
        for name in ("baseline", "groups", "weights", "plain_inputs"):
            self.slot(name, optional=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        # Before format 3, a pickled model kept neither.
        if "residuals" not in self._modules:
            self.residuals = Residuals()
            self.slot("plain_inputs", optional=True)
        if "weights" not in self._buffers:
            self.slot("weights", optional=True)

    @property
    def row_weights(self) -> Tensor | None:
        return self.weights.cpu() if self.weights.numel() else None

    def estimate(self, task: Task, metric: str) -> Estimate | None:
        """Return the score on the held-out rows, if there are any and they define one."""
        if not self.held_out.count:
            return None
        outputs = self.held_out.values.cpu()
        targets = self.held_out.targets.cpu()
        found = estimate(task, metric, outputs, targets, self.baseline.cpu(), self.groups.cpu(), self.row_weights)
        return found if found.is_finite else None

    @property
    def from_names_alone(self) -> bool:
        """Whether the fit has ended without a labelled training row, which leaves only a baseline."""
        return bool(self.baseline.numel()) and not self.sample.count

    def require(self, what: str, *, held_out: bool = False) -> None:
        """Refuse ``what`` unless the fit kept its training rows and, if asked, some that were held out."""
        if self.from_names_alone:
            raise InputError(f"{what} needs labelled rows, and this model had only class names. {LABELLING_ADVICE}")
        if not self.sample.count:
            raise InputError(
                f"{what} needs rows that this model did not keep: it is from the first release, was saved before its "
                "fit ended, or had --model.assess false. Fit it again, or finish its fit."
            )
        if held_out and not self.held_out.count:
            raise InputError(
                f"{what} needs labelled rows that were held out, and this model's fit had none. "
                "Fit it again with two or more labels per class, or with --data.val_fraction 0.2."
            )
