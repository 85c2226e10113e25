# ---
# jupyter:
#   jupytext:
#     cell_metadata_filter: tags,-all
#     formats: ipynb,py:percent
#     notebook_metadata_filter: kernelspec,jupytext,-jupytext.text_representation
#   kernelspec:
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # What it costs to regenerate
#
# Every table of the book comes from a run that you can [repeat](../book/records.md). This page adds up the time of the runs that have a record.

# %% tags=["parameters", "remove-cell"]
profile = "laptop"

# %% tags=["remove-input"]
from tkgbook.experiments.chapters import create_study
from tkgbook.models.registry import PROFILES
from tkgbook.reporting import costs
from tkgbook.reporting.page import show_notice, show_table

CHAPTERS = {
    "Temporal knowledge graphs": "temporal_graphs",
    "Evaluation": "evaluation",
    "CENET: the results": "cenet_results",
    "T-GAP: the results": "tgap_results",
    "Glean: the results": "glean_results",
    "Echo: the results": "echo_results",
    "The baselines, by family": "baselines",
    "One fair comparison": "comparison",
}
studies = {
    each: {
        title: create_study(name, profile=each) for title, name in CHAPTERS.items()
    }
    for each in PROFILES
}
show_notice(*studies[profile].values())
for each, by_title in studies.items():
    show_table(
        costs.build_cost_table(
            {k: s.get_results(s.declared) for k, s in by_title.items()}
        ),
        f"The {each} profile: minutes from files to metrics, summed over each chapter's "
        "records. Time spent waiting for a core is left out. Runs had one thread or two, on machines of differing speed.",
    )

# %% [markdown]
# A heuristic baseline has one record, which serves both profiles. Those are most of the `paper` profile's records so far. The runs on a GPU shared it with up to thirteen other jobs, so their seconds overstate what one alone takes.
#
# The other chapters train on the toy world when the book is built. `make reproduce` regenerates everything with the papers' own settings, on a GPU if there is one.
