"""Display tables, figures, code and numbers in a notebook, each with its provenance."""

import inspect
import io
from base64 import b64encode
from collections.abc import Callable, Sequence
from html import escape
from pathlib import Path
from textwrap import dedent
from types import ModuleType
from typing import Any, Protocol

from IPython.display import Markdown, display
from matplotlib.figure import Figure
from myst_nb import glue

from tkgbook.experiments.study import Study
from tkgbook.records import Record
from tkgbook.reporting import NOTICE_KEY, ORIGIN_KEY
from tkgbook.reporting.tables import Table
from tkgbook.results import Origin


class Source(Protocol):
    """What an output is drawn from: the result of a run, a timing or a backtest."""

    @property
    def origin(self) -> Origin: ...
    @property
    def record(self) -> Record | None: ...
    @property
    def command(self) -> str: ...


type Sources = Sequence[Source]

NOTICE = (
    "The tables, figures and numbers on this page come from your own records or parameters. "
    "Its discussion was written for the book's records, and may not hold for these."
)


def show_notice(*studies: Study) -> None:
    """If any of `studies` is customized, say that the page's discussion was not written for it."""
    if any(study.is_customized for study in studies):
        html = f'<div class="tkg"><p class="notice">{escape(NOTICE)}</p></div>'
        display({"text/html": html, "text/plain": NOTICE}, raw=True, metadata={NOTICE_KEY: True})


def show_table(table: Table, caption: str, show_machine: bool = True) -> None:
    """Display `table` with its caption, notes and provenance.

    Args:
        table: The table.
        caption: Plain text.
        show_machine: Whether the provenance names each run's date and hardware. A page that trains
            during the build omits them, so that its output is the same on every build.
    """
    footnotes = (f"[{number}] {citation}." for citation, number in table.citations.items())
    caption = " ".join([caption, *table.notes, *footnotes])
    _show_with_caption(table.to_html(), caption, table.results, show_machine)


def show_figure(figure: Figure, caption: str, results: Sources = ()) -> None:
    """Display `figure` with its caption. Without `results`, it counts as computed in this build."""
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130, metadata={"Software": None})
    content = {"image/png": b64encode(image.getvalue()).decode(), "text/plain": "<figure>"}
    display(content, raw=True, metadata={"image/png": {"alt": caption}})
    _show_with_caption("", caption, results, show_machine=True)


def show_code(*definitions: Callable[..., Any] | ModuleType) -> None:
    """Display the source of functions, classes or modules as one block, and link to their files."""
    source = "\n\n".join(dedent(inspect.getsource(each)) for each in definitions)
    links: dict[str, str] = {}  # by file, to the first of `definitions` in it
    for definition in definitions:
        if location := find_source(definition):
            path, name = location
            links.setdefault(path, f"[Source: {path}](../src/{path}{'#' * bool(name)}{name})")
    code_block = f"```python\n{source.replace('  # fmt: skip', '')}```"
    display(Markdown("\n\n".join([code_block, *links.values()])))


def find_source(definition: Any) -> tuple[str, str] | None:
    """Return the file and qualified name of `definition`, or None if it is outside the library.

    The file is a POSIX path that starts with "tkgbook/". A module's qualified name is empty.
    """
    definition = inspect.unwrap(definition)
    module = inspect.getmodule(definition)
    if not module or module.__name__.partition(".")[0] != "tkgbook":
        return None
    path = Path(inspect.getfile(module)).relative_to(Path(__file__).parents[2])
    return path.as_posix(), getattr(definition, "__qualname__", "")


def glue_number(
    name: str, value: float | None, results: Sources = (), format_spec: str = ".1f"
) -> None:
    """Make `value` available to the prose, as {glue:text}`name`.

    Args:
        name: The key in the prose.
        value: The number, or None for "not run".
        results: The sources of `value`. If one is stale, the text says so.
        format_spec: As for `format`.
    """
    is_stale = any(result.origin == "stale" for result in results)
    text = "not run" if value is None else format(value, format_spec) + " (stale)" * is_stale
    glue(name, text, display=False)


def describe_provenance(results: Sources, show_machine: bool = True) -> tuple[str, str]:
    """Return the origin under which the build counts an output of `results`, and its description.

    With `show_machine`, the description includes the dates and hardware of the records.
    """
    origins = {result.origin for result in results} or {"computed"}
    dates: dict[str, list[str]] = {}  # by machine
    for record in filter(None, (result.record for result in results if show_machine)):
        provenance, threads = record["provenance"], record["cost"]["threads"]
        machine = provenance["hardware"]
        if record["cost"].get("device", "cpu") == "cpu":
            machine += f", {threads} thread{'s' * (threads > 1)}"
        if python := provenance.get("versions", {}).get("python"):
            machine += f", Python {python.rpartition('.')[0]}"
        dates.setdefault(machine, []).append(provenance["date"])
    machines = [f"{' to '.join(sorted({min(d), max(d)}))}, {name}" for name, d in dates.items()]
    phrases = {
        "stale": "from a stale record",
        "record": "from a record",
        "computed": "computed in this build",
        "not run": "not run",
    }
    present = [origin for origin in phrases if origin in origins]
    line = "; in part ".join(phrases[origin] for origin in present).capitalize()
    return present[0], line + (f" ({'; '.join(sorted(machines))})." if machines else ".")


def _show_with_caption(body: str, caption: str, results: Sources, show_machine: bool) -> None:
    origin, line = describe_provenance(results, show_machine)
    note = f'<p class="origin">{escape(line)}</p>'
    if commands := "\n".join(dict.fromkeys(result.command for result in results)):
        note += (
            '<details class="rerun"><summary>Commands to rerun these results</summary>'
            f"<pre>{escape(commands)}</pre></details>"
        )
    caption_html = f'<p class="caption-line">{escape(caption)}</p>'
    html = f'<div class="tkg tex2jax_ignore mathjax_ignore">{body}{caption_html}{note}</div>'
    content = {"text/html": html, "text/plain": f"{caption} {line}"}
    display(content, raw=True, metadata={ORIGIN_KEY: origin})
