"""The landing page's figure: each paper's headline scores beside ours."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from tkgbook.experiments.chapters import CENET_CODE, CONTROL
from tkgbook.experiments.published import find_published
from tkgbook.models.registry import PROFILES, get_model_class
from tkgbook.reporting.scorecard import Chapter
from tkgbook.reporting.style import BLUE, GREEN, GREY, ORANGE, add_shared_legend, create_panels
from tkgbook.reporting.tables import average_metric
from tkgbook.results import Result, select_profile
from tkgbook.tasks import ACTORS, EVENTS, RAW, STATIC


def plot_headlines(chapters: Mapping[str, Chapter]) -> tuple[Figure, list[Result]]:
    """Plot each paper's headline figures beside ours, the untrained model's and a heuristic's."""
    forecasts, completions = chapters["CENET"]["main"], chapters["T-GAP"]["main"]
    events, actors = (chapters["Glean"][task]["glean-afg"] for task in ("events", "actors"))
    rows = {
        f"CENET's code, {name}: MRR": (methods, CENET_CODE, "History lookup", STATIC, "mrr")
        for name, methods in forecasts.items()
        if find_published("CENET", name, STATIC)
    }
    for name, methods in completions.items():
        rows[f"T-GAP, {name}: MRR"] = methods, "T-GAP", "Nearest in time", RAW, "mrr"
    labels = "Glean", "Decayed rates"
    rows["Glean, event types: weighted F1"] = events, *labels, EVENTS, "weighted_f1"
    rows["Glean, actors: Hits@10"] = actors, *labels, ACTORS, "hits@10"
    styles: dict[str, dict[str, Any]] = {
        "laptop profile": {"marker": "o", "color": BLUE, "ms": 7},
        "paper profile": {"marker": "s", "color": GREEN, "ms": 9, "mfc": "none", "mew": 1.4},
        "untrained": {"marker": "^", "color": GREY, "ms": 6},
        "heuristic baseline": {"marker": "x", "color": ORANGE, "mew": 2},
    }
    figure, [ax] = create_panels(height=3.6)
    results = []
    for index, (methods, model, heuristic, protocol, metric) in enumerate(rows.values()):
        run = methods[model][0].experiment
        [theirs, *_] = find_published(get_model_class(run.model).title, run.dataset, protocol)
        ax.plot(100 * theirs.values[metric], index, "k|", ms=14, label="published", zorder=3)
        series = [select_profile(methods[model], profile) for profile in PROFILES]
        series += [select_profile(methods[name], "laptop") for name in (CONTROL, heuristic)]
        for (name, style), runs in zip(styles.items(), series, strict=True):
            if (score := average_metric(runs, protocol, name=metric)) is not None:
                ax.plot(score, index, ls="", label=name, **style)
            results += runs
    ax.set_yticks(range(len(rows)), rows)
    ax.set(xlabel="test score under the paper's own protocol (%)", ylim=(len(rows) - 0.5, -0.5))
    ax.grid(axis="y", color="0.92")
    add_shared_legend(figure)
    return figure, results
