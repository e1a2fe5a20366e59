"""The MLflow model of a run: the best checkpoint itself, read by this module instead of from a pickle.

Stored models name this module, so it must keep its path.
"""

import base64
import io
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from PIL import Image

from nystrom.core.checkpoints import read_checkpoint
from nystrom.inference import Predictor
from nystrom.model.network import restore_network


class _Served:
    def __init__(self, checkpoint: Path) -> None:
        self.network = restore_network(read_checkpoint(checkpoint))
        self.predictor = Predictor.of_network(self.network)

    def predict(self, inputs: Any, params: Any = None) -> pd.DataFrame:
        """Answer named columns, an array, or for images one column of base64 files."""
        if isinstance(inputs, pd.DataFrame) and self.network.schema.image and inputs.shape[1] == 1:
            inputs = [Image.open(io.BytesIO(base64.b64decode(text))) for text in inputs.iloc[:, 0]]
        elif isinstance(inputs, pd.DataFrame) and all(isinstance(name, int) for name in inputs.columns):
            inputs = inputs.to_numpy()
        scores = torch.from_numpy(self.predictor.scores(self.network.preprocess(inputs).numpy()))
        predicted, confidences = self.network.task.decode(scores)
        answers = pd.DataFrame({"prediction": self.network.task.values(predicted), "confidence": confidences.tolist()})
        return answers.dropna(axis="columns", how="all") if len(answers) else answers


def _load_pyfunc(path: str) -> _Served:
    return _Served(Path(path))
