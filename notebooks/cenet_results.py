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
# # CENET: the results
#
# This chapter sets our runs of CENET {cite:p}`xu2023` beside the published figures: the main tables,
# the {term}`ablations <Ablation>`, the two sweeps, the contrastive space and the case study. The authors' program
# differs from their paper, and the published figures are the program's, so we run both:
# the **paper's equations**, and the **released code** (`released_code=True`).
#
# Every number is read from the record of a run.
# [The manual](../book/records.md) says how to repeat them.
#
# :::{admonition} What you will learn
# :class: tip
# - Which of the paper's results are reproduced, and at what cost.
# - How much of a score is owed to the protocol, or to the code and not the paper.
# - How to read an ablation against a {term}`heuristic baseline`.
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
from tkgbook.experiments.chapters import declare_cenet
from tkgbook.experiments.study import Study
from tkgbook.reporting.page import show_notice

study = Study.from_namespace(globals())
chapter = study.read_results(declare_cenet(study))
show_notice(study)

# %% tags=["hide-cell"]
from tkgbook.experiments.chapters import CENET_CODE, CENET_EQUATIONS, CONTROL
from tkgbook.experiments.published import find_published
from tkgbook.models.base import STATIC, TIME_AWARE
from tkgbook.models.cenet import plots as figures
from tkgbook.reporting.comparison import plot_two_protocols
from tkgbook.reporting.explorer import show_explorer
from tkgbook.reporting.page import glue_number, show_figure, show_table
from tkgbook.reporting.tables import (
    Table,
    average_metric,
    build_results_table,
    build_rows,
    format_cost_cells,
    format_score,
)
from tkgbook.results import flatten_results, get_extras, select_profile

PAPER, CODE = CENET_EQUATIONS, CENET_CODE
main_results, by_heads, by_alpha, by_bias = (
    chapter[key] for key in ("main", "heads", "alpha", "bias")
)
[small] = study.select_datasets("icews14")


def glue_mrr(name, results, protocol=STATIC, **which):
    glue_number(name, average_metric(results, protocol, **which), results)


for data, methods in main_results.items():
    for key, label in [
        ("code", CODE),
        ("paper", PAPER),
        ("lookup", "History lookup"),
        ("recurrency", "Recurrency"),
        ("cygnet", "CyGNet"),
        ("untrained", CONTROL),
    ]:
        glue_mrr(f"{data}-{key}", methods[label])
        glue_mrr(f"{data}-{key}-aware", methods[label], TIME_AWARE)
    for key, label in [("code", CODE), ("paper", PAPER)]:
        glue_mrr(f"{data}-{key}-full", select_profile(methods[label], "paper"))
    for row in find_published("CENET", data, STATIC):
        glue_number(f"{data}-published", 100 * row.values["mrr"] + 1e-9)

# %% [markdown]
# ## Tables 2 and 3: main results
#
# The paper's {term}`protocol` is the {term}`static filter`, which removes every other answer that a query has at any time, with {term}`multi-step` forecasts, which see no test fact ([the evaluation chapter](evaluation.ipynb) explains both).
# Under it, the released code gives a mean reciprocal rank ({term}`MRR`) of {glue:text}`yago-code` on `yago` (published:
# {glue:text}`yago-published`), {glue:text}`wiki-code` on `wiki` ({glue:text}`wiki-published`),
# {glue:text}`icews18-code` on `icews18` ({glue:text}`icews18-published`), {glue:text}`icews14-renet-code` on the paper's ICEWS14, `icews14-renet` ({glue:text}`icews14-renet-published`), and
# {glue:text}`gdelt-code` on `gdelt` ({glue:text}`gdelt-published`). In the `laptop` profile the paper's own equations do not reach those figures: they give {glue:text}`icews18-paper` on `icews18`. The `paper` profile's full training closes that gap on `yago`, but not on the small event dataset `icews14`, where the equations give {glue:text}`icews14-paper-full` and the released code {glue:text}`icews14-code-full`.
#
# Beside CENET stand two heuristic baselines, which learn nothing, and the paper's [trained baselines](baselines.ipynb). The nearest to CENET is
# CyGNet {cite:p}`zhu2021`, whose {term}`copy mechanism` either repeats a past answer or generates a new one. The control is the released code before any training. The paper's other baselines follow it, as published only. Our `icews14` is
# a smaller set than the paper's ICEWS14, so its published figures are later work's.

# %% tags=["hide-input"]
show_table(
    build_results_table(build_rows(main_results), STATIC),
    "Our runs, with published figures in italics beneath. Seconds run from files to metrics.",
)

# %% [markdown]
# Read the rows of the lookup and of the control too. On `yago` a lookup of past answers scores
# {glue:text}`yago-lookup`, and **CENET untrained scores {glue:text}`yago-untrained`**. On `wiki` they score {glue:text}`wiki-lookup` and {glue:text}`wiki-untrained`. There, the published result is
# what any method gets that ranks history first, and CENET's bias λ does so from the start.
# The paper's large lead over CyGNet on these two is mostly [a difference of protocol](baselines.ipynb#what-explains-the-differences): CENET's code has the validation facts in its history, and CyGNet's has not. With them, CyGNet scores {glue:text}`yago-cygnet` and {glue:text}`wiki-cygnet`.
#
# On event data training adds something real: on `icews18` the untrained model stops at {glue:text}`icews18-untrained`. But
# **CyGNet beats CENET** there, with {glue:text}`icews18-cygnet`, and on the other three event datasets. On `gdelt` it has {glue:text}`gdelt-cygnet` against {glue:text}`gdelt-code`.

# %% [markdown]
# ## The same models, under the time-aware protocol
#
# The static filter never asks a model to choose among past answers. The {term}`time-aware filter` does, since it removes only the answers that are true at the query's own {term}`timestamp`. Here it is paired with {term}`single-step` forecasts, which see all earlier facts.

# %% tags=["hide-input"]
show_figure(
    plot_two_protocols(main_results),
    "The same trained models under two protocols. The order of the methods changes with the protocol.",
    flatten_results(main_results),
)

# %% tags=["hide-input"]
show_table(
    build_results_table(
        build_rows(main_results), TIME_AWARE, others=["RE-GCN", "TiRGN"]
    ),
    "Our runs, with later published figures in italics beneath.",
)

# %% [markdown]
# On the state datasets CENET now loses clearly to recurrency: {glue:text}`yago-code-aware` against
# {glue:text}`yago-recurrency-aware` on `yago`. Last year's team is the best guess for this year's, and
# CENET does not know which answer was last year's. On `icews18` it leads recurrency,
# {glue:text}`icews18-code-aware` to {glue:text}`icews18-recurrency-aware`, and trails the published scores of the graph neural
# networks ({term}`GNNs <GNN>`) that encode the last few {term}`snapshots <Snapshot>`, such as RE-GCN {cite:p}`li2021` and TiRGN {cite:p}`li2022tirgn`.
#
# ## The paper's equations against the released code
#
# | | Paper | Released code |
# |---|---|---|
# | Non-historical head, on a past answer | $-\lambda$ | plus its count |
# | "Historical", for the label and the mask | seen with this subject and relation | seen with this subject, under any relation |
# | Input $F$ of equation (10) | counts | softmax of the counts |
# | Contrastive space | MLP, unit length, temperature 0.1 | one linear layer, no normalisation, no temperature |
# | Classifier | linear, on $\mathbf{v}$ | two layers on the MLP's input, with a heavy L1 penalty |
# | Subject and object queries | share everything | own heads, and own contrastive batches |
#
# The first line matters most: in the released code **both** heads favour history. Splitting the
# test queries by kind shows what follows from that.

# %% tags=["hide-input"]
table = Table(
    [
        "",
        "All",
        "Repeated",
        "New",
        "No mask",
        "True mask",
        "Classifier right",
        "Majority",
    ]
)
for data, methods in main_results.items():
    table.rows.append([data])
    for key, label in [("paper", PAPER), ("code", CODE)]:
        runs, parts = (
            methods[label],
            [{}, {"subset": "repeated"}, {"subset": "new"}],
        )
        parts += [{"variant": "no mask"}, {"variant": "true mask"}]
        guesses = ["–", "–"]
        if get_extras(runs):
            space = get_extras(runs)["space_after"]
            majority = max(space["historical_share"], 1 - space["historical_share"])
            guesses = [f"{space['classifier_accuracy']:.0%}", f"{majority:.0%}"]
        scores = [
            format_score(runs, STATIC, **part).partition(" ±")[0] for part in parts
        ]
        table.rows.append([label.removeprefix("CENET, "), *scores, *guesses])
        table.results += runs
        glue_mrr(f"{data}-{key}-repeated", runs, subset="repeated")
        glue_mrr(f"{data}-{key}-new", runs, subset="new")
show_table(
    table,
    f"Test MRR in percent, {STATIC}. The last two columns are for validation queries, at the first "
    "seed: how often the classifier is right, and how often always giving the commoner label would be.",
)

# %% [markdown]
# On `icews18` the released code scores {glue:text}`icews18-code-repeated` on repeated events, and the
# paper's equations {glue:text}`icews18-paper-repeated`. On new events, for which the second head was
# designed, they score {glue:text}`icews18-code-new` and {glue:text}`icews18-paper-new`. So the gap
# between the two comes from ranking history first, which the static filter pays for in full. Under the
# time-aware protocol they are at {glue:text}`icews18-code-aware` and {glue:text}`icews18-paper-aware`.
#
# ## Table 4: ablations
#
# The paper's nine rows, with the released code. Four trained models give them all, since a mask
# needs no training of its own. In the `laptop` profile, these runs and the sweeps below share a shorter budget than the
# main table, so compare the rows with each other. The *true mask* is told the test label, and is an
# upper bound and not a forecast.


# %% tags=["hide-input"]
def build_ablation_section(data):
    trained = by_heads[data]["both"], by_heads[data], by_alpha[data][1]
    table = figures.build_ablation_rows(*trained)
    for label, (runs, variant, _) in table.items():
        glue_mrr(f"{data}-{label.replace(' ', '-')}", runs, variant=variant)
    return {label.capitalize(): row for label, row in table.items()}


show_table(
    build_results_table(
        {data: build_ablation_section(data) for data in by_heads}, STATIC
    ),
    "Ablations. The whole model is the hard mask's row on yago, and the soft mask's on icews18.",
)

# %% [markdown]
# On `icews18` the paper's pattern holds. The historical head alone is as good as the whole model
# ({glue:text}`icews18-historical-head-only` against {glue:text}`icews18-soft-mask`), and the other head alone is far
# behind ({glue:text}`icews18-non-historical-head-only`). But we do not find the paper's small gains from the two stages:
# with neither, the score is {glue:text}`icews18-neither-stage`.
#
# On `yago` the mask is what counts: {glue:text}`yago-no-classifier` without it, and {glue:text}`yago-hard-mask` with it. The paper
# also reports large losses from dropping a head or the contrastive loss. Ours lose little
# ({glue:text}`yago-no-contrastive-loss` without contrast), because these rows keep the hard mask, which puts history first whatever
# the heads say. Read without the mask, our rows come much closer to the paper's, but not within a point; the [scorecard](index.ipynb) has both gaps.
#
# ## Figure 3: alpha and lambda
#
# $\alpha$ weighs the {term}`cross-entropy` ranking loss against the {term}`contrastive loss`, and $\lambda$ is the bias that a
# {term}`historical entity` gets on its {term}`logit`. Each is varied with the other at the paper's value.

# %% tags=["hide-input"]
show_figure(
    figures.plot_setting_sweep(
        by_alpha, "α, the ranking loss's share", paper_value=0.2
    ),
    "MRR against α, with the released code. At α = 1 there is no contrastive loss. "
    "Each panel has a scale of its own.",
    flatten_results(by_alpha),
)

# %% tags=["hide-input"]
show_figure(
    figures.plot_setting_sweep(by_bias, "λ, the history bias", paper_value=2),
    "MRR against λ, with the released code. Each panel has a scale of its own.",
    flatten_results(by_bias),
)

# %% [markdown]
# The paper finds that `icews18` gains most from the ranking loss, and so do we: a very small $\alpha$ hurts, and from the paper's value
# upward the curve is nearly flat. On `yago` the curve is constant under the headline mask, so it shows nothing about contrast; without the mask, contrast gains a little. A larger $\lambda$ helps `yago` when there is no mask,
# until it does the hard mask's work. On `icews18` the best $\lambda$ is a middling one, as in the paper.
#
# ## Explore: how λ and the mask move a ranking
#
# Pick a test query, then move $\lambda$ and switch the mask. The model follows the paper's equations, and was trained once, at $\lambda = 2$; the slider changes only the bias at test time.
# The queries were drawn at random: five whose answer is historical, and then five whose answer is new. $F$ is the number of earlier timestamps at which a candidate was the answer.

# %% tags=["hide-input"]
runs = main_results[small][PAPER][:1]
entries = (get_extras(runs) or {}).get("explorer")
show_explorer(
    entries and figures.build_explorer(entries),
    f"Multi-step forecasts on {small}. The test fact's answer is green.",
    runs,
)

# %% [markdown]
# A larger $\lambda$ lifts the historical candidates in one head, and all the others in the second. The hard mask keeps only the class that the classifier predicts, so when the classifier is wrong, the answer's probability is zero.
#
# ## The contrastive space
#
# Does the contrastive loss separate the two kinds of query on real data, as it did in the toy world? *Separation* is
# the share of the variance of the query {term}`embedding` $\mathbf{v}$ that lies between the two labels.

# %% tags=["hide-input"]
[showcase] = study.select_datasets("icews18")
shown = {
    label.removeprefix("CENET, ").capitalize(): main_results[showcase][label]
    for label in (PAPER, CODE)
}
show_figure(
    figures.plot_contrastive_spaces(
        {label: get_extras(runs) for label, runs in shown.items()}
    ),
    f"Validation queries of {showcase} on the two principal axes of v, before and after training. "
    "Each row has its own meaning of historical.",
    [runs[0] for runs in shown.values()],
)

# %% [markdown]
# Training does pull the labels apart, but the two clouds still overlap widely. Whether a real event will be a repeat is
# hard to tell from the query, which is why the true mask in the tables above is out of reach.
#
# ## Figure 5: case study
#
# The paper shows three queries about North Korea that its model gets right: one whose answer is the
# most frequent in its history, one whose answer occurred only once, and one with no history. We take the
# first test fact of each of those relations, whatever our model makes of it.

# %% tags=["hide-input"]
runs = main_results[showcase][CODE][:1]
table = figures.build_case_table(
    get_extras(runs)["cases"] if get_extras(runs) else []
)
table.results += runs
show_table(table, f"Multi-step forecasts on {showcase}, with the released code.")

# %% [markdown]
# We matched the queries by their relations' names, so they need not be the paper's own, and their histories differ from
# the ones that it describes. The first two answers are frequent ones, which in the released code both heads favour. The third had never held, and
# comes mostly from the non-historical head.
#
# ## Our departures
#
# From the paper and its code, in the `laptop` profile. The `paper` profile undoes 1 to 5.
#
# 1. **Budget.** We train for 8 epochs (3 on `wiki`, 2 on `gdelt` and in ablations and sweeps) and the classifier for
#    0.1 to 2, where the paper has 30 and 20.
# 2. **Optimisation.** Batches of 4,096 queries (512 for the classifier) at a rate of 0.01, falling to zero over the
#    second half. The paper has 2,048 queries at a constant 0.001. The rate was chosen on validation data.
# 3. **Batches by pair.** Up to 32 queries of one subject and relation share a row of logits, and so a
#    dropout mask. The table below checks this against plain shuffling.
# 4. **Smaller contrastive groups.** A query is contrasted with up to 127 others of its batch, not with all.
# 5. **Precision.** Training's large products are in bfloat16 where the hardware has it. Scoring is in float32.
# 6. **Order.** We shuffle. The authors' code goes through the facts in time order.
# 7. **Selection.** We keep the first stage's weights with the best validation MRR, unmasked, and filter
#    without test facts. The authors' code chooses with the true mask, and filters with all splits.
# 8. **Details of `released_code`.** We do not copy its special case at $\lambda = 1$, where it does subtract
#    $\lambda$. A query with no partner of its label is left out of the contrastive loss, where the code drops that
#    batch's whole term. The classifier starts from torch's default weights.
# 9. **Details that the paper leaves open.** Its MLP has one hidden layer of 200 here. The random
#    mask is fixed for each subject and relation.
# 10. **Baselines**, in either profile. CyGNet has no time embedding, and one model for both directions. On a laptop it and DistMult have dimension 100, and
#     they got a few trials of their learning rate, as CENET did. [The baselines' chapter](baselines.ipynb) lists the others' departures.

# %% tags=["hide-input"]
table = Table(["", str(STATIC), str(TIME_AWARE), "Seeds", "Seconds"])
for label, runs in {
    "Batches by pair": main_results[small][CODE],
    "Plain shuffling": chapter["shuffled"],
}.items():
    scores = [format_score(runs, protocol) for protocol in (STATIC, TIME_AWARE)]
    table.rows.append([label, *scores, *format_cost_cells(runs)])
    table.results += runs
show_table(table, f"Test MRR in percent on {small}, with the released code.")

# %% [markdown]
# ## Summary
#
# - In the `laptop` profile, the published MRR is reproduced to within about a point only with the released code's choices. The paper's own equations score lower under the static filter, because one of their heads penalises history. With the paper's full training they close the gap on `yago`, but not on `icews14`; the other four datasets are untested.
# - On `yago` and `wiki` the agreement is uninformative: the untrained model, and a lookup of past answers, do as well.
# - On event data training helps, but CyGNet beats CENET on all four such datasets.
# - We find almost no benefit from the contrastive loss, at the budget of our ablations.
# - Under the time-aware protocol CENET trails methods that know *when* things happened, on most datasets.

# %% [markdown]
# ## Exercises
#
# **1.** Without running anything, give the history lookup's MRR on *repeated* events under the static filter. What does that make of its whole score on `yago`?

# %% tags=["solution", "hide-cell"]
from tkgbook.records import metric
from tkgbook.results import recorded

# Answer: 1, since the filter removes every other past answer. New events add
# next to nothing, so the whole score is the share of repeats.
lookup = recorded("lookup", "yago")
repeats = lookup["extras"]["data"]["test_shares"]["held before the test period"]
assert metric(lookup, STATIC, subset="repeated") == 1
assert abs(metric(lookup, STATIC) - repeats) < 0.002
print(f"MRR {metric(lookup, STATIC):.1%}; share of repeats {repeats:.1%}")

# %% [markdown]
# **2.** A record has the MRR of all, of repeated and of new events. From those alone, find the share of repeats among the test queries of `icews18`.

# %% tags=["solution", "hide-cell"]
# The whole is a weighted mean of the two parts.
code = recorded("cenet", "icews18", released_code=True)
whole, old, new = (
    metric(code, STATIC, subset=each) for each in (None, "repeated", "new")
)
print(f"Answer: {(whole - new) / (old - new):.1%} of the queries are repeats.")

# %% [markdown]
# **3.** You have a month to improve the classifier. What is the most that it could gain on `icews18`?

# %% tags=["solution", "hide-cell"]
# No classifier beats the true mask.
gain = metric(code, STATIC, variant="true mask") - metric(code, STATIC)
print(f"Answer: at most {100 * gain:.1f} points of MRR.")
