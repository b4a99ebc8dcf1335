"""Errors that users are meant to read, and how commands end on them."""

import difflib
import os
import sys
from collections.abc import Callable, Iterable
from typing import NoReturn

FAILED = 1
BAD_INPUT = 2
INTERRUPTED = 130


class InputError(Exception):
    """Bad input. The message says what was expected, what was found and what to do."""


class StoreError(Exception):
    """The store could not be read or written: a full disk, an outage, missing rights."""


def unknown(kind: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a misspelt name, with the nearest valid one and the list of them."""
    options = sorted(set(known))
    folded = {option.casefold(): option for option in options}
    nearest = difflib.get_close_matches(name.casefold(), folded, n=8, cutoff=0.5)
    hint = f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""
    some = [folded[near] for near in nearest] or options[:40]
    listed = ", ".join(options if len(options) <= 40 else [*some, f"and {len(options) - len(some):,} more"])
    return InputError(f"Unknown {kind} {name!r}.{hint} Known: {listed or 'none'}.")


def run_command(main: Callable[[], int]) -> NoReturn:
    """Run a command and exit with its status. Errors meant for users come without a traceback."""
    try:
        status = main()
        sys.stdout.flush()
    except (InputError, StoreError) as error:
        print(f"error: {error}", file=sys.stderr)
        status = BAD_INPUT if isinstance(error, InputError) else FAILED
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        status = INTERRUPTED
    except BrokenPipeError:  # As in `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = FAILED
    sys.exit(status)
