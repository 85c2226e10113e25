"""The one training loop: seeded, resumable, and controlled by validation data alone."""

import logging
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import Progress

from tkgbook.arguments import check_types
from tkgbook.data.graph import TemporalGraph
from tkgbook.data.sources import Data, load
from tkgbook.devices import (
    configure_allocator,
    find_device,
    limit_threads,
    select_training_precision,
    use_precision,
)
from tkgbook.errors import InputError
from tkgbook.evaluation.dispatch import AnyEvaluator, create_evaluator
from tkgbook.exhaustion import report_exhaustion
from tkgbook.models.base import Model, Stage
from tkgbook.models.registry import (
    ModelLike,
    get_model_class,
    get_profile_key,
    resolve_data,
    resolve_model,
    resolve_settings,
)
from tkgbook.models.settings import Settings
from tkgbook.training.checkpoints import Checkpoint
from tkgbook.training.curves import CurveWriter, open_curve_writer
from tkgbook.training.loading import BatchLoader

log = logging.getLogger(__name__)

MAX_VALIDATION_SCORES = 4 * 10**9  # above it, a validation check subsamples the timestamps
GPU_LOSS_INTERVAL = 64  # steps between two reads of the losses, each of which waits for the GPU
MIN_IMPROVEMENT = 1e-4  # relative; a smaller decrease of the validation loss does not count


@dataclass
class State:
    """The loop's position and history. Its field names are keys of a checkpoint."""

    stage: int = 0
    epoch: int = 0
    batch: int = 0  # the index of the next batch in this epoch
    checks: int = 0  # validation checks done in this stage
    losses: list[float] = field(default_factory=list)  # since the last check
    rate: float = 1.0  # the learning rate's factor from plateaus
    lowest_loss: float = math.inf  # on validation data
    unimproved_checks: int = 0  # since the lowest loss, or since the rate was last reduced
    best_score: float = -math.inf
    best_weights: dict[str, torch.Tensor] | None = None
    valid_metrics: dict[str, float] | None = None  # of the best weights, unless of a variant
    curve: list[dict[str, Any]] = field(default_factory=list)  # a point per check
    queries: int = 0
    seconds: float = 0.0


@report_exhaustion()
@check_types
def fit(
    model: ModelLike,
    data: Data,
    *,
    profile: str = "laptop",
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    progress: bool = False,
    tensorboard: str | Path | None = None,
) -> Model:
    """Train a model and return it. For a resumable run that ends in a record, use `train`.

    Args:
        model: A model's name, a subclass of `Model`, or the path of a Python file that defines one.
        data: Anything that `load` takes.
        profile: "laptop" or "paper".
        seed: The seed of all random numbers.
        settings: Values that override the profile's, by setting name.
        device: "auto", "cpu", "cuda" or "cuda:N".
        progress: Whether to show a progress bar.
        tensorboard: A directory in which TensorBoard gets the learning curve, as it grows.

    Returns:
        The model in evaluation mode, with the weights that scored best on validation data.

    Raises:
        InputError: If an argument or the data is invalid, the loss is not finite, or the memory
            or the disk is exhausted.
    """
    graph = load(data := resolve_data(model := resolve_model(model), data))
    resolved = resolve_settings(model, get_profile_key(data, graph.name), profile, settings or {})
    network = create_model(model, graph, resolved, seed, find_device(device))
    with open_curve_writer(tensorboard, "") as write_curve:
        Trainer(network, seed, progress=progress, write_curve=write_curve).run_stages()
    return network


def check_seed(seed: int) -> None:
    """Raise InputError unless `seed` is an integer from 0 to 2**32 - 1."""
    if isinstance(seed, bool) or not isinstance(seed, int) or not 0 <= seed < 2**32:
        raise InputError(f"seed cannot be {seed!r}: it should be a whole number from 0 to 2^32 - 1")


def create_model(
    name: str | type[Model],
    graph: TemporalGraph,
    settings: Settings,
    seed: int,
    device: torch.device,
) -> Model:
    """Return an untrained model on `device`. `name` may also be the model's class."""
    check_seed(seed)
    torch.manual_seed(seed)
    model_class = get_model_class(name) if isinstance(name, str) else name
    return model_class(graph, settings).to(device)


class Trainer:
    """Trains the stages of one model.

    Args:
        model: The model, which is updated in place.
        seed: Seeds the order of the batches.
        checkpoint: If given, training resumes from it and saves to it.
        progress: Whether to show a progress bar.
        write_curve: If given, it receives the learning curve after each validation check.
    """

    def __init__(
        self,
        model: Model,
        seed: int,
        checkpoint: Checkpoint | None = None,
        progress: bool = False,
        write_curve: CurveWriter | None = None,
    ) -> None:
        self._write_curve = write_curve
        self.model, self.seed, self.checkpoint = model, seed, checkpoint
        self.device, self.state = model.device, State()
        self._precision = select_training_precision(model.settings, self.device)
        self._unread_losses: list[torch.Tensor] = []
        configure_allocator()
        self._progress_bar = Progress(
            console=Console(stderr=True, force_jupyter=False),
            disable=not progress,
            transient=True,
            refresh_per_second=2,
            redirect_stdout=False,
        )

    @cached_property
    def evaluator(self) -> AnyEvaluator:
        """The evaluator of the validation split."""
        max_queries = MAX_VALIDATION_SCORES // len(self.model.graph.entities)
        query_count = self.model.scoring.validation_queries or max_queries
        return create_evaluator(self.model, "valid", query_count)

    def run_stages(self) -> State:
        """Train each stage and keep its best weights, then tune the model's `choices`.

        Returns:
            The final state, with the training curve, the query count and the seconds.

        Raises:
            InputError: If a loss or a validation score is not finite.
        """
        start, stages = time.perf_counter(), self.model.stages()
        optimizer_state = self._restore_checkpoint(stages)
        self._start_time = start - self.state.seconds
        with self._progress_bar:
            for stage in stages[self.state.stage :]:
                with limit_threads(stage.max_threads):
                    self._run_stage(stage, optimizer_state)
                optimizer_state = None
                state = self.state
                self.state = State(state.stage + 1, curve=state.curve, queries=state.queries)
                self.state.valid_metrics = state.valid_metrics
        if self.state.queries:
            self._save_checkpoint(None)  # so that a kill during testing repeats no training
        if self.model.graph.is_scored:
            for name, values in self.model.choices().items():
                self._tune_buffer(name, list(values))
            self.evaluator.tune_threshold(self.model)
        self.state.seconds = time.perf_counter() - self._start_time
        self.model.eval()
        return self.state

    def _run_stage(self, stage: Stage, optimizer_state: dict[str, Any] | None) -> None:
        settings, state = self.model.settings, self.state
        optimizer = self.create_optimizer(stage)
        initial_rates = [group["lr"] for group in optimizer.param_groups]
        if optimizer_state:
            optimizer.load_state_dict(optimizer_state)
        task_id = self._progress_bar.add_task(stage.name, total=1)
        loader = BatchLoader(self.model, stage)
        for inputs, before, after in self._iter_inputs(stage, loader):
            decay = min(1, (1 - before) / settings.anneal) if settings.anneal else 1
            for group, rate in zip(optimizer.param_groups, initial_rates, strict=True):
                group["lr"] = rate * state.rate * decay
            self.run_step(stage, inputs, optimizer)
            self._progress_bar.update(task_id, completed=after)
            if int(after * settings.checks) > state.checks and self.model.graph.is_scored:
                state.checks = int(after * settings.checks)
                loader.wait_until_idle()
                self._validate_weights(stage, after * stage.epochs)
                if state.unimproved_checks == stage.stopping_checks:
                    break
            if self.checkpoint and self.checkpoint.is_due():
                self._save_checkpoint(optimizer)
        self._read_losses()
        if state.best_weights:
            self.model.load_state_dict(state.best_weights)
        optimizer.zero_grad()

    def _iter_inputs(self, stage: Stage, loader: BatchLoader) -> Iterator[tuple[Any, float, float]]:
        """Yield each remaining step's input, and the fraction of `stage` done before and after."""
        state = self.state
        while state.epoch < stage.epochs:
            batches = stage.batches(np.random.default_rng([self.seed, state.stage, state.epoch]))
            inputs = loader.iter_inputs(batches, state.batch)
            while state.batch < len(batches):
                before, after = (
                    (state.epoch + (state.batch + step) / len(batches)) / stage.epochs
                    for step in (0, 1)
                )
                if before >= 1:
                    return
                state.queries += len(batches[state.batch])
                state.batch += 1
                yield next(inputs), before, min(1, after)
            state.epoch, state.batch = state.epoch + 1, 0

    def create_optimizer(self, stage: Stage) -> torch.optim.Optimizer:
        """Return the optimizer that `stage` chooses, or else Adam over its parameters."""
        if stage.optimizer:
            return stage.optimizer(stage.parameters)
        rate, decay = self.model.settings.learning_rate, self.model.settings.weight_decay
        return torch.optim.Adam(stage.parameters, rate, weight_decay=decay, fused=True)

    def run_step(self, stage: Stage, inputs: Any, optimizer: torch.optim.Optimizer) -> None:
        """Update the parameters of `stage` from one item of a `BatchLoader`, with clipping."""
        self.model.train()
        with use_precision(self._precision):
            with torch.autocast(self.device.type, torch.bfloat16, self._precision == "bfloat16"):
                loss = stage.loss(inputs)
            self._unread_losses.append(loss.detach().reshape(()))
            if self.device.type == "cpu" or len(self._unread_losses) == GPU_LOSS_INTERVAL:
                self._read_losses()
            optimizer.zero_grad()
            loss.backward()
        torch.nn.utils.clip_grad_norm_(stage.parameters, self.model.settings.gradient_norm)
        optimizer.step()

    def run_steps(
        self, stage: Stage, batches: Sequence[Any], optimizer: torch.optim.Optimizer
    ) -> None:
        """Collate each of `batches` and take its step, without schedule, check or checkpoint."""
        with limit_threads(stage.max_threads):
            for inputs in BatchLoader(self.model, stage).iter_inputs(batches):
                self.run_step(stage, inputs, optimizer)

    def _read_losses(self) -> None:
        """Copy the latest steps' losses to the host. Raises InputError if one is not finite."""
        for loss in torch.stack(self._unread_losses).tolist() if self._unread_losses else ():
            if not math.isfinite(loss):
                raise InputError(f"the loss became {loss}; try a lower learning_rate")
            self.state.losses.append(loss)
        self._unread_losses.clear()

    def _validate_weights(self, stage: Stage, epoch: float) -> None:
        """Score the validation split, keep the weights if best, and update the schedule."""
        self._read_losses()
        state, metrics = self.state, self.evaluator.compute_metrics(self.model, stage.variant)
        name = self.model.task.selection_metric
        loss, state.losses = float(np.mean(state.losses)), []
        point = {"stage": stage.name, "epoch": epoch, "loss": loss, f"valid_{name}": metrics[name]}
        if stage.validation_loss:
            with torch.no_grad():
                point["valid_loss"] = validation_loss = stage.validation_loss()
            metrics["loss"] = -validation_loss
        state.curve.append(point)
        if self._write_curve:
            self._write_curve(state.curve)
        message = "%s, epoch %.3g: loss %.3f, validation %s %.2f"
        log.info(message, stage.name, epoch, loss, name.replace("_", " "), 100 * metrics[name])
        score = metrics[stage.selects_by or name]
        if score >= state.best_score:
            weights = self.model.state_dict()
            state.best_score, state.valid_metrics = score, None if stage.variant else metrics
            state.best_weights = {name: value.clone() for name, value in weights.items()}
        self._update_schedule(stage, -metrics.get("loss", score))

    def _update_schedule(self, stage: Stage, validation_loss: float) -> None:
        """Count checks without improvement, and reduce the rate as ReduceLROnPlateau does."""
        state = self.state
        if validation_loss + MIN_IMPROVEMENT * abs(validation_loss) < state.lowest_loss:
            state.lowest_loss, state.unimproved_checks = validation_loss, 0
        else:
            state.unimproved_checks += 1
        if stage.plateau < 1 and state.unimproved_checks > stage.plateau_checks:
            state.rate, state.unimproved_checks = state.rate * stage.plateau, 0

    def _tune_buffer(self, name: str, values: list[float]) -> None:
        """Set each entry of the buffer `name` to its best of `values`; ties go to the best sum."""
        buffer, sums = self.model.get_buffer(name), []
        for value in values:
            buffer.fill_(value)
            sums.append(self.evaluator.split_metric(self.model, len(buffer)))
            score = {f"valid_{self.model.task.selection_metric}": float(sums[-1].sum())}
            self.state.curve.append({"stage": name, "value": value} | score)
        overall = np.argsort(-np.sum(sums, axis=1), kind="stable")
        best = overall[np.array(sums)[overall].argmax(0)]
        buffer.copy_(buffer.new_tensor(values)[best])

    def _save_checkpoint(self, optimizer: torch.optim.Optimizer | None) -> None:
        if self.checkpoint is None:
            return
        self._read_losses()
        self.state.seconds = time.perf_counter() - self._start_time
        on_gpu = self.device.type == "cuda"
        saved = {
            "loop": vars(self.state),
            "weights": self.model.state_dict(),
            "optimizer": optimizer.state_dict() if optimizer else None,
            "random": torch.get_rng_state(),
            "gpu_random": torch.cuda.get_rng_state(self.device) if on_gpu else None,
        }
        self.checkpoint.save_state(saved)

    def _restore_checkpoint(self, stages: list[Stage]) -> dict[str, Any] | None:
        """Restore the loop, the weights and the random state, and return the optimizer's state."""
        validate_state = partial(self._validate_state, stages)
        if not (self.checkpoint and (saved := self.checkpoint.load_state(validate_state))):
            return None
        self.state = State(**saved["loop"])
        self.model.load_state_dict(saved["weights"])
        torch.set_rng_state(saved["random"])
        if self.device.type == "cuda" and saved["gpu_random"] is not None:
            torch.cuda.set_rng_state(saved["gpu_random"], self.device)
        return saved["optimizer"]

    def _validate_state(self, stages: list[Stage], saved: dict[str, Any]) -> None:
        """Raise an exception unless a checkpoint's state fits this model. Changes nothing."""

        def get_shapes(weights: Mapping[str, Any]) -> dict[str, Any]:
            return {name: getattr(value, "shape", None) for name, value in weights.items()}

        state, expected_shapes = State(**saved["loop"]), get_shapes(self.model.state_dict())
        is_valid = saved["loop"].keys() == vars(state).keys() and "gpu_random" in saved
        for weights in (saved["weights"], state.best_weights or saved["weights"]):
            is_valid &= get_shapes(weights) == expected_shapes
        torch.Generator().set_state(saved["random"])
        if optimizer_state := saved["optimizer"]:
            groups = self.create_optimizer(stages[state.stage]).param_groups
            parameters = [parameter for group in groups for parameter in group["params"]]
            saved_sizes = [len(group["params"]) for group in optimizer_state["param_groups"]]
            is_valid &= saved_sizes == [len(group["params"]) for group in groups]
            for index, moments in optimizer_state["state"].items():
                names = moments.keys() & {"exp_avg", "exp_avg_sq"}  # not every optimizer has them
                is_valid &= all(moments[name].shape == parameters[index].shape for name in names)
        if not (is_valid and 0 <= state.stage <= len(stages)):
            raise ValueError("the checkpoint has other keys or shapes than the model")
