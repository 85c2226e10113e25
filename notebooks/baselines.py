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
# # The baselines, by family
#
# A result means little without its baselines, and the three papers compare with more than thirty. Most are variations on five ideas.
# This chapter explains each idea once, and sets our runs beside the published figures. Every model here trains by name, as in `tkgbook train regcn icews14`, and is scored by the same evaluator as CENET, T-GAP and Glean.
#
# :::{admonition} What you will learn
# :class: tip
# - What each family of baselines reads, and so what it cannot predict.
# - How a scoring function takes in time.
# - Why a rerun of a baseline can be far from its published score.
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
from tkgbook.experiments.chapters import declare_baselines
from tkgbook.experiments.study import Study
from tkgbook.reporting.page import show_notice

study = Study.from_namespace(globals())
chapter = study.read_results(declare_baselines(study))
show_notice(study)

# %% tags=["hide-cell"]
from tkgbook.models.baselines.translation import TransE
from tkgbook.reporting.cause_tests import build_cause_table
from tkgbook.reporting.comparison import build_replication_table
from tkgbook.reporting.page import show_code, show_table
from tkgbook.tasks import ACTORS, EVENTS, FILTERED, STATIC, TIME_AWARE

# %% [markdown]
# | Family | What a prediction reads | Models |
# |---|---|---|
# | Static scoring functions | Embeddings of the entities and the relation | `transe`, `distmult`, `complex`, `conve` |
# | Temporal scoring functions | The same, and the query's timestamp | `ttranse`, `hyte`, `ta-distmult`, `de-simple`, `tcomplex`, `tntcomplex` |
# | Snapshot encoders | The graphs of the last few timestamps | `renet`, `regcn`, `tgcn-events`, `trgcn-actors`, `tcompgcn-actors` |
# | Copying and rules | The subject's own past facts, and paths from it | `cygnet`, `tlogic` |
# | Count features | How often each event type occurred last week | `mlp-events`, `mlp-actors`, `mlknn-events`, `brknn-events` |
#
# In the tables below, "not run" is an experiment without a {term}`record`, and a dash is one that the book does not declare. The results chapters also list the baselines that the library does not have, as published only.
#
# ## Static scoring functions
#
# Give each entity and each relation an {term}`embedding` of $d$ numbers: $\mathbf{s}$, $\mathbf{r}$ and $\mathbf{o}$ for a fact $(s, r, o)$. A {term}`scoring function` turns the three into one number, which training raises for true facts.
#
# | Model | Score | Idea |
# |---|---|---|
# | TransE {cite:p}`bordes2013` | $-\lVert \mathbf{s} + \mathbf{r} - \mathbf{o} \rVert$ | A relation is a translation. |
# | DistMult {cite:p}`yang2015` | $\sum_i s_i r_i o_i$ | A relation weighs the coordinates of a dot product. |
# | ComplEx {cite:p}`trouillon2016` | $\operatorname{Re} \sum_i s_i r_i \bar{o}_i$ | The same in complex numbers. The conjugate $\bar{o}_i$ tells subject from object. |
# | ConvE {cite:p}`dettmers2018` | $f(\mathbf{s}, \mathbf{r}) \cdot \mathbf{o} + b_o$ | $f$ stacks the two embeddings as an image, and applies a convolution and a linear layer. |
#
# For example, with $\mathbf{s} = (1, 0)$ and $\mathbf{r} = (0, 2)$, TransE looks for an object at $(1, 2)$. A candidate at $(1, 1)$ scores $-1$, and one at $(4, 6)$ scores $-5$.
# The library's base class has the batches, the {term}`negative sampling` and the loss, so this is the whole model:

# %% tags=["hide-input"]
show_code(TransE)

# %% [markdown]
# These models drop the timestamps, so they give one ranking for every date. They can still forecast, because many facts repeat, and an embedding remembers who usually deals with whom.

# %% tags=["hide-input"]
show_table(
    build_replication_table(
        chapter["forecasting"], STATIC, ["TransE", "DistMult", "ComplEx", "ConvE"]
    ),
    "Static models as forecasters, under CENET's protocol.",
)

# %% [markdown]
# ## Temporal scoring functions
#
# For {term}`completion`, the score also depends on the timestamp $t$. The models differ in where it enters.
#
# | Model | Built on | Time enters |
# |---|---|---|
# | TTransE {cite:p}`leblay2018` | TransE | As one more translation: $-\lVert \mathbf{s} + \mathbf{r} + \mathbf{t} - \mathbf{o} \rVert$ |
# | HyTE {cite:p}`dasgupta2018` | TransE | As a hyperplane for each timestamp, onto which all three embeddings are projected |
# | TA-DistMult {cite:p}`garciaduran2018` | DistMult | In the relation: a recurrent network (an LSTM) reads $\mathbf{r}$ and then the digits of the date |
# | DE-SimplE {cite:p}`goel2020` | DistMult, with a subject and an object embedding for each entity | In the entities: some coordinates are $a \sin(wx + b)$, summed over the year, month and day $x$ |
# | TComplEx {cite:p}`lacroix2020` | ComplEx | As a fourth factor: $\operatorname{Re} \sum_i s_i r_i t_i \bar{o}_i$, with a penalty that keeps successive $\mathbf{t}$ close |
# | TNTComplEx {cite:p}`lacroix2020` | TComplEx | The same, plus a ComplEx term for what does not change |
#
# An embedding $\mathbf{t}$ is learned from the facts of its own timestamp. A future timestamp has none, which is why these models complete and do not forecast. TA-DistMult and DE-SimplE compute theirs from the date, so they can at least score a day without training facts.

# %% tags=["hide-input"]
titles = ["TransE", "DistMult", "TTransE", "HyTE", "TA-DistMult", "DE-SimplE"]
show_table(
    build_replication_table(
        chapter["completion"], FILTERED, [*titles, "TComplEx", "TNTComplEx"]
    ),
    "Scoring functions as completion models.",
)

# %% [markdown]
# ## Snapshot encoders
#
# To forecast, read the recent past and not the date. A {term}`GNN` encodes each of the last few {term}`snapshots <Snapshot>`, a {term}`GRU` or a gate carries a state from one to the next, and a decoder scores the candidates from the last state.
#
# **RE-NET** {cite:p}`jin2020` keeps a state for each query. Its GRU reads the subject's embedding in the last snapshots where the subject has a fact, as a relational GCN (R-GCN) {cite:p}`schlichtkrull2018` computes it, and a summary of the whole graph. A linear layer then scores every entity.
#
# **RE-GCN** {cite:p}`li2021` keeps a state for each entity, so one pass serves all the queries of a timestamp. With $\mathbf{H}_t$ for all entities' embeddings after the snapshot $G_t$,
#
# $$
# \mathbf{H}_t = \mathbf{U}_t \odot \operatorname{GCN}(\mathbf{H}_{t-1}, G_t) + (1 - \mathbf{U}_t) \odot \mathbf{H}_{t-1},
# $$
#
# where the gate $\mathbf{U}_t$ is a sigmoid of a linear map of $\mathbf{H}_{t-1}$. Its decoder is convolutional, like ConvE's. For ICEWS it also reads names: "Police (Kenya)" starts from the embeddings of "Police" and "Kenya".
#
# ## Copying and rules
#
# An encoder compresses a few snapshots into embeddings. The next two models look facts up in the whole history instead.
#
# **CyGNet** {cite:p}`zhu2021` mixes a {term}`softmax` over the query's past answers with one over all entities. [CENET](cenet_model.ipynb) builds on this {term}`copy mechanism`.
#
# **TLogic** {cite:p}`liu2022` has no embeddings. Random walks back in time propose rules, such as *if A expressed an intent to meet B, then A will visit B*. A rule's confidence $c$ is the share of its matches in the training facts after which the conclusion came true.
# A match whose first fact is $\Delta$ timestamps old gives its candidate the score
#
# $$
# f = \tfrac12 c + \tfrac12 e^{-0.1 \Delta},
# $$
#
# and several rules combine by a noisy-OR, $1 - \prod_k (1 - f_k)$. So two rules that score 0.6 and 0.5 give $1 - 0.4 \times 0.5 = 0.8$. `tkgbook predict --explain` lists the rules behind an answer.

# %% tags=["hide-input"]
titles = ["RE-NET", "RE-GCN", "CyGNet", "TLogic"]
show_table(
    build_replication_table(chapter["forecasting"], STATIC, titles),
    "Models that read the history, under CENET's protocol.",
)
show_table(
    build_replication_table(chapter["forecasting"], TIME_AWARE, titles),
    "The same runs, under the protocol of later work.",
)

# %% [markdown]
# ## Glean's baselines
#
# The simplest describe a day by the number of events of each type in the week before. An {term}`MLP`, which the paper calls DNN, maps those counts to tomorrow's labels. **BRkNN** {cite:p}`spyromitros2008` finds the $k$ training days with the nearest counts, and lets them vote on each type.
# **MLkNN** {cite:p}`zhang2007` passes that vote through Bayes' rule: how often did the type occur on training days that had as many votes?
#
# The others are snapshot encoders. **T-GCN** {cite:p}`zhao2019` runs a {term}`GCN` on each day's word graph and a GRU for each word, so it needs text. **tRGCN** and **tCompGCN** run an R-GCN or a {term}`CompGCN` on each day's event graph, and a GRU for each actor.

# %% tags=["hide-input"]
show_table(
    build_replication_table(
        chapter["events"], EVENTS, ["DNN", "MLkNN", "BRkNN", "T-GCN"]
    ),
    "Event types.",
)
show_table(
    build_replication_table(
        chapter["actors"], ACTORS, ["DNN", "tRGCN", "tCompGCN"]
    ),
    "Actors. We score all event types, and the paper a draw of 50.",
)

# %% [markdown]
# ## Our departures
#
# A baseline's score depends on its training as well as on its formula, so a rerun can land well above or below the published figure. The [scorecard](index.ipynb) judges each baseline that has a record.
# These are our main departures. The models' docstrings have the rest, and [Settings](../book/settings.md) has every value.
#
# 1. **One loss for all scoring functions.** We use the softmax {term}`cross-entropy`, Adam and {term}`inverse relations <Inverse relation>` with their own embeddings. The papers of TransE, TTransE, HyTE and DistMult use a margin loss, and those of ComplEx and ConvE a logistic one.
# 2. **Budget.** The `laptop` profile trains for a few epochs, mostly with smaller embeddings, and its softmax is mostly over a sample of the entities. Tests always rank all entities.
# 3. **Tuning.** A baseline got at most a few trials on validation data, mostly of `icews14` or `icews14-completion`, and those whose test score was far below the published one got a second round. That is less than this book's own Echo got. One setting can be worth several points, so TTransE and TA-DistMult have their own rates on `wikidata11k`, and RE-GCN its own initial gate, dimension and dropout on `yago`.
# 4. **RE-NET** samples no future snapshots for a {term}`multi-step` forecast. This is its paper's ablation without multi-step inference. It is an unlikely cause of a low score here, since even the true snapshots of a single-step forecast gain our RE-NET almost nothing.
# 5. **TLogic**'s tied candidates get their mean rank, as every model's do here. Its authors' evaluation gives them the best one.
# 6. **Glean's baselines.** The paper leaves their details open, so those are ours. In the `laptop` profile $k$ and the threshold are chosen on validation days, which lets weighted F1 reward forecasting more types.
#
# ## What explains the differences
#
# To test a suspected cause, change it and train again. Each row below is one such run in the `laptop` profile, with one seed and no new tuning.

# %% tags=["hide-input"]
show_table(
    build_cause_table(chapter["cause tests"]),
    "Baselines before and after one change.",
)

# %% [markdown]
# A change that moves our score to the published one shows that it *can* explain the difference, and not that the published run had it.
#
# - **The history explains most of the lead of CyGNet and RE-GCN on `yago`, and of CyGNet on `wiki`.** There a fact lasts for years, so the validation years hold many answers of the test. CENET's code puts them in the history of a multi-step test. CyGNet's code reads the training facts alone,
#   and with that history our CyGNet loses about three quarters of its lead over the published scores. TLogic falls below its published score on `wiki`, and remains far above it on `yago`. On `icews18` the history explains only a small part.
# - **The loss explains much of the lead of the scoring functions.** A margin loss, $\max(0, 1 + f(o') - f(o))$ for a score $f$ and a random wrong object $o'$, takes away much of the lead, and more often than not falls below the published figure.
#   A random object is soon easy to beat, whereas the softmax puts its gradient on the wrong objects that score highest. ConvE loses most or all of its lead to a binary {term}`cross-entropy`, as its paper has, though without label smoothing.
# - **Inverse relations explain part of the lead** of DistMult and TA-DistMult in completion: just under a point.
# - **Two published runs score as if time were of little use to them.** DE-SimplE's on `wikidata11k` matches ours without any temporal feature. TNTComplEx's on unseen dates matches ours without the penalty that keeps successive days close.
# - **The budget explains the shortfalls of TComplEx and TNTComplEx** where we tested it. With a larger dimension or more epochs they come within half a point of the published score, or pass it.
# - **The dimension explains part of RE-NET's shortfall** on `icews14-renet`. Its validation score was still rising at the last epoch, so the budget is our next suspect. That is untested.
# - **RE-GCN's differences on event data remain unexplained.** It is above CENET's table, and further above with more epochs. It is below a later rerun on `icews14`, where a larger dimension scores lower still. Its decoder's channels, its learning rate and its sampled softmax are untested, as is its shortfall on `icews18` under the time-aware protocol.
# - **The threshold explains most of the lead of Glean's count baselines.**
#
# ## Summary
#
# - A static scoring function remembers who deals with whom, and not when.
# - A temporal one learns from the facts around the query's date, so it completes and does not forecast.
# - Snapshot encoders compress the last few timestamps. Copying and rules search the whole history, and can name their evidence.
# - A published baseline is one training of a model. Compare under one protocol, with runs of your own.

# %% [markdown]
# ## Exercises
#
# **1.** DistMult gives $(s, r, o)$ and $(o, r, s)$ the same score. With one complex coordinate, $s = 1$ and $o = i$, find a relation for which ComplEx scores them $+1$ and $-1$.

# %% tags=["solution", "hide-cell"]
s, r, o = 1, 1j, 1j
forward, backward = (s * r * o.conjugate()).real, (o * r * s.conjugate()).real
assert (forward, backward) == (1, -1)
print("Answer: r = i. An imaginary relation is antisymmetric.")

# %% [markdown]
# **2.** In TLogic, one candidate matches a rule of confidence 0.9 with a fact of 30 days ago. Another matches a rule of confidence 0.1 with a fact of yesterday. Which ranks first?

# %% tags=["solution", "hide-cell"]
from math import exp

old, recent = (c / 2 + exp(-0.1 * age) / 2 for c, age in [(0.9, 30), (0.1, 1)])
assert recent > old
print(f"Answer: the second, by {recent:.2f} to {old:.2f}.")

# %% [markdown]
# **3.** A static model ranks alike on every date. Does its MRR change between {term}`single-step` and multi-step forecasts? Check DistMult's record on `icews14` against that of {term}`recurrency`.

# %% tags=["solution", "hide-cell"]
from tkgbook.records import metric
from tkgbook.results import recorded
from tkgbook.tasks import Protocol

print("Answer: no, since it reads no history.")
for name in ("distmult", "recurrency"):
    single, multi = (
        metric(recorded(name, "icews14"), Protocol("time-aware", steps))
        for steps in ("single", "multi")
    )
    assert (single == multi) == (name == "distmult")
    print(f"{name}: single-step {single:.1%}, multi-step {multi:.1%}")
