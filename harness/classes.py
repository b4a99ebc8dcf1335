"""Matching a dataset's classes with a model's, by name."""

from collections.abc import Sequence

from harness.errors import InputError, unknown


def class_places(of_data: Sequence[str], of_model: Sequence[str]) -> list[int]:
    """Where each of the data's classes is among the model's. Letter case counts only where it tells two apart."""
    folded = [name.casefold() for name in of_model]
    for name in of_data:
        if name not in of_model and folded.count(name.casefold()) != 1:
            raise InputError(f"The data has a class that the model lacks. {unknown('class', name, of_model)}")
    return [of_model.index(name) if name in of_model else folded.index(name.casefold()) for name in of_data]
