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
# # T-GAP: the results
#
# This chapter sets our runs of T-GAP {cite:p}`jung2021` beside the published figures: the main table, the
# {term}`ablations <Ablation>`, unseen timestamps, and the two studies of its attention. The `laptop` profile has
# a shorter training and limits on the edges of high-degree nodes (hubs). Its departures are listed at the end.
# The `paper` profile has been run on `icews14-completion`, at one seed.
#
# Every number is read from the record of a run.
# [The manual](../book/records.md) says how to repeat them.
#
# :::{admonition} What you will learn
# :class: tip
# - How T-GAP compares with simpler models, raw and filtered.
# - Which of its parts matter.
# - How a dataset's split can raise a score.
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
from tkgbook.experiments.chapters import declare_tgap
from tkgbook.experiments.study import Study
from tkgbook.reporting.page import show_notice

study = Study.from_namespace(globals())
chapter = study.read_results(declare_tgap(study))
show_notice(study)

# %% tags=["hide-cell"]
import re

from tkgbook.experiments.published import find_published
from tkgbook.models.base import FILTERED, RAW
from tkgbook.models.tgap import plots as figures
from tkgbook.models.tgap.analysis import MAX_DISPLACEMENT
from tkgbook.reporting.explorer import show_explorer
from tkgbook.reporting.page import glue_number, show_figure, show_table
from tkgbook.reporting.tables import (
    Row,
    Table,
    average_metric,
    build_results_table,
    build_rows,
    format_cost_cells,
    format_score,
)
from tkgbook.results import get_extras, select_profile

main_results, unseen, parts, variations = (
    chapter[key] for key in ("main", "unseen", "ablations", "variations")
)
[icews14] = study.select_datasets("icews14-completion")


def make_key(label):
    return re.sub(r"\W+", "-", label.lower())


for data, methods in (main_results | unseen).items():
    for label, results in methods.items():
        key = make_key(label)
        glue_number(f"{data}-{key}", average_metric(results, RAW), results)
        glue_number(
            f"{data}-{key}-aware", average_metric(results, FILTERED), results
        )
    for row in find_published("T-GAP", data, RAW):
        glue_number(f"{data}-published", 100 * row.values["mrr"])
for label, results in (parts | variations).items():
    glue_number(make_key(label), average_metric(results, RAW), results)
for row in find_published("TPAR", icews14, FILTERED):
    glue_number("tpar", 100 * row.values["mrr"])
longer = variations["both additions, three times the budget"]
glue_number("longer", average_metric(longer, FILTERED), longer)
paper_results = select_profile(main_results[icews14]["T-GAP"], "paper")
glue_number("paper-profile", average_metric(paper_results, RAW), paper_results)

# %% [markdown]
# ## Table 2: main results
#
# This is {term}`completion`, or interpolation: the facts are split at random, and a query may see training facts from any time. The paper names no
# filter and its code applies none, so we read its figures as {term}`raw`. T-GAP's mean reciprocal rank ({term}`MRR`) here is
# {glue:text}`icews14-completion-t-gap` on `icews14-completion` (published: {glue:text}`icews14-completion-published`),
# {glue:text}`icews05-15-completion-t-gap` on `icews05-15-completion` ({glue:text}`icews05-15-completion-published`) and
# {glue:text}`wikidata11k-t-gap` on `wikidata11k` ({glue:text}`wikidata11k-published`).
# The paper's own settings, with ten times the epochs, give {glue:text}`paper-profile` on `icews14-completion`. Their validation MRR peaks in the third epoch.
#
# Beside it stand a {term}`heuristic baseline`, which ranks the answers that the subject and relation have had by how near in time
# they were, and the paper's [trained baselines](baselines.ipynb), which are {term}`scoring functions <Scoring function>` of embeddings. TNTComplEx {cite:p}`lacroix2020` has the small rank that the paper compares with. The control is T-GAP before any training.

# %% tags=["hide-input"]
show_table(
    build_results_table(build_rows(main_results), RAW),
    "Our runs, with published figures in italics beneath. Seconds run from files to metrics.",
)

# %% [markdown]
# ## Table 2 under the time-aware filter
#
# The paper's baselines, and all later work, use the {term}`time-aware filter`, which removes the other answers that are true at the query's own {term}`timestamp`. That lifts every
# score, so the paper's table understates its own lead. Baselines that the library does not have are listed as published only.

# %% tags=["hide-input"]
show_table(
    build_results_table(
        build_rows(main_results), FILTERED, others=["TQuatE", "TPAR"]
    ),
    "Our runs, with published figures in italics beneath.",
)

# %% [markdown]
# T-GAP leads TNTComplEx, DistMult and the heuristic on all three datasets, and owes that to training: untrained, it scores {glue:text}`icews14-completion-untrained-control` raw on `icews14-completion`.
# Its MRR is above the paper's, and its Hits@1 more so. We [hide a training query's inverse edge](#our-variations), which the authors' code does not, but our test of that does not settle the cause.
#
# ## Test facts that are also training facts
#
# Many of `wikidata11k`'s test facts also occur in its training split, which is a form of {term}`leakage`. T-GAP sees such a fact as an edge that leads
# straight to the answer, with the right relation and $\Delta = 0$. The published figure includes them.

# %% tags=["hide-input"]
[wikidata] = study.select_datasets("wikidata11k")
table = Table(["", "All test facts", "Also in training", "The others"])
for label, results in main_results[wikidata].items():
    subsets = (None, "repeated", "new")
    table.rows.append(
        [label, *(format_score(results, RAW, subset=s) for s in subsets)]
    )
    table.results += results
results = main_results[wikidata]["T-GAP"]
glue_number("without-copies", average_metric(results, RAW, subset="new"), results)
show_table(table, f"Test MRR in percent on {wikidata}, {RAW}.")

# %% [markdown]
# Without those facts, T-GAP's MRR is {glue:text}`without-copies`.
#
# ## Table 3: ablations
#
# These are the paper's ablations, at the budget of our main result.

# %% tags=["hide-input"]
section = {
    label[0].upper() + label[1:]: Row(results, published_as=label)
    for label, results in parts.items()
}
show_table(
    build_results_table({icews14: section}, RAW), "Ablations, one seed each."
)

# %% [markdown]
# {term}`Displacement`, the time from the query to an edge, is what matters, as in the paper: without it the MRR falls from {glue:text}`whole-model` to {glue:text}`no-displacement`. Without the sampled {term}`subgraph`
# it is {glue:text}`no-subgraph`, and the run takes far longer. The paper credits the PGNN, its query-independent {term}`GNN`, with two points. Here leaving it out gives {glue:text}`no-pgnn`, and a second layer {glue:text}`two-layer-pgnn`.
#
# ## Our variations
#
# Two additions of ours are settings. With `residual`, a GNN layer adds LeakyReLU of its result to its input. With `smooth_time`, $\boldsymbol\tau$ also has a linear map of nine decaying
# exponentials of $|\Delta|$. And `hide_inverse=False` lets a training query see its own fact's inverse, as the authors' code does.

# %% tags=["hide-input"]
table = Table(["", "Validation MRR", "Test MRR", "Seeds", "Seconds"])
for label, results in {"main result": parts["whole model"], **variations}.items():
    curves = [run.record["extras"]["curve"] for run in results if run.record]
    scores = [max(point["valid_mrr"] for point in each) for each in curves if each]
    validation = f"{100 * sum(scores) / len(scores):.1f}" if scores else "not run"
    test = format_score(results, RAW)
    cost = format_cost_cells(results)
    table.rows.append([label.capitalize(), validation, test, *cost])
    table.results += results
show_table(table, f"MRR in percent on {icews14}, {RAW}.")

# %% [markdown]
# With the inverse edge visible, a training query can read its answer off the graph, and the test MRR falls to {glue:text}`inverse-edge-visible`. Longer training does not recover it: with ten epochs, as the authors have, the best checkpoint gives {glue:text}`inverse-edge-visible-ten-epochs`, and later ones are worse on validation data.
# Both are far below the published figure. So the authors' network, whose attention differs from the paper's equations, may exploit that edge less than ours does. We have not trained their network.
#
# On validation data the additions gain no more than seeds differ, so the profiles leave them out. A longer training does gain: with three epochs, the time-aware MRR is {glue:text}`longer`, at one seed.
# The best published figure that we know is TPAR's {glue:text}`tpar` {cite:p}`chen2024`. So a paper of 2021, scored like its successors, is about as good as they are.
#
# ## Table 4: unseen timestamps
#
# Here the 5th, 15th and 25th of every month are held out whole. A model with an {term}`embedding` for each date has none for the
# query's, so our TComplEx and TNTComplEx borrow the next day's. T-GAP needs no such embedding, but it loses its best evidence, the other facts of the same day.

# %% tags=["hide-input"]
show_table(
    build_results_table(build_rows(unseen), RAW),
    "Queries on dates that training never saw.",
)

# %% tags=["hide-input"]
show_table(
    build_results_table(build_rows(unseen), FILTERED), "The same runs, filtered."
)

# %% [markdown]
# Trained as the paper describes, T-GAP learns to rely on the query's own day, finds that day empty in the test, and scores {glue:text}`icews14-unseen-t-gap`. The paper has {glue:text}`icews14-unseen-published`.
# We reach that only with a setting of our own, `hide_step`, which hides each training query's day from it and gives {glue:text}`icews14-unseen-t-gap-query-s-day-hidden`.
#
# ## Figure 4: attention by displacement
#
# The paper draws attention against displacement for three relations of `wikidata11k`. We take up to a hundred queries
# of each from the test split, and then the validation split. The third relation has only five such queries, so its panel is an anecdote, and the scorecard does not judge it.

# %% tags=["hide-input"]
results = main_results[wikidata]["T-GAP"][:1]
titles = {
    "P166 since": "award received",
    "P54 until": "member of sports team, until",
    "P69 since": "educated at, since",
}
studies = (get_extras(results) or {}).get("displacements", {})
for name, each in studies.items():
    shares, key = each["attention"], name.lower().replace(" ", "-")
    glue_number(f"{key}-now", shares[MAX_DISPLACEMENT], results, ".0%")
    glue_number(f"{key}-before", sum(shares[:MAX_DISPLACEMENT]), results, ".0%")
    glue_number(f"{key}-after", sum(shares[MAX_DISPLACEMENT + 1 :]), results, ".0%")
show_figure(
    figures.plot_displacements(
        {titles.get(name, name): each for name, each in studies.items()},
        max_displacement=30,
        unit="step" if study.dataset else "year",
    ),
    "The share of edges within three steps of the subject, and of the attention that they carried, "
    "by displacement. Self-loops are left out, and the scale is logarithmic.",
    results,
)

# %% [markdown]
# The first two panels have the paper's shapes. An award gets {glue:text}`p166-since-now` of its attention in the query's own year. For the end of a
# spell in a team, more lies before ({glue:text}`p54-until-before`) than after ({glue:text}`p54-until-after`), as the spell's start would. For the five starts of an
# education, {glue:text}`p69-since-after` lies after, where its end would be.
#
# ## Table 5: case study
#
# The paper follows the query (North Korea, Threaten, ?, 2014-04-29), whose answer is South Korea.

# %% tags=["hide-input"]
results = main_results[icews14]["T-GAP"][:1]
case = (get_extras(results) or {}).get("case")
glue_number("case-score", case and case["score"], results, ".0%")
second = case and case["steps"][-1]["nodes"][1]["attention"]
glue_number("case-second", second, results, ".0%")
paper_case = paper_results and get_extras(paper_results).get("case")
glue_number(
    "paper-case-score",
    paper_case["score"] if paper_case else None,
    paper_results,
    ".0%",
)
runner_up = case and case["steps"][-1]["nodes"][1]["entity"]
glue_number("case-runner-up", runner_up, results, "s")
query = (
    "({}, {}, ?, {})".format(*case["fact"][:2], case["fact"][3]) if case else "it"
)
table = figures.build_case_table(case)
table.results += results
show_table(
    table, f"The five facts that carried most attention at each step, for {query}."
)

# %% tags=["hide-input"]
show_figure(
    figures.plot_case_graph(case),
    "The same walk. Each column has the five entities with most attention, and the answer is green. "
    "A line's width is the attention on all the edges between two entities.",
    results,
)

# %% [markdown]
# South Korea ends with {glue:text}`case-score` of the attention, and the runner-up, {glue:text}`case-runner-up`, with {glue:text}`case-second`. In the `paper` profile, which the scorecard judges, South Korea gets {glue:text}`paper-case-score`. The authors' model takes other edges to the same answer, so read a walk as the account of one trained model.
#
# ## Explore: step through the attention flow
#
# Pick a test query, and move through the steps of its {term}`attention flow`. All attention starts on the subject. A step moves it along facts, in either direction, or leaves it on a {term}`self-loop`.
# The queries were drawn at random, so they include the model's failures.

# %% tags=["hide-input"]
entries = (get_extras(results) or {}).get("explorer")
show_explorer(
    entries and figures.build_explorer(entries),
    f"Attention on test queries of {icews14}. The test fact's answer is green.",
    results,
)

# %% [markdown]
# Compare each fact's date with the query's. An entity's attention is the sum over all its incoming edges, so a frequent partner can lead although none of its facts is among the top five.
#
# ## What the beam costs
#
# With `beam`, a step scores the edges of only so many nodes, those with most attention. The rest flow evenly, as nodes
# outside the subgraph always do. Here one model, trained with a beam of 10, answers the same validation queries under each.

# %% tags=["hide-input"]
points = (get_extras(results) or {}).get("beams", [])
query_count = f"{points[0]['queries']:,}" if points else "no"
show_figure(
    figures.plot_beams(points),
    f"Accuracy and time against the beam, on {query_count} validation queries of {icews14}.",
    results,
)

# %% [markdown]
# Attention gathers on a few nodes, so a beam of 10 costs almost no accuracy. Below that, little more time is saved: the PGNN and the
# subgraph are then most of the work.
#
# ## Our departures
#
# From the paper, in the `laptop` profile. The `paper` profile undoes 1 to 7.
#
# 1. **Budget.** We train for 1 epoch on `icews14-completion`, 0.4 on `icews14-unseen`, 0.3 on `wikidata11k` and 0.12 on
#    `icews05-15-completion`. The paper has 10.
# 2. **Optimisation.** Batches of up to 64 queries at a rate of 0.002, falling to zero over the second half. The paper has 8 or 16 at 0.0005, cut to a tenth after four epochs without a lower validation loss.
# 3. **Weight decay** of 0.00001, where the authors have none.
# 4. **A smaller subgraph.** 10 core nodes, all of their edges sampled, and 100 added at each step.
# 5. **Limits on hubs.** A step scores the edges of 10 nodes (`beam`). Attention leaves a node by its 512 edges nearest in time
#    (`flow_edges`), and in the PGNN a node aggregates the messages of its nearest 32 (`message_edges`). These and the rate were tried on the
#    validation split of `icews14-completion`, and serve all datasets.
# 6. **Unseen timestamps.** There, the profile sets `hide_step`. The table has both forms.
# 7. **Selection.** A validation asks about 4,000 queries, not all.
# 8. **Batches by time.** A batch has one timestamp, so the PGNN runs once for it, without any of the batch's facts. Each walk hides only its own.
# 9. **Details that the paper leaves open.** LeakyReLU has a slope of 0.2. In the GNNs, a head's key is made from that head's slice of the message.
#    Displacements beyond 365 timestamps share an embedding. Sampled edges are evenly spaced in time order, from a random start in training and a fixed one
#    in tests. Without a subgraph, every node starts at $\mathbf{g} = \mathbf{h}$. Facts with unseen entities stay in the test.
# 10. **Baselines**, in either profile. TNTComplEx is trained with Adam and not Adagrad, and on a laptop for 3 to 6 epochs and not 50.
#     [The baselines' chapter](baselines.ipynb) lists the others' departures.
#
# We follow the paper where the authors' code does not. That code has attention vectors in place of $\mathbf{W}_Q$ and $\mathbf{W}_K$, starts new nodes
# at zero, and leaves a training query's inverse edge in the graph.
#
# ## Summary
#
# - In the `laptop` profile T-GAP reaches or passes the published MRR, with a tenth of the epochs or fewer. Where it is more than a point above, the scorecard says that it differs.
# - The paper's own settings score no higher on `icews14-completion`, the one dataset on which we have run them.
# - A training query must not see its inverse edge. With that edge visible, our model falls far below the published MRR.
# - Displacement is the idea that counts. The PGNN adds less than the paper reports, and our two additions gain nothing.
# - On unseen dates the paper's figure is reached only with our `hide_step`.
# - `wikidata11k`'s score is raised by test facts that are also training facts.
# - A beam of 10 costs almost no accuracy.

# %% [markdown]
# ## Exercises
#
# **1.** The paper sets its own raw MRR beside its baselines' filtered ones. How many points does that cost it on `icews14-completion`?

# %% tags=["solution", "hide-cell"]
from tkgbook.records import metric
from tkgbook.results import recorded

record = recorded("tgap", "icews14-completion")
gain = metric(record, FILTERED) - metric(record, RAW)
print(f"Answer: {100 * gain:.1f} points of MRR.")

# %% [markdown]
# **2.** From the three MRRs in the table on `wikidata11k`, work out the share of its test facts that are also training facts.

# %% tags=["solution", "hide-cell"]
record = recorded("tgap", "wikidata11k")
whole, copies, others = (
    metric(record, RAW, subset=each) for each in (None, "repeated", "new")
)
print(f"Answer: {(whole - others) / (copies - others):.1%} of the test facts.")

# %% [markdown]
# **3.** Is T-GAP's filtered lead over TNTComplEx on `wikidata11k` significant, or within the variation between test years? Use `tkgbook.bootstrap.paired_gap`.

# %% tags=["solution", "hide-cell"]
from tkgbook.bootstrap import paired_gap

gap = paired_gap([record], [recorded("tntcomplex", "wikidata11k")])
print("The gap is {:+.1%}, with an interval from {:+.1%} to {:+.1%}.".format(*gap))
print("Answer: yes." if gap.low > 0 else "Answer: no, the interval includes 0.")
