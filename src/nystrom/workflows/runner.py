"""Many fits in one process, which read the data, fetch a backbone and encode the images once."""

import json
import timeit
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np
from lightning import Callback

from nystrom.backbones import Backbone
from nystrom.core.errors import InputError
from nystrom.core.memory import memory_errors_explained
from nystrom.fitting.data import SplitData
from nystrom.fitting.feed import Feed
from nystrom.fitting.settings import ModelSettings
from nystrom.inference import Predictor
from nystrom.model.calibration_data import LABELLING_ADVICE
from nystrom.tracking.store import Run
from nystrom.workflows.configs import Config, flatten, merge
from nystrom.workflows.fit import fit_prepared
from nystrom.workflows.setup import Outcome, prepare_as
from nystrom.workflows.trainers import one_device, slurm_environment


class FitRunner:
    """Fits variants of one config on its data, each on one device.

    Args:
        config: Says which data to read. Variants may change the shots, the seed and the batches.
        device: Which of the GPUs to use, where there are any.
    """

    def __init__(self, config: Config, allow_import: Sequence[str] = (), device: int | None = None) -> None:
        _, data, resolved = prepare_as(ModelSettings, SplitData, config, allow_import)
        # Settings that no fit could run under are refused before the first trial.
        slurm_environment()
        self._devices = one_device(resolved["trainer"], device)
        self.data, self.allow_import = data.read(), allow_import
        self.data.rows("train")
        if not self.data.has_labels:
            raise InputError(f"There are no labels by which to tell one model from another. {LABELLING_ADVICE}")
        self.task = self.data.dataset.schema.to_task()
        self.config: Config = {**config, "seed_everything": resolved["seed_everything"]}
        if earlier := flatten(resolved).get("model.backbone.checkpoint"):
            # "latest" would come to mean this study's own runs.
            self.config = merge(self.config, {"model.backbone.checkpoint": earlier})
        self._built: dict[str, Backbone] = {}

    @property
    def metric(self) -> str:
        """The score to go by."""
        model = self.config["model"]
        return self.task.choose_metric(model.get("metric"), balanced=bool(model.get("class_weight")))

    @property
    def direction(self) -> int:
        """1 if a higher ``metric`` is better, and -1 if a lower is."""
        return self.task.directions[self.metric]

    def data_identity(self, *, test: bool) -> str:
        """Return what changes when the data does, and not when it moves; the ``test`` split may be left out."""
        return " ".join(split.identity() for name, split in self.data.dataset.splits.items() if test or name != "test")

    def data_for(self, config: Config) -> SplitData:
        """Return the rows of a variant."""
        if "class_path" in config["data"]:
            return self.data
        seed = config["data"].get("seed")
        settings = {**config["data"], "seed": config["seed_everything"] if seed is None else seed}
        return SplitData(**settings).read_from(self.data)

    @memory_errors_explained()
    def fit(
        self,
        config: Config,
        run: Run | None = None,
        *,
        data: SplitData | None = None,
        saves: bool = False,
        callbacks: Sequence[Callback] = (),
    ) -> Outcome:
        """Fit a variant, logging to ``run`` if there is one. The run stays open."""
        # Under DDP each rank would draw its own trial, and together they would train one model.
        alone = {"devices": self._devices, "num_nodes": 1, "strategy": "auto"}
        if config["trainer"].keys() & alone.keys() or self._devices not in (1, [0]):
            config = merge(config, {"trainer": alone})
        settings, _, resolved = prepare_as(ModelSettings, SplitData, config, self.allow_import)
        key = json.dumps(resolved["model"]["backbone"], sort_keys=True)
        settings.shared_backbone = self._built.get(key)
        outcome = fit_prepared(
            (settings, data or self.data_for(config), resolved),
            open_run=lambda: nullcontext(run),
            trial=not saves,
            callbacks=callbacks,
            allow_import=self.allow_import,
        )
        if (backbone := outcome.feed.network.backbone).untouched:
            self._built[key] = backbone
        return outcome


def prediction_microseconds(feed: Feed) -> float:
    """Return the folded head's time for a row of features: the best of three passes that take 20 ms or 65,536 rows."""
    train = feed.examples("train").at_most(512)
    rows, predictor = train.read(train.rows).cpu().numpy(), Predictor(feed.network.head).compile()
    predict = getattr(predictor, feed.network.task.predictor_method)
    predict(rows[:2])
    copies = min(0.02 / timeit.timeit(lambda: predict(rows), number=1), 2**16 / len(rows), 2**23 / rows.size)
    rows = np.concatenate([rows] * max(1, int(copies)))
    return min(timeit.repeat(lambda: predict(rows), number=1, repeat=3)) / len(rows) * 1e6
