"""Putting a table's named columns in front of an ONNX model that takes their tensor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nystrom.core.errors import InputError
from nystrom.core.messages import listed
from nystrom.data import Schema, as_table
from nystrom.data.tables.categories import CategoryColumn
from nystrom.data.tables.cells import MISSING
from nystrom.data.tables.columns import Column
from nystrom.data.tables.dates import DateColumn
from nystrom.data.tables.durations import DurationColumn
from nystrom.data.tables.numbers import ExposureColumn, NumberColumn
from nystrom.data.tables.timestamps import DAY, HOUR
from nystrom.inference.onnx_nodes import OWN, Nodes, Value
from nystrom.inference.onnx_times import date_fields, duration_fields

_ML_DOMAIN, _ML_OPSET = "ai.onnx.ml", 2


class RawColumns:
    """One input of shape (n,) for each column that the model uses: float32 with NaN for a gap, or strings."""

    def __init__(self, schema: Schema) -> None:
        if schema.blocks:
            names = listed(block.name for block in schema.blocks)
            raise InputError(f"raw cannot tokenize texts or decode images, as {names} would need. Export without it.")
        if not schema.columns:
            raise InputError("raw takes a table's named columns, but the model was fitted on none. Leave it out.")
        if not schema.has_column_stage:
            raise InputError("raw needs an encoding that models of the first release lack. Fit the model again.")
        self.columns, self.starts = schema.columns, schema.first_fields

    def _name(self, index: int, outputs: Sequence[str]) -> str:
        name = self.columns[index].name
        return f"input:{name}" if name in outputs else name

    def prepend(self, model: Any) -> Any:
        """Return the ONNX model with these inputs in place of its one tensor."""
        from onnx import TensorProto, compose, helper

        outputs = [output.name for output in model.graph.output]
        graph = compose.add_prefix_graph(model.graph, OWN, inplace=True)
        tensor, nodes, fields = graph.input.pop().name, Nodes(), {}
        for index in self.starts:
            column, name = self.columns[index], self._name(index, outputs)
            kind = TensorProto.FLOAT if isinstance(column, NumberColumn) else TensorProto.STRING
            graph.input.append(helper.make_tensor_value_info(name, kind, ["batch"]))
            fields[index] = [each.then("Unsqueeze", np.array([1])).name for each in _fields(Value(nodes, name), column)]
        # An ignored column may hold anything, so the first field stands in.
        names = [name for index in range(len(self.columns)) for name in fields.get(index, fields[min(fields)][:1])]
        made = [*nodes.made, helper.make_node("Concat", names, [tensor], axis=1), *graph.node]
        for output, name in zip(graph.output, outputs, strict=True):
            made.append(helper.make_node("Identity", [output.name], [name]))
            output.name = name
        graph.ClearField("node")
        graph.node.extend(made)
        model.opset_import.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))
        return model

    def typable(self, rows: np.ndarray) -> np.ndarray:
        """Return rows near the given ones that some strings stand for exactly."""
        rows = rows.copy()
        for index, start in self.starts.items():
            if isinstance(column := self.columns[index], DateColumn | DurationColumn):
                cells = _cells(column, rows[:, start])
                values = column.encode(as_table(cells[:, None]), 0).values
                rows[:, start : start + column.width] = values.reshape(len(rows), -1)
        return rows

    def feed(self, rows: np.ndarray, outputs: Sequence[str]) -> dict[str, np.ndarray]:
        """Return the inputs that stand for ``typable`` rows of the tensor, whose categories must all be known."""
        starts = self.starts.items()
        return {self._name(index, outputs): _cells(self.columns[index], rows[:, start]) for index, start in starts}


def _fields(cells: Value, column: Column) -> list[Value]:
    if isinstance(column, DateColumn):
        return date_fields(cells, column)
    if isinstance(column, DurationColumn):
        return duration_fields(cells, column)
    if isinstance(column, CategoryColumn):
        codes = _codes(column)
        lookup = {"keys_strings": list(codes), "values_floats": list(codes.values()), "default_float": math.nan}
        return [cells.then("LabelEncoder", domain=_ML_DOMAIN, **lookup)]
    if isinstance(column, ExposureColumn):
        # A bad index is the one way to fail that ONNX has.
        wrong = cells.then("Greater", np.float32(0)).then("Not").cast(np.int64)
        advice = f"Give an exposure above 0 in {column.name!r}"
        return [cells + cells.nodes.add("Gather", np.zeros(1, np.float32), wrong, name=advice)]
    return [cells]


def _cells(column: Column, values: np.ndarray) -> np.ndarray:
    """Return the cells whose first fields are these values, with dates at whole hours and times at whole seconds."""
    if isinstance(column, CategoryColumn):
        return np.array(column.categories, object)[values.astype(int)]
    if isinstance(column, DateColumn):
        hours = ((column.origin + values.astype(float) * DAY) / HOUR).round().astype("datetime64[h]")
        return hours.astype("datetime64[s]").astype(str).astype(object)
    if isinstance(column, DurationColumn):
        clocks = [(each // HOUR, each // 60 % 60, each % 60) for each in abs(values).round().astype(int).tolist()]
        texts = [
            "-" * int(value < 0) + "{}:{:02}:{:02}".format(*each) for value, each in zip(values, clocks, strict=True)
        ]
        return np.array(texts, object)
    return np.ascontiguousarray(values)


def _codes(column: CategoryColumn) -> dict[str, float]:
    """Return the code of each usual spelling. ONNX matches strings exactly, and lowers them only under a locale."""
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    words = sorted({case(word) for word in (*column.categories, *MISSING, "NaN") for case in cases})
    codes = column.encode(as_table(np.array(words, object)[:, None]), 0).values
    return {word: code for word, code in zip(words, codes.tolist(), strict=True) if not math.isnan(code)}
