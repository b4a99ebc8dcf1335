"""The leaderboard as one self-contained page."""

import base64
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from harness.results import figures
from harness.results.grid import Grid
from harness.results.metrics import LOWER_IS_BETTER
from harness.results.scored import Picture, ScoredTable
from harness.results.scoring import score_tables
from harness.results.store import Store

REPORT = "report.html"
LINKS = "mlflow.json"
PAGE = Path(__file__).with_name("page")

ReadPicture = Callable[[Picture], bytes | None]


class Links(BaseModel):
    """Where jobs are in MLflow. The mirror leaves this in the store."""

    prefix: str = ""
    """The address of a run, but for its id."""
    runs: dict[str, str] = {}

    @classmethod
    def of(cls, store: Store) -> "Links":
        try:
            return cls.model_validate_json(store.files.read(LINKS) or "{}")
        except ValidationError:
            return cls()


def write_report(store: Store, scored_tables: Sequence[ScoredTable]) -> str:
    """Write the page into the store, and return where it is. Call it once the mirror is closed, for its links."""
    content = whole_page(store, scored_tables).encode()
    if store.files.read(REPORT) != content:
        store.files.write(REPORT, content)
    scheme = "" if store.files.local else f"{store.location.partition('://')[0]}://"
    return f"{scheme}{store.files.root}/{REPORT}"  # Unlike the location, the root holds no keys.


def whole_page(store: Store, tables: Sequence[ScoredTable]) -> str:
    """The page of these tables and the store's others, so that a sweep of one table does not drop the rest."""
    known = {table.name for table in tables}
    others = [table for name in store.table_names() if name not in known and (table := store.table(name))]
    return store_page(store, sorted([*tables, *score_tables(store, others)], key=lambda table: table.name))


def store_page(store: Store, tables: Sequence[ScoredTable]) -> str:
    return page(tables, lambda picture: store.files.read_checked(picture.path, picture.sha256), Links.of(store))


def page(tables: Sequence[ScoredTable], read: ReadPicture = lambda picture: None, links: Links | None = None) -> str:
    import jinja2

    links = links or Links()
    sections, shown = [], set[str]()
    for table in tables:
        pictures = [picture for picture in table.pictures[: figures.MOST_PICTURES] if picture.sha256 not in shown]
        shown |= {picture.sha256 for picture in pictures}
        sections.append(
            {
                "grid": Grid(table),
                "plots": figures.plots(table),
                "images": _images(table, pictures, read),
                "left_out": len(table.pictures[figures.MOST_PICTURES :]),
            }
        )
    jobs = {job: about.model_dump() for table in tables for job, about in table.jobs.items()}
    data = {
        "jobs": jobs,
        "prefix": links.prefix if links.prefix.startswith(("http://", "https://")) else "",
        "runs": {job: run for job, run in links.runs.items() if job in jobs},
    }
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template("report.html").render(
        sections=sections, data=_script(data), lower_is_better=LOWER_IS_BETTER
    )


def _script(data: dict[str, Any]) -> str:
    """JSON that cannot end the element that holds it. NaN and infinity, which JSON lacks, become strings."""
    plain = json.loads(json.dumps(data), parse_constant=str)
    return json.dumps(plain, separators=(",", ":"), sort_keys=True).replace("<", "\\u003c")


def _images(table: ScoredTable, pictures: list[Picture], read: ReadPicture) -> list[dict[str, str]]:
    def source(kind: str, content: bytes) -> str:
        return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"

    images = [
        {"source": source("png", chart.png()), "text": chart.title, "caption": ""} for chart in figures.charts(table)
    ]
    for picture in pictures:
        if content := figures.thumbnail(picture, read):
            caption = f"{Path(picture.name).stem}: {table.jobs[picture.job].name}"
            images.append({"source": source("webp", content), "text": caption, "caption": caption})
    return images
