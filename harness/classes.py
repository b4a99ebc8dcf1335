"""Matching a dataset's classes with a model's, by name."""

from collections.abc import Sequence

from harness.errors import InputError, unknown


def place_of(name: str, classes: Sequence[str], kind: str = "class") -> int:
    """Where a class is among others. Letter case counts only where it tells two apart."""
    folded = [known.casefold() for known in classes]
    if name not in classes and folded.count(name.casefold()) != 1:
        raise unknown(kind, name, classes)
    return classes.index(name) if name in classes else folded.index(name.casefold())


def class_places(of_data: Sequence[str], of_model: Sequence[str]) -> list[int]:
    """Where each of the data's classes is among the model's."""
    try:
        return [place_of(name, of_model) for name in of_data]
    except InputError as error:
        raise InputError(f"The data has a class that the model lacks. {error}") from None
