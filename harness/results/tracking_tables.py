"""Tables read from MLflow alone, for someone without the store."""

import tempfile
import time
from pathlib import Path

from pydantic import ValidationError

from harness.errors import InputError
from harness.results.figures import MOST_PICTURES
from harness.results.mirror_content import TABLE, links, picture_path
from harness.results.report import page
from harness.results.scored import Picture, ScoredTable
from harness.results.tracking import Address, Tracking


class MirroredTables:
    """What sweeps last logged. Nothing is written."""

    def __init__(self, address: Address) -> None:
        self.tracking = Tracking(address)
        try:
            found = self.tracking.runs(tables_only=True)
        except Exception as error:
            raise self._unreadable(error) from None
        self._runs = {
            key.removeprefix("table/"): run.id
            for key, (run, *_) in found.items()
            if key.startswith("table/") and run.status == "FINISHED"
        }
        self.names = sorted(self._runs)

    def _unreadable(self, error: Exception) -> InputError:
        address = self.tracking.address
        return InputError(
            f"Could not read MLflow at {address.shown} ({address.explain(error)}). "
            "Check --tracking-uri and that the server is up, or read the store with --storage."
        )

    def _artifact(self, table: str, path: str) -> bytes:
        try:
            with tempfile.TemporaryDirectory() as folder:
                return Path(self.tracking.client.download_artifacts(self._runs[table], path, folder)).read_bytes()
        except Exception as error:
            raise self._unreadable(error) from None

    def table(self, name: str) -> ScoredTable:
        for pause in (0, 0.3, 1):  # A sweep may be writing it just now.
            time.sleep(pause)
            try:
                return ScoredTable.model_validate_json(self._artifact(name, TABLE))
            except ValidationError:
                continue
        raise InputError(f"MLflow's copy of {name} is damaged. Delete its run, and run the sweep again.")

    def page(self, tables: list[ScoredTable]) -> str:
        def read(picture: Picture) -> bytes | None:
            holder = next(table for table in tables if picture in table.pictures[:MOST_PICTURES])
            try:
                return self._artifact(holder.name, picture_path(picture))
            except InputError:
                return None

        runs = {key: run for key, (run, *_) in self.tracking.runs().items()}
        return page(tables, read, links(self.tracking, runs))
