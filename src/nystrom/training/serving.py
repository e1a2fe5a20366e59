"""The MLflow model of a run: the best checkpoint itself, read by this module instead of from a pickle."""

import base64
import io
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image

import nystrom
from nystrom.core.files import replacing
from nystrom.inference import Predictor
from nystrom.training.store import BEST, Run


def log_model(run: Run) -> None:
    """Describe the run's best checkpoint so that ``mlflow models serve`` can answer from it."""
    best = run.folder / BEST
    model = run.store.mlflow.models.Model(artifact_path=best.parent.name, run_id=run.id)
    # Stored models name this module, so it must keep its path.
    run.store.mlflow.pyfunc.add_to_model(model, loader_module=__name__, data=best.name)
    with replacing(best.with_name("MLmodel")) as draft:
        model.save(str(draft))


class _Served:
    def __init__(self, checkpoint: Path) -> None:
        self.network = nystrom.load(checkpoint)
        self.predictor = Predictor.of_network(self.network)

    def predict(self, inputs: Any, params: Any = None) -> pd.DataFrame:
        """Answer named columns, an array, or for images one column of base64 files."""
        if isinstance(inputs, pd.DataFrame) and self.network.schema.image and inputs.shape[1] == 1:
            inputs = [Image.open(io.BytesIO(base64.b64decode(text))) for text in inputs.iloc[:, 0]]
        elif isinstance(inputs, pd.DataFrame) and all(isinstance(name, int) for name in inputs.columns):
            inputs = inputs.to_numpy()
        scores = torch.from_numpy(self.predictor.scores(self.network.preprocess(inputs).numpy()))
        if not (classes := self.network.classes):
            return pd.DataFrame({"prediction": scores.squeeze(1).tolist()})
        confidence, best = scores.softmax(1).max(1)
        return pd.DataFrame({"prediction": [classes[index] for index in best], "confidence": confidence.tolist()})


def _load_pyfunc(path: str) -> _Served:
    return _Served(Path(path))
