"""Arithmetic on a number, or on an array of them, so that one formula costs one step or many.

Products with conditions choose exactly, and spare single numbers the detour through NumPy.
"""

from typing import Any, TypeVar

_Amount = TypeVar("_Amount", int, float)


def either(condition: bool, if_true: float, if_false: float) -> float:
    return condition * if_true + (1 - condition) * if_false


def least(one: _Amount, other: _Amount) -> _Amount:
    return (one <= other) * one + (one > other) * other


def most(one: _Amount, other: _Amount) -> _Amount:
    return (one >= other) * one + (one < other) * other


def rounded_up(amount: float) -> float:
    return -(-amount // 1)


def some(amount: Any) -> bool:
    return bool(amount if isinstance(amount, (int, float)) else amount.any())


def distinct_pairs(one: Any, other: Any) -> tuple[list[tuple[float, float]], Any]:
    """Of two arrays, with the place in that list of each entry's pair."""
    import numpy as np

    pairs, places = np.unique(one + 1j * other, return_inverse=True)
    return [(pair.real, pair.imag) for pair in pairs.tolist()], places
