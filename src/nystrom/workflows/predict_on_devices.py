"""Predicting under a Lightning Trainer, which divides the rows among devices."""

from collections.abc import Sequence
from typing import Any

from nystrom.core.errors import InputError
from nystrom.core.signals import interruptible
from nystrom.data.formats.output import Columns
from nystrom.fitting.batches import Batch
from nystrom.inference.answers import Answerer, Question, as_written, ids_of, kept_columns
from nystrom.model.network import Network
from nystrom.training import KernelModule
from nystrom.workflows.checkpoints import LoadedCheckpoint
from nystrom.workflows.configs import Config
from nystrom.workflows.setup import prepare
from nystrom.workflows.trainers import make_trainer


class _Answering(KernelModule):
    """Lets Lightning divide the rows among devices. A step gives its first row's position, and what was measured."""

    def __init__(self, network: Network, question: Question) -> None:
        super().__init__()
        self.network, self.question, self.answerer = network, question, Answerer(network, question)

    def on_predict_start(self) -> None:
        if self.device.type != "cpu":
            self.answerer = Answerer(self.network, self.question)

    def predict_step(self, batch: Batch, index: int) -> Any:
        return [(int(batch.positions[0]), self.answerer.measure(batch.inputs))] if len(batch.inputs) else []


def predict_on_devices(
    config: Config, saved: LoadedCheckpoint, question: Question, allow_import: Sequence[str] = ()
) -> Columns | None:
    """Return each row's answers, in input order; None on the ranks other than 0."""
    for name in {"limit_predict_batches", "fast_dev_run"} & config["trainer"].keys():
        raise InputError(f"predict writes every row, which trainer.{name} would prevent. Leave it out.")
    fitted, data, _ = prepare(config, saved, allow_import)
    module = _Answering(fitted.network, question)
    rows, table = data.read_unseen(module.network.schema)
    kept = kept_columns(table, question.keep)
    with interruptible():
        trainer = make_trainer(config["trainer"], allow_import=allow_import)
        mine = trainer.predict(module, datamodule=data, return_predictions=True)
        batches = dict(batch for share in module.world.gather(mine) for step in share or () for batch in step)
    if not trainer.is_global_zero:
        return None
    columns = module.answerer.tabulate(ids_of(rows), [batches[start] for start in sorted(batches)], kept)
    return as_written(columns, module.network.task)
