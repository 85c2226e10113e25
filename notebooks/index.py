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
# # Temporal knowledge graphs, by running them
#
# A {term}`temporal knowledge graph` is a list of dated facts: *North Korea threatened South Korea on 29 April 2014*. This book explains three papers on them, each equation beside its code, and reruns their experiments.
# CENET {cite:p}`xu2023` forecasts the missing entity of a future fact, T-GAP {cite:p}`jung2021` completes a fact of the past, and Glean {cite:p}`deng2020` forecasts tomorrow's event types and their actors.
#
# Most scores here are {term}`MRR`, the mean reciprocal rank, in percent. A model ranks every entity as the answer to a query, and earns 1 if the true answer is first, ½ if it is second, and so on.

# %% tags=["parameters", "remove-cell"]
profile = "laptop"

# %% tags=["remove-input"]
from tkgbook.experiments.study import Study
from tkgbook.reporting.headlines import plot_headlines
from tkgbook.reporting.page import glue_number, show_figure, show_notice, show_table
from tkgbook.reporting.scorecard import build_scorecard, read_chapters
from tkgbook.reporting.verdicts import TOLERANCE

study = Study(profile=profile)
chapters = read_chapters(study)
show_notice(study)

# %% [markdown]
# - **CENET's figures are reproduced with its authors' code**, which differs from the paper's equations. Those reach them only on `yago`, with the paper's full training, which we have not run on its other datasets. On two of the five datasets, `yago` among them, the untrained model gets them too.
# - **T-GAP reaches or passes its published MRR**, far above any heuristic. Its result on unseen dates needs a change of ours.
# - **Glean's event score needs no learning**, and decayed rates beat it at both of its tasks. Its text is not public.
# - **[Echo](echo_model.ipynb)**, which joins the three papers' ideas, has a time-aware MRR of {glue:text}`echo_results.ipynb::icews14-echo:s` on `icews14`, where CENET has {glue:text}`cenet_results.ipynb::icews14-code-aware:s`. Some recent papers report more.
#
# Most records are from the `laptop` profile, which trains for minutes on a CPU. [What it costs](costs.ipynb) counts those made with the papers' own settings.

# %% tags=["remove-input"]
figure, results = plot_headlines(chapters)
show_figure(
    figure,
    "Each paper's headline scores. Where the untrained model or a heuristic baseline "
    "reaches the published mark too, the score needed no learning.",
    results,
)

# %% [markdown]
# ## How to read it
#
# - **New to the subject?** Start with [the data](temporal_graphs.ipynb) and [how it is scored](evaluation.ipynb), or with the [90-minute lab](lab.ipynb). Each model then has
#   two chapters. The first builds it and trains it, live, on a toy world whose truths we know. The second gives its results on real data.
# - **Here to rerun it?** The line under each table and figure says whether it was computed in this build or read from the record of a
#   run, and gives the commands. See [Install](../book/install.md) and [Records and reruns](../book/records.md).
# - **Have data of your own?** It takes [two commands](own_data.ipynb).
#
# ## Reproduction scorecard
#
# | Verdict | Meaning |
# |---|---|
# | Reproduced | Every published metric of the row is within {glue:text}`tolerance` point of ours, in either direction. For a figure, what the paper reads from it holds here. |
# | Reproduced with a named departure | The same, but our runs do something that the paper does not describe. |
# | Differs | A metric is further off, or the reading does not hold. The line says what we tested as the cause. |
# | Uninformative | The model gets the published score before it is trained, so agreement shows nothing. |
# | Not run | We have no record, or no data. |

# %% tags=["remove-input"]
glue_number("tolerance", TOLERANCE, format_spec="g")
show_table(
    build_scorecard(chapters),
    "A line is judged in the paper profile where that has records, and otherwise in the "
    "laptop profile. Diagrams, and tables of settings and of dataset sizes, are not judged.",
)
