"""Putting a table's named columns in front of an ONNX model that takes their tensor."""

import math
from typing import Any

import numpy as np

from nystrom.core.errors import InputError
from nystrom.core.messages import listed
from nystrom.data import Schema, as_table
from nystrom.data.tables.categories import CategoryColumn
from nystrom.data.tables.cells import MISSING
from nystrom.data.tables.columns import IgnoredColumn
from nystrom.data.tables.numbers import NumberColumn

#: Before every name of ours in the graph, so that none can be a column's.
_OWN = "nystrom::"
_ML_DOMAIN, _ML_OPSET = "ai.onnx.ml", 2


class RawColumns:
    """One input of shape (n,) for each column that the model uses: float32 with NaN for a gap, or strings."""

    def __init__(self, schema: Schema, outputs: list[str]) -> None:
        if schema.blocks:
            names = listed(block.name for block in schema.blocks)
            raise InputError(f"raw cannot tokenize texts or decode images, as {names} would need. Export without it.")
        if not schema.columns:
            raise InputError("raw takes a table's named columns, but the model was fitted on none. Leave it out.")
        if not schema.has_column_stage:
            raise InputError("raw needs an encoding that models of the first release lack. Fit the model again.")
        plain = (NumberColumn, CategoryColumn, IgnoredColumn)
        if others := [f"{each.name} ({each.kind})" for each in schema.columns if not isinstance(each, plain)]:
            raise InputError(
                f"raw takes only numbers and categories, since ONNX cannot read {listed(others)}. "
                "Fit again with those columns as numbers or under --data.drop, or export without raw."
            )
        self.columns = schema.columns
        #: Each used column's input, by its index.
        self.names = {
            index: f"input:{column.name}" if column.name in outputs else column.name
            for index, column in enumerate(self.columns)
            if not isinstance(column, IgnoredColumn)
        }

    def prepend(self, model: Any) -> Any:
        """Return the ONNX model with these inputs in place of its one tensor."""
        from onnx import TensorProto, compose, helper

        outputs = [output.name for output in model.graph.output]
        graph = compose.add_prefix_graph(model.graph, _OWN, inplace=True)
        tensor = graph.input.pop().name
        nodes = [helper.make_node("Constant", [], [f"{_OWN}:axis"], value_ints=[1])]
        for index, name in self.names.items():
            column, values = self.columns[index], name
            is_text = isinstance(column, CategoryColumn)
            kind = TensorProto.STRING if is_text else TensorProto.FLOAT
            graph.input.append(helper.make_tensor_value_info(name, kind, ["batch"]))
            if isinstance(column, CategoryColumn):
                values, codes = f"{_OWN}:codes{index}", _codes(column)
                lookup: dict[str, Any] = {
                    "keys_strings": list(codes),
                    "values_floats": list(codes.values()),
                    "default_float": math.nan,
                }
                nodes.append(helper.make_node("LabelEncoder", [name], [values], domain=_ML_DOMAIN, **lookup))
            nodes.append(helper.make_node("Unsqueeze", [values, f"{_OWN}:axis"], [f"{_OWN}:column{index}"]))
        # An ignored column may hold anything, so the first used one stands in.
        indices = [index if index in self.names else min(self.names) for index in range(len(self.columns))]
        nodes.append(helper.make_node("Concat", [f"{_OWN}:column{index}" for index in indices], [tensor], axis=1))
        nodes += graph.node
        for output, name in zip(graph.output, outputs, strict=True):
            nodes.append(helper.make_node("Identity", [output.name], [name]))
            output.name = name
        graph.ClearField("node")
        graph.node.extend(nodes)
        model.opset_import.append(helper.make_opsetid(_ML_DOMAIN, _ML_OPSET))
        return model

    def feed(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the inputs that stand for rows of the tensor, whose categories must all be known."""
        inputs = {}
        for index, name in self.names.items():
            column, values = self.columns[index], np.ascontiguousarray(rows[:, index])
            is_text = isinstance(column, CategoryColumn)
            inputs[name] = (
                np.array(getattr(column, "categories", ()), object)[values.astype(int)] if is_text else values
            )
        return inputs


def _codes(column: CategoryColumn) -> dict[str, float]:
    """Return the code of each usual spelling. ONNX matches strings exactly, and lowers them only under a locale."""
    cases = (str, str.lower, str.upper, str.title, str.capitalize)
    words = sorted({case(word) for word in (*column.categories, *MISSING, "NaN") for case in cases})
    codes = column.encode(as_table(np.array(words, object)[:, None]), 0).values
    return {word: code for word, code in zip(words, codes.tolist(), strict=True) if not math.isnan(code)}
