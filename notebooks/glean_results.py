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
# # Glean: the results
#
# The paper {cite:p}`deng2020` uses ICEWS events of five countries, with news text that is not public. So four datasets share the work here.
#
# | Dataset | Can show | Cannot show |
# |---|---|---|
# | `glean-afg` | The paper's own Afghanistan events and split, so our rows stand beside its figures | Anything about text: it has none, and no names |
# | `gdelt-egypt` | The whole model on one country's coded events, with a news headline for each: the nearest public match | The paper's figures |
# | `wiki-attacks` | The whole model on real sentences, with named groups and countries | The paper's figures. It is small, and its attributions are unverified. |
# | `wiki-current-events` | The event model on nine years of real sentences | Anything about actors, which are only the first two names in a sentence |
#
# If you have the authors' five folders, each [loads as it is](../book/data.md): pass it as `dataset`. Every number below is read from the record of a run, and
# [the manual](../book/records.md) says how to repeat them.
#
# :::{admonition} What you will learn
# :class: tip
# - What can be reproduced when a paper's data is partly private.
# - How a metric can reward a useless forecast.
# - Whether text helps on real sentences.
# :::

# %% tags=["parameters", "remove-cell"]
dataset = None  # one dataset in place of the chapter's
profile = "laptop"
device = "auto"
seed = None  # one seed in place of the chapter's
settings = None  # as for --set, separated by spaces
recompute = False
results = None  # the directory for new records

# %% tags=["hide-input"]
from tkgbook.experiments.chapters import declare_glean
from tkgbook.experiments.study import Study
from tkgbook.reporting.page import show_notice

study = Study.from_namespace(globals())
chapter = study.read_results(declare_glean(study))
show_notice(study)

# %% tags=["hide-cell"]
from tkgbook.experiments.published import find_published
from tkgbook.models.base import ACTORS, EVENTS
from tkgbook.models.glean import plots as figures
from tkgbook.reporting.explorer import show_explorer
from tkgbook.reporting.page import glue_number, show_figure, show_table
from tkgbook.reporting.tables import (
    Row,
    average_metric,
    build_results_table,
    build_rows,
)
from tkgbook.results import flatten_results, get_extras, select_profile

events, actors, sweeps = (chapter[key] for key in ("events", "actors", "sweeps"))
[afg], [egypt] = (
    study.select_datasets("glean-afg"),
    study.select_datasets("gdelt-egypt"),
)
with_text = study.select_datasets(egypt, "wiki-attacks", "wiki-current-events")
main = "Glean"
quoted = {
    EVENTS: (events, ["weighted_f1", "micro_f1", "average_precision"]),
    ACTORS: (actors, ["hits@1", "hits@10"]),
}
for protocol, (main_results, names) in quoted.items():
    for name in names:
        for data, methods in main_results.items():
            for label, runs in methods.items():
                key = label.replace("−", "no-").replace(",", "").split()[0].lower()
                value = average_metric(runs, protocol, name=name)
                glue_number(f"{data}-{key}-{name}", value, runs)
        if protocol == EVENTS:
            for key, runs in {
                "paper": select_profile(events[afg]["Glean"], "paper"),
                "binary": chapter["learning"][afg]["Binary loss"],
            }.items():
                value = average_metric(runs, protocol, name=name)
                glue_number(f"{key}-{name}", value, runs)
        for row in find_published("Glean", afg, protocol):
            if name in row.values:
                glue_number(f"published-{name}", 100 * row.values[name])

# %% [markdown]
# ## Table 3: event types
#
# Forecasting a day's {term}`event types <Event type>` is {term}`multi-label classification`. The paper's metrics are the first three: {term}`F1`, F2 and {term}`recall` for each type, {term}`weighted <Weighted F1>` by the days on which the type occurred. We add {term}`micro F1`, which counts
# every decision once, and {term}`average precision`, which needs no threshold. Beside Glean stand four {term}`heuristic baselines <Heuristic baseline>`, the paper's [trained baselines](baselines.ipynb), and Glean before any training.
# In the `laptop` profile a threshold is the one at which the lower of the two F1 scores is highest on validation days. The `paper` profile fixes it at a sigmoid of 0.5.
#
# The published Glean used text, as did even its −fusion ablation. Our row is the nearest that the public data allows. T-GCN needs text, so here it is published only, as are the baselines that the library does not have.

# %% tags=["hide-input"]
table = build_rows({afg: events[afg]})
show_table(
    build_results_table(table, EVENTS),
    "Our runs, with published figures in italics beneath. Seconds run from files to metrics.",
)

# %% [markdown]
# In the `laptop` profile Glean scores a weighted F1 of {glue:text}`glean-afg-glean-weighted_f1` (published, with text: {glue:text}`published-weighted_f1`). That agreement shows nothing: **untrained, it scores
# {glue:text}`glean-afg-untrained-weighted_f1`**, because its output starts at the types' frequencies. A fixed list of the commonest types has {glue:text}`glean-afg-training-weighted_f1`. In the `paper` profile
# the model starts from random weights, and has to learn those frequencies. It ends at {glue:text}`paper-weighted_f1`, with an average precision of {glue:text}`paper-average_precision` against the list's {glue:text}`glean-afg-training-average_precision`.
# Decayed rates beat all of these, at {glue:text}`glean-afg-decayed-average_precision`.
#
# ### Does the event model learn?
#
# A model that knows only how frequent each type is cannot tell a type's busy days from its quiet ones. The last column measures just that: the {term}`ROC AUC` of each type's scores over validation days, averaged over
# the types that occur on ten days or more and are absent on as many. Any fixed forecast has 50%.

# %% tags=["hide-input"]
show_table(
    figures.build_learning_table(chapter["learning"]),
    "The event model at its first seed. The binary loss is on another scale.",
)

# %% [markdown]
# It learns a little. On `glean-afg` training lowers both losses, and lifts the AUC about three points above chance. With the paper's settings, Hamming loss selects the first epoch, and the AUC stays at chance.
# On `gdelt-egypt` it stays at chance too, unless the loss is binary.
#
# We find no fault in the code behind this. It agrees with the reference model, and [finds the words that are planted](glean_model.ipynb) in the toy world. The paper's Glorot initialisation does no better than our start at the frequencies.
# One limit is the paper's loss: a {term}`softmax` gives each type's share of a day, and cannot say that a day is busy. A binary loss for each type (`objective=binary`) lifts the test's average precision to
# {glue:text}`binary-average_precision`, still short of decayed rates. Those remember months, and what there is to learn here is slow drift, which seven days hardly show.
#
# ### Why “everything, every day” wins
#
# Forecasting every type for every day scores a weighted F1 of {glue:text}`glean-afg-everything-weighted_f1`, against Glean's published {glue:text}`published-weighted_f1`.
# Take a type that occurs on a share $p$ of days. Always forecasting it gives recall 1 and precision $p$, so its F1 is $2p/(1+p)$, and never forecasting it gives 0. A false alarm
# costs only within its own type, and a rare type has almost no weight. So the {glue:text}`glean-afg-everything-micro_f1` of that rule's micro F1 is the only sign that it is useless.
#
# This is a fault of the metric, and the paper's models were not tuned to exploit it: all were scored alike, at a fixed threshold, and chosen by Hamming loss, which does charge for
# false alarms. Their recall of about 80 is far from this rule's 100. But a gain in weighted F1 may mean only that a model forecasts more, so the published table cannot by itself show that one model knows more than another.
#
# ## Table 3: what text adds
#
# −fusion still pools the words, but does not mix them into the {term}`embeddings <Embedding>` of actors and types. “Events only” reads no text at all.

# %% tags=["hide-input"]
show_table(
    build_results_table(
        build_rows({data: events[data] for data in with_text}), EVENTS
    ),
    "Event types, on real sentences.",
)

# %% [markdown]
# We find no gain from text. On `gdelt-egypt`, one country's news, the average precision is {glue:text}`gdelt-egypt-glean-average_precision` with headlines, {glue:text}`gdelt-egypt-no-fusion-average_precision` without fusion and
# {glue:text}`gdelt-egypt-events-average_precision` without any text, at one seed each. On `wiki-attacks` it is {glue:text}`wiki-attacks-glean-average_precision` with text and {glue:text}`wiki-attacks-events-average_precision` without, and on `wiki-current-events`
# {glue:text}`wiki-current-events-glean-average_precision` and {glue:text}`wiki-current-events-events-average_precision`. A headline is shorter than the paper's summaries, so this does not show that those would not help.
#
# ## Table 4: actors
#
# For each type that occurs on a test day, every entity is ranked as its subject and as its object. {term}`Hits@k` is counted over the true {term}`actors <Actor>`, from {term}`raw` ranks: other true actors are not filtered out.
# −temp keeps only the intrinsic score. Words reach this model through fusion alone, so here −fusion is also “events only”.

# %% tags=["hide-input"]
table = build_rows(actors)
for data in table:
    table[data]["−temp"] = Row(actors[data]["−temp"], published_as="no temporal")
show_table(build_results_table(table, ACTORS), "Actors of all types.")

# %% [markdown]
# Here the week before does matter. On `glean-afg` the temporal score lifts Hits@10 from {glue:text}`glean-afg-no-temp-hits@10` to {glue:text}`glean-afg-glean-hits@10` (published: {glue:text}`published-hits@10`), and Hits@1 is
# {glue:text}`glean-afg-glean-hits@1` ({glue:text}`published-hits@1`). Decayed rates, which remember months and not a week, are still ahead, at {glue:text}`glean-afg-decayed-hits@10`. Fusion changes nothing, as in the paper.
# Forecasting everything is of no use in a ranking, where it is one great tie.
#
# The paper scores 50 types, drawn at random and not listed. Here is how much such a draw matters.

# %% tags=["hide-input"]
labels = "Training frequency", "Decayed rates", main
show_table(
    figures.build_draw_table({label: actors[afg][label] for label in labels}),
    f"Test hits in percent on {afg}, {ACTORS}, over 1,000 draws of 50 types: the mean, "
    "and the middle 90% of draws. The models were trained on all types.",
)

# %% [markdown]
# The draw moves a score by more than most gaps between methods. Our Hits@1 is well above the paper's, but such a draw could account for that, so we do not claim to beat it.
#
# ## Figures 5 and 6: sensitivity
#
# These are the paper's four studies. Dimension and history use `glean-afg`. Layers and attention need words, so they use `gdelt-egypt`.

# %% tags=["hide-input"]
show_figure(
    figures.plot_sensitivity(sweeps),
    "The event model, one seed for each point. Compare the differences with the spread "
    "between seeds in the tables above.",
    flatten_results(sweeps),
)

# %% [markdown]
# The curves are as flat as the paper's. But training itself moves weighted F1 by no more than they do, so they say little about the settings: one day of history does as well as fourteen because the
# model relies on frequencies.
#
# ## Figure 3: case study
#
# The case is set by the data, not by us: the test's commonest type, on the middle one of its days. An actor with fewer than ten training events is not named, since it may be an individual.

# %% tags=["hide-input"]
pair = events[egypt]["Glean"][:1], actors[egypt]["Glean"][:1]
show_figure(
    figures.plot_case_study(
        *((get_extras(each) or {}).get("case") for each in pair)
    ),
    f"A case from {egypt}. In blue, the events of the type's subgraphs that weigh "
    "most in the event model, oldest first. In orange, the actor model's three most "
    "probable subjects and objects.",
    [*pair[0], *pair[1]],
)

# %% [markdown]
# Glean's {term}`max pooling` keeps only the largest value of each coordinate, so an event that is reported once can weigh as much as one that is reported ten times. The weights say what the event model read, and not what caused the forecast.
#
# ## Explore: a day's events and words
#
# Pick a test day to see what the event model read in the {term}`snapshot` of the day before, and what it forecast. A word's weight is the fraction of the pooled word coordinates that it supplies; words are stemmed.
# An event's weight is the same fraction for its two actors and its type. Events share actors, so their weights add to more than 100%.

# %% tags=["hide-input"]
entries = (get_extras(pair[0]) or {}).get("explorer")
show_explorer(
    entries and figures.build_explorer(entries),
    f"Evenly spaced test days of {egypt}. Types that occurred are green.",
    pair[0],
)

# %% [markdown]
# The events and words change from day to day, and the forecast hardly does: it stays close to the types' training frequencies.
#
# ## Figure 4: attention from names to words

# %% tags=["hide-input"]
show_figure(
    figures.plot_attention((get_extras(pair[0]) or {}).get("attention", [])),
    f"Fusion's attention in the test windows of {egypt}, for the commonest actors and types "
    "whose names have several words. Words are stemmed.",
    pair[0],
)

# %% [markdown]
# A word that is missing from a window gets no attention there, so an uneven bar may show only how often each word is in the news. That fits the ablation, where fusion hardly moves a score.
#
# ## Our departures
#
# From the paper. The `paper` profile undoes 1, 2 and 5.
#
# 1. **Budget.** The event model trains for 6 epochs, or 4 on `gdelt-egypt` and on `wiki-current-events`, where its dimension is 50. The actor model trains for 3, with dimension 32.
#    The paper has dimension 100 and up to 20 epochs.
# 2. **Optimisation.** Batches of 32 days, in runs of 8 successive ones that share their graphs; for actors, 64 samples in runs of 2. The rate starts at 0.001 on `glean-afg`,
#    0.003 with text and 0.01 for actors, and falls to zero over the second half. Dropout is 0.2, or none for actors, and not 0.5. These were tried on validation days.
# 3. **Data.** No text on `glean-afg`, where fusion and the word graph are left out. Other text on the other three.
# 4. **A {term}`self-loop` on every actor** in {term}`CompGCN`, with a learnt embedding as its type.
# 5. **Selection.** The event model's output bias starts at the types' log frequencies, and the GRUs do not start from Glorot weights. The threshold is chosen on validation days. The weights are those with the best validation average precision, or for actors MRR, and not the lowest Hamming loss. Training does not stop early.
# 6. **Actors of all types**, and not of 50.
# 7. **Details that the paper leaves open.** Words are stemmed with Snowball, and kept if they occur three times in training and are not stop words. Their embeddings are centred, scaled to length 1, and go on learning.
#    Actors and types share fusion's weights. Dropout is applied to the GRUs' inputs. A window is seven calendar days, and a day without events is a zero input. Days without events are asked about too, except on `glean-afg`, which keeps the paper's list of days.
#    Where training has such days, “no event” joins the softmax as one more class.
# 8. **Baselines.** The paper leaves their details open. [The baselines' chapter](baselines.ipynb) has ours.
#
# We follow the paper where the authors' code does not. That code cuts the gradient before fusion, so its CompGCN is never trained. Its self-loop overwrites the neighbours' messages. And it takes a word's embedding from
# the last day of the batch, which can lie in the future.
#
# ## Summary
#
# - The published weighted F1 is no evidence of learning: an untrained model that starts at the types' frequencies gets it. With the paper's settings and no text, we end about a point below it.
# - Weighted F1 ranks “everything, every day” above every model. Report a metric that charges for false alarms.
# - For actors, Hits@10 is close to the paper's, and Hits@1 and Hits@3 are higher. The paper's draw of 50 types could account for that.
# - The temporal score helps with actors.
# - On the paper's events, decayed rates beat it at both tasks.
# - On three sets of real sentences we find no gain from text, although the model finds words that are planted.

# %% [markdown]
# ## Exercises
#
# **1.** One type occurs on nine days in ten, and another on one. Work out weighted and micro F1 for forecasting both, every day.

# %% tags=["solution", "hide-cell"]
import numpy as np
from tkgbook.evaluation.multilabel import Forecasts

days = np.arange(10)
truth = np.column_stack([days < 9, days < 1])
scores = Forecasts(days, truth, np.ones((10, 2)), threshold=0).compute_f_scores(0)
assert np.isclose(scores["weighted_f1"], 0.9 * 1.8 / 1.9 + 0.1 * 0.2 / 1.1)
assert np.isclose(scores["micro_f1"], 2 * 10 / (10 + 20))
print(
    "Answer: weighted F1 {weighted_f1:.1%}, micro F1 {micro_f1:.1%}.".format(
        **scores
    )
)

# %% [markdown]
# **2.** From the micro F1 of “everything, every day” on `glean-afg`, find the share of types that occur on an average day.

# %% tags=["solution", "hide-cell"]
from tkgbook.records import metric
from tkgbook.results import recorded

record = recorded("everything-events", "glean-afg")
f1, sums = metric(record, EVENTS, "micro_f1"), record["extras"]["test_steps"]
share = f1 / (2 - f1)  # since F1 = 2p / (1 + p)
assert np.isclose(share, sum(sums["true"]) / sum(sums["forecast"]), atol=1e-4)
print(f"Answer: {share:.1%} of the types.")

# %% [markdown]
# **3.** Decayed rates lead Glean in micro F1. Is that significant, given the variation between test days? Use `tkgbook.bootstrap.paired_gap`.

# %% tags=["solution", "hide-cell"]
from tkgbook.bootstrap import paired_gap

seeds = [recorded("glean-events", "glean-afg", seed) for seed in range(5)]
gap = paired_gap([recorded("rates-events", "glean-afg")], seeds)
print("The gap is {:+.2%}, with an interval from {:+.2%} to {:+.2%}.".format(*gap))
print("Answer: yes." if gap.low > 0 else "Answer: no, the interval includes 0.")
