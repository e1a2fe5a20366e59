"""Writing ONNX nodes as arithmetic. Every value has one entry for each row."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

#: Before every name of ours in the graph, so that none can be a column's.
OWN = "nystrom::"


@dataclass
class Nodes:
    """The nodes so far, in an order in which they can run."""

    made: list[Any] = field(default_factory=list)

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Value:
        """Add a node, and return its first output. An input that is no ``Value`` becomes a constant."""
        from onnx import helper

        names = [(each if isinstance(each, Value) else self.constant(each)).name for each in inputs]
        results = [f"{OWN}:{len(self.made)}:{number}" for number in range(outputs)]
        self.made.append(helper.make_node(operator, names, results, **attributes))
        return Value(self, results[0])

    def constant(self, value: Any) -> Value:
        """A Python number is a float64."""
        from onnx import numpy_helper

        array = np.asarray(value, object if isinstance(value, str) else getattr(value, "dtype", np.float64))
        return self.add("Constant", value=numpy_helper.from_array(array))


@dataclass(frozen=True)
class Value:
    """A tensor of float64 numbers, of truth values or of strings."""

    nodes: Nodes
    name: str

    def then(self, operator: str, *others: Any, **attributes: Any) -> Value:
        return self.nodes.add(operator, self, *others, **attributes)

    def cast(self, dtype: type) -> Value:
        from onnx import helper

        return self.then("Cast", to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def __add__(self, other: Value | float) -> Value:
        return self.then("Add", other)

    def __sub__(self, other: Value | float) -> Value:
        return self.then("Sub", other)

    def __mul__(self, other: Value | float) -> Value:
        return self.then("Mul", other)

    def __truediv__(self, other: Value | float) -> Value:
        return self.then("Div", other)

    def __floordiv__(self, other: float) -> Value:
        return (self / other).then("Floor")

    def __mod__(self, other: float) -> Value:
        return self - self // other * other

    def below(self, other: Value | float) -> Value:
        """Return 1 where it is below the other, and else 0."""
        return self.then("Less", other).cast(np.float64)

    def matches(self, pattern: str) -> Value:
        return self.then("RegexFullMatch", pattern=pattern)

    def split(self, separator: str, count: int) -> list[Value]:
        """Return the first pieces of each string, with empty ones where it has fewer."""
        pieces = self.then("StringConcat", separator * count).then("StringSplit", outputs=2, delimiter=separator)
        return [pieces.then("Gather", np.int64(place), axis=1) for place in range(count)]

    def number(self) -> Value:
        """Return the number in strings of digits, and 0 for an empty one."""
        return self.nodes.add("StringConcat", "0", self).cast(np.float64)
