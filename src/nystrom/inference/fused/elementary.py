"""Elementary functions of vectors, as polynomials that are good to a few units in the last place."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numpy.polynomial import Chebyshev, Polynomial

from nystrom.kernels.distance import DISTANCE_FLOOR
from nystrom.ops.cpu.runtime import inlined
from nystrom.ops.cpu.simd import Vector, absolute, at_most, call, raised, sign, unary

LOG2E = math.log2(math.e)
#: The largest argument of ``exp2``. Its result is finite in float32, and far past where ``exp2(-result)`` vanishes.
_LARGEST_POWER = 60


class _Layout(NamedTuple):
    """How a vector's floats lie in its ``integers``."""

    integers: Any
    mantissa: int
    bias: int


def _layout(vector: Any) -> _Layout:
    bits, mantissa, bias = (32, 23, 127) if isinstance(vector.type.element, ir.FloatType) else (64, 52, 1023)
    return _Layout(ir.VectorType(ir.IntType(bits), vector.type.count), mantissa, bias)


def _fitted(builder: Any, x: Any, function: Callable, span: tuple[float, float], degrees: tuple[int, int]) -> Any:
    """Emit a polynomial for ``function`` on ``span``, of the first degree in float32 and the second in float64."""
    degree = degrees[not isinstance(x.type.element, ir.FloatType)]
    coefficients = Chebyshev.interpolate(function, degree, span).convert(kind=Polynomial).coef.tolist()
    result = x.type(coefficients.pop())
    while coefficients:
        result = call(builder, "fmuladd", result, x, x.type(coefficients.pop()))
    return result


def _exp2(builder: Any, t: Any) -> Any:
    """``2^t = 2^n 2^f`` for the nearest integer n, which is written into the exponent's bits."""
    kind, (integers, mantissa, bias) = t.type, _layout(t)
    # Stopping short of the smallest normal number keeps later products clear of slow denormals.
    t = raised(builder, t, kind(-0.75 * bias))
    # Adding this rounds away the fraction, and leaves the biased exponent in the low bits.
    rounder = kind(1.5 * 2**mantissa + bias)
    rounded = builder.fadd(t, rounder)
    fraction = builder.fsub(t, builder.fsub(rounded, rounder))
    whole = builder.bitcast(builder.shl(builder.bitcast(rounded, integers), integers(mantissa)), kind)
    return builder.fmul(_fitted(builder, fraction, np.exp2, (-0.5, 0.5), (5, 12)), whole)


def _log2(builder: Any, x: Any) -> Any:
    """``log2 x = n + log2 f`` with f between √½ and √2. A NaN reaches f through ``x - x``, since its bits would not."""
    kind, (integers, mantissa, bias) = x.type, _layout(x)
    bits, root_half = builder.bitcast(x, integers), (bias - 1 << mantissa) + int((2**0.5 - 1) * 2**mantissa)
    whole = builder.ashr(builder.sub(bits, integers(root_half)), integers(mantissa))
    fraction = builder.bitcast(builder.sub(bits, builder.shl(whole, integers(mantissa))), kind)
    excess = builder.fadd(builder.fsub(fraction, kind(1.0)), builder.fsub(x, x))
    slope = _fitted(builder, excess, lambda e: np.log1p(e) * LOG2E / e, (0.5**0.5 - 1, 2**0.5 - 1), (7, 17))
    return call(builder, "fmuladd", slope, excess, builder.sitofp(whole, kind))


def _cos_turns(builder: Any, turns: Any) -> Any:
    fraction = builder.fsub(turns, call(builder, "rint", turns))
    square = builder.fmul(fraction, fraction)
    return _fitted(builder, square, lambda s: np.cos(2 * np.pi * np.sqrt(s)), (0, 0.25), (6, 11))


#: ``2^t`` for ``t`` up to 60; ``log2 x`` for normal, positive ``x``; and ``cos 2πt``.
exp2, log2, cos_turns = unary(_exp2), unary(_log2), unary(_cos_turns)


@inlined
def tanh(x: Vector) -> Vector:
    decay = exp2(absolute(x) * (-2 * LOG2E))
    return sign(x) * (1 - decay) / (1 + decay)


@inlined
def power_exponential(squares: Vector, power: float) -> Vector:
    """Return ``kernels.distance.power_exponential`` of squared distances that are not negative."""
    logs = log2(at_most(squares + DISTANCE_FLOOR, 1e38))
    return exp2(exp2(at_most(logs * power + math.log2(LOG2E), _LARGEST_POWER)) * -1)
