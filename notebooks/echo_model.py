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
# # Echo: the model
#
# Each of the three papers holds a piece of one idea. CENET {cite:p}`xu2023` knows *whether* a fact has occurred before, but not *when*. T-GAP {cite:p}`jung2021` encodes the time between a fact and the query.
# Glean {cite:p}`deng2020` reads what an actor's neighbourhood has been doing. Echo, this book's own model, joins them: every past fact adds to exponentially {term}`decayed counts <decayed count>`,
# and a small network scores the possible answers from those counts.
#
# :::{admonition} What you will learn
# :class: tip
# - How decayed counts with several time constants encode both frequency and recency.
# - How to score an entity that has no embedding, from its facts and its name.
# - How to test that a forecaster reads nothing from the future.
# :::

# %% tags=["hide-cell"]
import numpy as np
import torch
from tkgbook import evaluate, fit
from tkgbook.data.history import History
from tkgbook.data.toy import toy_world
from tkgbook.models.echo import plots as figures
from tkgbook.models.echo import reference
from tkgbook.models.echo.analysis import AGES, measure_fact_effects
from tkgbook.reporting.page import show_code, show_figure

# %% [markdown]
# ## The problem
#
# The task is {term}`forecasting`, also called extrapolation. Given a {term}`query` $(s, r, ?, t)$ and all facts before $t$, output a probability for each of the $E$ entities. Subject queries use {term}`inverse relations <inverse relation>`.
#
# Most models for this task learn an {term}`embedding` for each entity: a vector of parameters that summarizes its role in the training period. That has two costs. The summary goes out of date as events move on, and an entity that first appears after training has none.
# Meanwhile the {term}`recurrency` baseline {cite:p}`gastinger2024`, which only counts recent repeats, outranks many such models, although it cannot predict a new fact at all.
#
# Echo starts from that baseline and learns a correction to it. No parameter belongs to an entity, so the model is {term}`inductive`: all that it knows of an entity is computed at query time, from the history and from the entity's name.

# %% tags=["hide-input"]
show_figure(
    figures.draw_architecture(),
    "Echo. Past facts are summed into decayed counts. The counts select a query's candidates "
    "and are their features, and a small network turns the features into probabilities.",
)

# %% [markdown]
# ## A worked example
#
# Ann visited Bo on days 0, 1 and 2, and Cy on day 9. The query is (Ann, visits, ?, day 10). A fact from the day before the query has weight 1, and each further day multiplies its weight by $e^{-1/\tau}$, where $\tau$ is a **time constant**.
#
# | | Bo | Cy |
# |---|--:|--:|
# | Plain count, as in CENET | 3 | 1 |
# | Decayed count (1), $\tau = 500$ | 2.95 | 1 |
# | Decayed count (1), $\tau = 7$ | 0.96 | 1 |
# | Decayed count (1), $\tau = 1.7$ | 0.03 | 1 |
# | Those three, log-scaled (2) | 2.55, 1.58, 0.11 | 1.61, 1.61, 1.61 |
# | Their mean, the untrained logit (6) | 1.41 | 1.61 |
#
# The slow count prefers Bo, the frequent partner, and the fast count prefers Cy, the recent one. Before training, Echo's {term}`logit` is the mean of the log-scaled counts, and Cy wins narrowly. Training learns how much each time constant matters for each relation,
# and adds features that can favour someone whom Ann has never visited.

# %% tags=["remove-cell"]
example = reference.Echo(3, 1, taus=(500, 7, 1.7))
visits = torch.tensor([[0, 0, 1, 0], [0, 0, 1, 1], [0, 0, 1, 2], [0, 0, 2, 9]])
logits = example((0, 0, 10), visits, torch.tensor([1, 2]))[:2]
assert torch.allclose(logits, torch.tensor([1.41, 1.61]), atol=0.005)

# %% [markdown]
# ## Decayed counts (equations 1 and 2)
#
# The code on this page is the {term}`reference model`, an `nn.Module` that needs only PyTorch. It scores one query at a time. In shapes, $R$ is the number of relations including inverses, $k$ the number of time constants, and $d$ the dimension of the hidden vectors.
#
# For each time constant $\tau$, sum over the earlier {term}`timestamps <timestamp>` $u$ at which $o$ answered the query. The bracket is 1 if its condition is true, and otherwise 0.
#
# $$x_\tau(s, r, o) = \sum_{u < t} \big[\,(s, r, o, u) \text{ is a fact}\,\big]\; e^{-(t - 1 - u)/\tau} \tag{1}$$
#
# For one query this is an $E \times k$ matrix. With $\tau = \infty$ it is CENET's count, and with one finite $\tau$ it is the recurrency baseline. No single $\tau$ is right, since a visit is stale in a week and a
# rivalry lasts for years, so Echo keeps $k = 6$, spaced geometrically from 0.4 steps to 2,000. The difference of two such counts peaks at a particular age, so a linear layer can represent “about three days ago”.

# %% tags=["remove-input"]
show_code(reference.Echo.count_facts)

# %% tags=["hide-input"]
show_figure(
    figures.plot_decayed_counts(),
    "The decayed counts of five events, for three time constants. The fast count shows what "
    "happened yesterday, and the slow one how much has happened at all.",
)

# %% [markdown]
# The step from no event to one says more than that from 99 to 100, so the network reads each count on a logarithmic scale. The function applies to each element, and keeps 0 at 0, so sparse features stay sparse.
#
# $$\varphi(x) = \log(1 + 4x) \tag{2}$$

# %% tags=["remove-input"]
show_code(reference.apply_log_scaling)

# %% [markdown]
# ## The pair embedding (equation 3)
#
# About half of all political events are not {term}`repeated events <repeated event>`, but the two actors have often met under another relation: a threat precedes a sanction, and an intent to meet precedes a visit. So Echo also counts each relation $r'$ between
# $s$ and $o$, inverses included, which gives $R \times k$ counts for each pair. A dot in place of an argument sums over it, so $x_\tau(s, \cdot, o)$ is the pair's total.
#
# Each relation and time constant has a learned vector $\mathbf{b}_{r'\tau} \in \mathbb{R}^d$. Their sum, weighted by the counts, is the **pair embedding** $\mathbf{d}(s, o) \in \mathbb{R}^d$.
#
# $$\mathbf{d}(s, o) = \operatorname{squash}\Big(\sum_{r'}\sum_\tau \varphi\big(x_\tau(s, r', o)\big)\,\mathbf{b}_{r'\tau}\Big) \tag{3}$$
#
# Here $\operatorname{squash}(\mathbf{x}) = \mathbf{x} / \sqrt{1 + \operatorname{mean}(\mathbf{x}^2)}$. It barely changes a short vector, and bounds that of a pair with thousands of facts. Each $\mathbf{b}_{r'\tau}$ is the sum of a part that all relations share
# and a part of its own, so a rare relation starts from what the common ones have learned.

# %% tags=["remove-input"]
show_code(reference.squash_rows, reference.embed_counts)

# %% [markdown]
# ## Entities without a shared history (equations 4 and 5)
#
# Three features can favour an entity that has no fact with $s$. First, it may be a frequent **answer** to this relation, whatever the subject: $x_\tau(\cdot, r, o)$. Second, it may be a neighbour's neighbour.
# Divide the counts $x_\tau(s, \cdot, m)$ by their sum over $m$, and $P_\tau(s, m)$ is the probability that a random walk steps from $s$ to $m$. Each step keeps the 32 most probable neighbours. The weight of two-step **walks** is an $E \times k$ matrix:
#
# $$w_\tau(s, o) = \sum_m P_\tau(s, m)\,P_\tau(m, o) \tag{4}$$

# %% tags=["remove-input"]
show_code(reference.normalize_counts, reference.Echo.compute_walks)

# %% [markdown]
# Third, it may be the right type of entity. Police arrest and diplomats consult, so let $Q_\tau(o, r')$ be the fraction of the decayed counts of $o$ that have the relation $r'$. Embedded as in (3), with other vectors $\mathbf{c}_{r'\tau}$,
# these fractions give the **relation profile** $\mathbf{p}(o) \in \mathbb{R}^d$. It takes the place of a learned entity embedding, and follows the entity as its behaviour changes.
#
# $$\mathbf{p}(o) = \operatorname{squash}\Big(\sum_{r'}\sum_\tau \varphi\big(Q_\tau(o, r')\big)\,\mathbf{c}_{r'\tau}\Big) \tag{5}$$

# %% tags=["remove-input"]
show_code(reference.Echo.embed_entities, reference.Echo.build_features)

# %% [markdown]
# ## Candidates and their logits (equation 6)
#
# For most of the thousands of entities, nearly all of these features are zero. So the network scores only a query's $C$ {term}`candidates <candidate>`: its past answers, and the 96 others with the largest sum of normalized pair, walk
# and answer counts. All other entities form one class, the **remainder**, whose probability is divided among them in proportion to how often each has appeared.
#
# | Step | Shape | In the code | Computed from |
# |---|---|---|---|
# | Query encoding | $2d$ | `q` | The relation's embedding, the subject's profile, and the total counts of both |
# | Match | $C \times d$ | `match` | The pair embedding and the candidate's profile, each multiplied element-wise by a gate that the query sets |
# | Hidden state $\mathbf{h}$ | $C \times d$ | `h` | The match, the candidate's $4k$ log-scaled counts, and its profile |
# | Context | $1 + d$ | `context` | The mean of the hidden states, weighted by {term}`attention` |
# | Output vector $\mathbf{v}$ | $d$ | `v[1:]` | The query encoding |
#
# The context updates each hidden state, so a candidate's score depends on how strong the others are. Its first element adds to the remainder's logit. A candidate's logit is the worked example's mean, plus a learned correction:
#
# $$z(o) = \operatorname{mean}_\tau\, \varphi\big(x_\tau(s, r, o)\big) + \mathbf{v} \cdot \mathbf{h}(o) \tag{6}$$

# %% tags=["remove-input"]
show_code(reference.Echo.__init__, reference.Echo.forward)

# %% [markdown]
# ## The loss (equation 7)
#
# The loss is the {term}`cross-entropy` of a {term}`softmax`, with one change. A query may have several true answers at one timestamp, and they should not compete, just as they do not under the {term}`time-aware filter`.
# So each true answer $a$ is normalized against the wrong classes only, the remainder among them. If $a$ is not a candidate, the target is the remainder.
#
# $$L = -\log\frac{e^{z(a)}}{e^{z(a)} + \sum_{o \text{ wrong}} e^{z(o)}} \tag{7}$$

# %% tags=["remove-input"]
show_code(reference.Echo.loss)

# %% [markdown]
# A {term}`multi-step` forecast has no facts from the latest timestamps. They are unobserved, which is not the same as empty, so Echo reads its counts as they stood after the last known facts, and takes the **horizon**, the number of steps
# since then, as an input. To train that input, a tenth of the batches have their latest history masked.
#
# ## Training
#
# [The reference module](../src/tkgbook/models/echo/reference.py) imports nothing else from the library, and a plain loop trains it. The {term}`toy world` has 40 entities, so all of them are candidates.

# %% tags=["nbval-ignore-output"]
world = toy_world()
toy, truths = world.graph, world.truths
torch.manual_seed(0)
echo = reference.Echo(len(toy.entities), 2 * len(toy.relations), partners=8)
train = torch.tensor(toy.both_ways("train")).unique(dim=0)
queries = train[torch.randperm(len(train))][:, [0, 1, 3]].tolist()
candidates = torch.arange(len(toy.entities))


def compute_validation_loss():
    return np.mean([echo.loss(q, train, candidates).item() for q in queries[-200:]])


before = compute_validation_loss()
optimizer = torch.optim.Adam(echo.parameters(), lr=2e-3)
for query in queries[:500]:
    optimizer.zero_grad()
    echo.loss(query, train, candidates).backward()
    optimizer.step()
after = compute_validation_loss()
print(f"loss on 200 other queries: {before:.2f} before, {after:.2f} after")
assert after < before

# %% [markdown]
# ## Entity names (equations 8 and 9)
#
# In the ICEWS event data {cite:p}`boschee2015`, a name such as “Police (Kenya)” gives an actor's role and country before the actor has a single fact. Echo uses names in three ways, and none needs training for a new entity.
#
# **Words.** Each of the 2,048 commonest words in the training entities' names has an embedding $\mathbf{e}_w \in \mathbb{R}^d$, provided that at least two names have it. The sum over a name's words is added to the relation profile.
#
# $$\mathbf{p}'(o) = \mathbf{p}(o) + \operatorname{squash}\Big(\sum_{w \in \operatorname{name}(o)} \mathbf{e}_w\Big) \tag{8}$$
#
# **Comparisons.** An entity's **group** $g(o)$ is the text in its name's last parentheses, or else the name itself. Four features compare a candidate with the subject: the cosine similarity of their words, weighted by inverse document frequency so that rare words count more;
# whether they are in one group; and, for each of the two, whether it is the group itself. The 32 most active entities of the subject's group also become candidates.
#
# **Group counts.** If Kenya's army has just met Uganda, Kenya's president may be next. Two more $E \times k$ matrices replace one side of the pair by its group:
#
# $$\sum_{s' :\, g(s') = g(s)} x_\tau(s', \cdot, o), \qquad \sum_{o' :\, g(o') = g(o)} x_\tau(s, \cdot, o') \tag{9}$$
#
# Names are optional. If they are only ids, each entity is its own group and these features add nothing new. The setting `reads=profiles` omits them, and gives the model that was trained above.

# %% tags=["remove-input"]
show_code(reference.NamedEcho)

# %% [markdown]
# The library's model has the same parameters, and tests hold its scores and gradients to those of `NamedEcho`. It is [much faster](why_fast.ipynb), so the rest of the chapter uses it.
# Its linear layers train with Muon {cite:p}`jordan2024`, which sets all singular values of a matrix's update to about 1, so that weak directions learn as fast as strong ones. Its embeddings train with Adam.
#
# ## Testing for leakage
#
# A model that reads the graph up to the timestamp before each query is at risk of {term}`leakage`. Two checks are quick to make here. First, $\mathbf{v}$ is initialized to zero, so an untrained Echo with one time constant and only the counts of
# repeats must have the same {term}`MRR` as recurrency.

# %%
repeats_only = {
    "reads": "repeats",
    "traces": 1,
    "slowest": 10 / np.log(2),
    "epochs": 0,
}
for name, settings in [("echo", repeats_only), ("recurrency", {"decay": 1 / 10})]:
    mrr = evaluate(fit(name, toy, settings=settings)).metrics()["mrr"]
    print(f"{name:12}MRR {100 * mrr:.2f}")

# %% [markdown]
# Second, train it, and then delete all facts from a query's day on. No score may change. The test suite repeats both checks on many random graphs or on real events, and
# also varies the other queries of the day.

# %%
model = fit("echo", toy, device="cpu")
facts = toy.both_ways("train", "valid", "test")
s, r, o, t = toy.test[toy.test[:, 1] == toy.relation(truths.reply)][0]
full, truncated = (History(rows, 16) for rows in (facts, facts[facts[:, 3] < t]))
query = np.array([[s, r, t]])
model.scores(query, full).equal(model.scores(query, truncated))

# %% [markdown]
# ## What it has learned
#
# In the toy world a threat is answered by a sanction three days later. To see whether Echo has learned that, take real queries, insert one synthetic fact between the subject and a candidate with which it has almost no history, and measure how far the
# candidate's logit rises.

# %% tags=["nbval-ignore-output"]
names, effects = measure_fact_effects(model)
reply, cause = names.index(truths.reply), len(names) + names.index(truths.cause)
show_figure(
    figures.plot_fact_effects(names, effects[reply], truths.reply),
    "Whom will the subject sanction? Of all past facts, one stands out: having been "
    "threatened by the candidate, three days ago.",
)
best = np.unravel_index(effects[reply].argmax(), effects[reply].shape)
assert best == (cause, AGES.index(truths.delay))

# %% [markdown]
# A single forecast can be attributed to facts in the same way. A fact's **weight** is what it adds to the answer's log odds, to first order: the gradient with respect to each input, times the fact's share of that input.
# The weights do not sum to the log odds, so an explanation also gives the remainder that its facts do not explain, which comes from the other facts, the names and the other candidates.
# A test removes the three facts of largest weight from the history, and finds that this lowers the log odds more than twice as much as removing the answer's latest other facts.

# %% tags=["nbval-ignore-output"]
evidence = model.explain((s, r, t), o, full)
[first, *_] = evidence["events"]
print("forecast:", *toy.named((s, r, o, t)))
print("because: ", *first["fact"], f"({first['weight']:+.2f})")
print(f"not explained by the listed facts: {evidence['remainder']:+.2f}")
assert first["fact"] == toy.named(
    (o, toy.relation(truths.cause), s, t - truths.delay)
)

# %% [markdown]
# ## Glean's two tasks
#
# To predict the {term}`actors <actor>` of an {term}`event type`, Echo runs as it is, on facts (placeholder, role, actor, day). The counts of repeats are then an actor's days in this role, and the pair's counts its days in all the others. For tomorrow's event types, `echo-events`
# keeps three sets of decayed counts for each type: of its events, of its days, and of its days on the same weekday. An {term}`MLP` turns them into the probability that the type occurs.
#
# ## Summary
#
# - Decayed counts with several time constants let a network read both how often and how long ago.
# - Counts of the triple, the pair, the relation and the entity, with the words of names, do the work of entity embeddings, so the model is inductive.
# - Candidate selection keeps the network's cost per query independent of the number of entities.
# - Each score is a differentiable function of timestamped facts, so it can be attributed to them.

# %% [markdown]
# ## Exercises
#
# **1.** Equation (1) sums over all the past. Find an update that gets tomorrow's count from today's alone.

# %% tags=["solution", "hide-cell"]
# x(t + 1) = x(t) exp(−1/τ) + the events at t
events, tau, x = np.array([3, 5, 6, 20]), 7, 0.0
for step in range(30):
    x = x * np.exp(-1 / tau) + (step in events)
assert np.isclose(x, np.exp(-(30 - 1 - events) / tau).sum())

# %% [markdown]
# **2.** Take the counts of one event under a slow and a fast time constant. At what age is their difference largest? Try $\tau = 7$ and $1.7$.

# %% tags=["solution", "hide-cell"]
# At about 3 steps, where their slopes are equal:
# log(slow / fast) / (1 / fast − 1 / slow).
slow, fast, ages = 7, 1.7, np.linspace(0, 20, 2001)
peak = ages[np.argmax(np.exp(-ages / slow) - np.exp(-ages / fast))]
assert abs(peak - np.log(slow / fast) / (1 / fast - 1 / slow)) < 0.01
print(f"{peak:.1f} steps")

# %% [markdown]
# **3.** Give every country another's id, in the history and in the query, and keep the trained weights. What happens to Echo's forecast? What would happen to CENET's?

# %% tags=["solution", "hide-cell"]
# Echo's follows the new ids. CENET's embeddings would now be the wrong
# countries'. (No two names here share a word, so the names have no effect.)
new_id = np.roll(np.arange(len(toy.entities)), 7)
renamed = facts.copy()
renamed[:, [0, 2]] = new_id[facts[:, [0, 2]]]
[scores] = model.scores(np.array([[new_id[s], r, t]]), History(renamed, 16))
assert scores.argmax() == new_id[o]
