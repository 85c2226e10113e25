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
# # Echo: the results
#
# Echo runs with one set of {term}`hyperparameters <hyperparameter>` on every forecasting dataset. They were chosen on the {term}`validation split`, apart from a limit of about a million training queries, which bounds the cost on large datasets. Every number below is read from the {term}`record` of a run, and
# [the manual](../book/records.md) says how to repeat them. [The fair comparison](comparison.ipynb) sets Echo beside all the other models.
#
# :::{admonition} What you will learn
# :class: tip
# - What each group of Echo's features adds.
# - What it learns about how a fact's effect decays, and which relations predict which.
# - How well its probabilities are calibrated, and whether its weights transfer to new entities.
# :::

# %% tags=["parameters", "remove-cell"]
dataset = None  # one dataset in place of the chapter's
profile = "laptop"
device = "auto"
seed = None  # one seed in place of the chapter's
settings = None  # as for --set, parted by spaces
recompute = False
results = None  # the folder for new records

# %% tags=["hide-input"]
from tkgbook.experiments.chapters import declare_echo
from tkgbook.experiments.study import Study
from tkgbook.reporting.page import show_notice

study = Study.from_namespace(globals())
chapter = study.read_results(declare_echo(study))
show_notice(study)

# %% tags=["hide-cell"]
from tkgbook.evaluation.measurement import FOR_MICRO_F1
from tkgbook.models.base import ACTORS, EVENTS, TIME_AWARE
from tkgbook.models.echo import plots as figures
from tkgbook.reporting.comparison import build_overview_table
from tkgbook.reporting.page import glue_number, show_figure, show_table
from tkgbook.reporting.tables import (
    Row,
    average_metric,
    build_results_table,
    build_rows,
)
from tkgbook.results import get_extras

main, daily, steps, transfer = (
    chapter[key] for key in ("main", "daily", "steps", "transfer")
)
[icews14], [icews18] = (
    study.select_datasets("icews14"),
    study.select_datasets("icews18"),
)
[afg] = study.select_datasets("glean-afg")
for data, methods in main.items():
    for label, runs in methods.items():
        glue_number(
            f"{data}-{label.lower().split()[0]}",
            average_metric(runs, TIME_AWARE),
            runs,
        )
for number, runs in enumerate(steps.values()):
    glue_number(f"step-{number}", average_metric(runs, TIME_AWARE), runs)
glue_number("transfer", average_metric(transfer, TIME_AWARE), transfer)
echo = main[icews14]["Echo"]

# %% [markdown]
# ## The main table
#
# The metric is {term}`MRR`, the mean reciprocal rank of the true answer, under the {term}`time-aware filter`. Forecasts are {term}`single-step`: the history includes every fact before the query's timestamp. This is the protocol of {cite:t}`gastinger2023`.
# The {term}`heuristic baseline` is {term}`recurrency` {cite:p}`gastinger2024`, which ranks a query's past answers by one decayed count.

# %% tags=["hide-input"]
show_table(
    build_results_table(build_rows(main), TIME_AWARE),
    "Our runs, with published figures in italics beneath. The control is Echo before training. "
    "Seconds run from files to metrics.",
)

# %% [markdown]
# On political events Echo is far ahead of recurrency: {glue:text}`icews14-echo` against {glue:text}`icews14-recurrency` on `icews14`. On `yago` and `wiki` nearly all that can be predicted is that last year's
# facts persist, so there is little to add. Untrained, Echo ranks by decayed counts of exact repeats, and scores {glue:text}`icews14-untrained` on `icews14`.
#
# ## Against published results
#
# The rows include HisMatch {cite:p}`li2022hismatch`, CountTRuCoLa {cite:p}`gastinger2025`, CognTKE {cite:p}`chen2025`, TPAR {cite:p}`chen2024`, DaeMon {cite:p}`dong2023`, DiffuTKG {cite:p}`cai2024diffutkg`,
# DNCL {cite:p}`feng2025`, DiMNet {cite:p}`dong2025` and LogCL {cite:p}`chen2023`. Each row's note gives its source, and any doubt about its protocol.

# %% tags=["hide-input"]
later = ["HisMatch", "CountTRuCoLa", "CognTKE", "TPAR", "DaeMon", "DiffuTKG"]
later += ["FreqDiff", "HisRES", "CHE-TKG", "DNCL", "DiMNet", "LogCL"]
ours = {data: {"Echo": methods["Echo"]} for data, methods in main.items()}
show_table(
    build_overview_table(ours, TIME_AWARE, later),
    "Echo and later work. Read each row's note.",
)

# %% [markdown]
# Echo is not the best published model on political events. FreqDiff {cite:p}`gan2026`, which has public code, reports more on `icews14`. HisRES {cite:p}`zhang2025` and CHE-TKG {cite:p}`lei2026`, which have none, report more on all three ICEWS datasets.
# We have those figures second-hand. On `icews14` and `icews18`, Echo leads the figures that were checked against their source and whose protocol is not in doubt. On `yago` and `wiki` it is within a point of the best of them.
#
# ## Ablation
#
# An {term}`ablation` trains the model again without some of its parts. Here each row has the features of the rows above it, and one more group. The first has only what CENET's {term}`copy mechanism` reads {cite:p}`xu2023`: how often each entity has been the answer.

# %% tags=["hide-input"]
show_table(
    figures.build_ablation_table(steps),
    f"From counts to Echo, on {icews14}, with one seed. A repeated event's answer has "
    "answered the same subject and relation before.",
)

# %% [markdown]
# Decay takes the MRR from {glue:text}`step-0` to {glue:text}`step-2`, all of it on {term}`repeated events <repeated event>`. The largest gain, to {glue:text}`step-3`, comes from the pair's counts under other relations,
# which are the first feature that can identify a new event. Answer counts, walks and profiles help with new events, and reach {glue:text}`step-6`.
#
# Entity names raise that to {glue:text}`step-7`, again on new events. With the group counts it is {glue:text}`step-8`: a difference that one {term}`seed` cannot tell from noise.
# So is that between the optimizers: with Adam alone it is {glue:text}`step-9`. Muon was chosen on validation data, where it gains a few tenths of a point.
#
# ## How a fact's effect decays
#
# As in the toy world, we take real validation queries, insert one synthetic fact between the subject and a candidate with which it has almost no history, and measure the gain in that candidate's {term}`logit`. A gain of 1 multiplies its odds by $e$.

# %% tags=["hide-input"]
show_figure(
    figures.plot_repeat_decay(echo),
    f"The logit gained from one exact repeat, by its age, for the commonest relations of {icews14}. "
    "The other relations' curves are in grey.",
    echo[:1],
)

# %% [markdown]
# Every curve drops steeply in the first days, and then nearly follows a straight line on this logarithmic axis. That is a power law, which no single time constant could give.
# An arrest keeps its worth longest, and a visit loses it soonest.
#
# ## Which relations predict which

# %% tags=["hide-input"]
show_figure(
    figures.plot_relation_effects(echo),
    "The logit that a candidate gains from one fact of the last four days. A row is the "
    "query's relation, and a column that of the synthetic fact.",
    echo[:1],
)

# %% [markdown]
# The dark diagonal is repetition. Off it, Echo has learned the sequence of diplomacy: an *intent to meet* predicts a visit about as well as an earlier visit does, and the
# candidate's intent to meet predicts that the subject will host.
#
# ## Two case studies
#
# A rule picks them, among about 10,000 test queries. Under each query are the past facts that raised Echo's answer most, with what each adds to its log odds, and the remainder that they do not explain.

# %% tags=["hide-input"]
show_table(
    figures.build_case_table((get_extras(echo) or {}).get("cases", {}), echo[:1]),
    f"Explained forecasts on {icews14}.",
)

# %% [markdown]
# ## Calibration
#
# A model is {term}`calibrated <calibration>` if, of all the answers to which it gives 30%, about 30% are true. The figure shows the network's own softmax. A saved model [corrects it](../book/predict.md) on validation data.

# %% tags=["hide-input"]
runs = {data: methods["Echo"][:1] for data, methods in main.items()}
show_figure(
    figures.plot_calibration(runs),
    "The ten best answers to each of about 10,000 test queries, grouped by their "
    "probability. On the grey line, the predicted probability equals the observed frequency.",
    [each for [each] in runs.values()],
)

# %% [markdown]
# On event data, small probabilities are about right. Large ones are overconfident: slightly on `icews14`, more on `icews18`, and most between 60% and 80% on the two datasets of states.
#
# ## Transfer to unseen entities
#
# No weight belongs to an entity, so Echo is {term}`inductive`: it should work for actors that it has never seen. `icews14-to-18` trains it on 2014 alone. It is then tested on the test days of `icews18`,
# where every actor has a new id, and the earlier days of 2018 are history, but not training data. Many names occur in both years, so their word embeddings carry over.

# %% tags=["hide-input"]
table = {
    "Recurrency": main[icews18]["Recurrency"],
    "Echo, trained on 2014": transfer,
    "Echo, trained on 2018": main[icews18]["Echo"],
}
show_table(
    build_results_table(build_rows({icews18: table}), TIME_AWARE),
    "The same test queries. The 2014 model also has that year's actors to rank.",
)

# %% [markdown]
# The model from four years earlier scores {glue:text}`transfer`, against {glue:text}`icews18-echo` for one trained on these very actors. That is why a saved Echo can be [given newer events](../book/predict.md) without retraining.
#
# ## Glean's two tasks
#
# These are the tasks of {cite:t}`deng2020`. {term}`Event types <event type>` are scored at two thresholds, both chosen on validation days: the book's usual one, which balances {term}`weighted F1` and {term}`micro F1`, and the best for micro F1 alone.

# %% tags=["hide-input"]
table = build_rows({afg: daily["events"]})
for label in ("Decayed rates", "Echo"):
    runs = daily["events"][label]
    table[afg][f"{label}, {FOR_MICRO_F1}"] = Row(runs, FOR_MICRO_F1)
show_table(build_results_table(table, EVENTS), "Tomorrow's event types.")
show_table(
    build_results_table(build_rows({afg: daily["actors"]}), ACTORS),
    "A type's actors.",
)

# %% [markdown]
# Echo is ahead of decayed rates at both, but for event types by little. Wider networks and more time constants did no better on validation days: counts of past events seem to say little about tomorrow's types beyond their rates.
#
# ## Summary
#
# - The pair's counts under other relations, and then decay, give most of Echo's gain over counting.
# - What it learns about relations carries over to another period's actors.
# - Its forecasts come with evidence, and with probabilities that are calibrated when small and somewhat overconfident when large.

# %% [markdown]
# ## Exercises
#
# **1.** How much of Echo's lead over recurrency on `icews14` comes from new events?

# %% tags=["solution", "hide-cell"]
import numpy as np
from tkgbook.records import metric
from tkgbook.results import recorded

pair = recorded("echo", "icews14"), recorded("recurrency", "icews14")
whole, old, new = (
    np.subtract(*(metric(each, TIME_AWARE, subset=part) for each in pair))
    for part in (None, "repeated", "new")
)
share_of_new = (whole - old) / (new - old)
print(f"New events give {share_of_new * new / whole:.0%} of the lead.")

# %% [markdown]
# **2.** Sum up a calibration curve in one number: the mean distance from the diagonal, weighted by the answers in each group. Why does that flatter the model?

# %% tags=["solution", "hide-cell"]
# Most answers have a tiny probability, and so a tiny distance.
curve = pair[0]["extras"]["calibration"]
distance = abs(np.subtract(curve["said"], curve["happened"]))
print(f"all answers: {np.average(distance, weights=curve['count']):.1%}")
print(f"the top bin: {distance[-1]:.1%}")

# %% [markdown]
# **3.** Had the test been a single day, how far could Echo's MRR on `icews14` have been from the table's?

# %% tags=["solution", "hide-cell"]
sums = pair[0]["extras"]["test_steps"]
by_day = np.divide(sums["reciprocal_rank"], sums["queries"])
print(f"anywhere from {by_day.min():.1%} to {by_day.max():.1%}")
