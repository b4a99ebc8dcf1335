"""Command-line values that several commands check in the same way."""

import argparse
from fractions import Fraction


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, found {text!r}")
    return int(text)


def fraction(text: str) -> float:
    """A number from 0 to 1, written as 0.25 or 8/255."""
    try:
        value = float(Fraction(text))
    except (ValueError, ZeroDivisionError):
        raise argparse.ArgumentTypeError(f"expected a number such as 0.25 or 8/255, found {text!r}") from None
    if not 0 <= value <= 1:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 1, found {text}")
    return value


def pixels(text: str) -> float:
    try:
        return fraction(text)
    except argparse.ArgumentTypeError as error:
        raise argparse.ArgumentTypeError(f"{error}{f'. Did you mean {text}/255?' * text.isdecimal()}") from None


def items(text: str) -> tuple[str, ...]:
    """A list written with commas."""
    return tuple(item.strip() for item in text.split(","))
