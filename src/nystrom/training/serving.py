"""The MLflow model of a run: the best checkpoint itself, read by this module instead of from a pickle.

Stored models name this module, so it must keep its path.
"""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.protos.databricks_pb2 import INVALID_PARAMETER_VALUE
from PIL import Image

from nystrom.core.checkpoints import read_checkpoint
from nystrom.core.errors import InputError
from nystrom.core.messages import listed, reason
from nystrom.inference.answers import Answerer, Question
from nystrom.model.network import restore_network


class _BadRequest(MlflowException, InputError):
    """MLflow's server passes on the messages of its own exceptions alone."""


class _Served:
    def __init__(self, checkpoint: Path) -> None:
        self.network = restore_network(read_checkpoint(checkpoint))

    def predict(self, inputs: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Answer named columns, an array, or for images one column of base64 files."""
        # A parameter that is not given comes as its default, which is false, 0 or an empty list.
        question = Question(**{name: value for name, value in (params or {}).items() if np.ndim(value) or value})
        try:
            # Not ``read_rows``, which would take a request's text for the path of a table on the server.
            rows, table = self.network.schema.read(self._unpacked(inputs))
            columns = Answerer(self.network, question).answer(rows, table)
        except InputError as error:
            raise _BadRequest(str(error), INVALID_PARAMETER_VALUE) from None
        del columns["id"]
        if not self.network.classes:
            del columns["confidence"]
        return pd.DataFrame(
            {name: each.tolist() if isinstance(each, np.ndarray) else list(each) for name, each in columns.items()}
        )

    def _unpacked(self, inputs: Any) -> Any:
        """Return the rows of a request, whichever form MLflow has given them."""
        schema = self.network.schema
        if isinstance(inputs, str | np.ndarray):
            # One bare text or image arrives without an axis for the rows.
            inputs = np.atleast_1d(inputs)
        elif isinstance(inputs, dict):
            inputs = pd.DataFrame([{name: np.asarray(cells).tolist() for name, cells in inputs.items()}])
        elif isinstance(inputs, list) and inputs and isinstance(inputs[0], dict):
            inputs = pd.DataFrame([{name: np.asarray(cell).tolist() for name, cell in row.items()} for row in inputs])
        if not isinstance(inputs, pd.DataFrame):
            return _images(inputs.tolist()) if schema.image and np.asarray(inputs).dtype.kind == "U" else inputs
        if not inputs.shape[1]:
            raise InputError(
                f"The request names none of the model's columns: {listed(schema.input_names)}. Send those."
            )
        # Columns that come as lists arrive as one row.
        if len(inputs) == 1 and all(isinstance(cell, list) for cell in inputs.iloc[0]):
            if len(set(map(len, inputs.iloc[0]))) > 1:
                raise InputError("The request's columns differ in length. Send one value a row in each.")
            inputs = pd.DataFrame(inputs.iloc[0].to_dict())
        if schema.image and inputs.shape[1] == 1:
            cells = inputs.iloc[:, 0].tolist()
            return _images(cells) if all(isinstance(cell, str) for cell in cells) else np.array(cells)
        return inputs.to_numpy() if all(isinstance(name, int) for name in inputs.columns) else inputs


def _images(texts: list[str]) -> list[Image.Image]:
    try:
        return [Image.open(io.BytesIO(base64.b64decode(text))) for text in texts]
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"An image cannot be read ({reason(error)}). Send each file's bytes as base64.") from error


def _load_pyfunc(path: str) -> _Served:
    return _Served(Path(path))
