"""The MLflow model of a run: the best checkpoint itself, read by this module instead of from a pickle.

Stored models name this module, so it must keep its path.
"""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from nystrom.core.checkpoints import read_checkpoint
from nystrom.inference.answers import PREDICTIONS_ONLY, Answerer
from nystrom.model.network import restore_network


class _Served:
    def __init__(self, checkpoint: Path) -> None:
        self.network = restore_network(read_checkpoint(checkpoint))

    def predict(self, inputs: Any, params: Any = None) -> pd.DataFrame:
        """Answer named columns, an array, or for images one column of base64 files."""
        if isinstance(inputs, pd.DataFrame) and self.network.schema.image and inputs.shape[1] == 1:
            inputs = [Image.open(io.BytesIO(base64.b64decode(text))) for text in inputs.iloc[:, 0]]
        elif isinstance(inputs, pd.DataFrame) and all(isinstance(name, int) for name in inputs.columns):
            inputs = inputs.to_numpy()
        # Not ``read_rows``, which would take a request's text for the path of a table on the server.
        columns = Answerer(self.network, PREDICTIONS_ONLY).answer(*self.network.schema.read(inputs))
        if not self.network.classes:
            return pd.DataFrame({"prediction": np.asarray(columns["prediction"]).tolist()})
        return pd.DataFrame(
            {"prediction": columns["prediction"], "confidence": np.asarray(columns["confidence"], float)}
        )


def _load_pyfunc(path: str) -> _Served:
    return _Served(Path(path))
