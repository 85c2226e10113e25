"""Killed runs, concurrent runs and full disks."""

import errno
import io
import json
import math
import signal
import subprocess
import sys
from contextlib import contextmanager
from hashlib import sha256

import numpy as np
import pytest
import torch
from conftest import QUICK

from tkgbook import InputError, fit, records, train
from tkgbook.experiments.execution import UnsavedRecord
from tkgbook.training import checkpoints
from tkgbook.training.checkpoints import Checkpoint
from tkgbook.training.trainer import Trainer

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and limits")
SETTINGS = QUICK | {"epochs": 2, "classifier_epochs": 1, "released_code": True}
OPTIONS = [word for name, value in SETTINGS.items() for word in ("--set", f"{name}={value}")]

# The command line, patched to save at every step and to block after its tenth save.
PAUSING_CLI = """
import itertools, sys
from tkgbook.training import checkpoints
from tkgbook import cli
checkpoints.SAVE_INTERVAL_SECONDS = 0
save, calls = checkpoints.Checkpoint.save_state, itertools.count(1)
def save_and_pause(self, state):
    save(self, state)
    if next(calls) == 10:
        print("paused", flush=True)
        sys.stdin.readline()
checkpoints.Checkpoint.save_state = save_and_pause
cli.main()
"""


@contextmanager
def start_cli(program, *arguments):
    command = [sys.executable, *program, "train", "cenet", "toy", "--device", "cpu", "--json"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*command, *OPTIONS, *arguments], text=True, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def run_training(**changes):
    return train("cenet", "toy", **{"settings": SETTINGS, "device": "cpu"} | changes)


def get_outcome(record):
    return record["metrics"], record["extras"], record["cost"]["train_queries"]


@pytest.fixture
def saved(tmp_path):
    return lambda: sorted((tmp_path / "cache" / "checkpoints").iterdir())


@pytest.fixture
def steps(monkeypatch):
    """Counts training steps, saves after each, and interrupts the one numbered `stop_at`."""
    step = Trainer.run_step

    def count_step(*arguments):
        count_step.count += 1
        if count_step.count == count_step.stop_at:
            raise KeyboardInterrupt
        step(*arguments)

    count_step.count, count_step.stop_at = 0, None
    monkeypatch.setattr(Trainer, "run_step", count_step)
    monkeypatch.setattr(checkpoints, "SAVE_INTERVAL_SECONDS", 0)
    return count_step


def interrupt_training(steps, at):
    steps.count, steps.stop_at = 0, at
    with pytest.raises(KeyboardInterrupt):
        run_training()
    steps.count, steps.stop_at = 0, None


@contextmanager
def limit_file_size(size):
    """The kernel refuses longer files, as a full disk would."""
    import resource

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@posix_only
def test_a_killed_run_resumes_to_the_same_result(steps, saved):
    uninterrupted, total = run_training(), steps.count
    with start_cli(["-c", PAUSING_CLI]) as process:
        assert process.stdout.readline() == "paused\n"
        process.send_signal(signal.SIGKILL)
    assert len(saved()) == 1
    assert get_outcome(run_training()) == get_outcome(
        uninterrupted
    )  # the dead process's lock is released
    assert (steps.count, saved()) == (2 * total - 10, [])


@pytest.mark.parametrize("fraction", [0.1, 1 / 3, 2 / 3, 0.9])
def test_a_run_resumes_from_any_stage(steps, fraction):
    uninterrupted, total = run_training(), steps.count
    interrupt_training(steps, at=int(fraction * total) + 1)
    assert get_outcome(run_training()) == get_outcome(uninterrupted)
    assert steps.count == total - int(fraction * total)


@pytest.mark.parametrize("name", ["SGD", "Adagrad", "Adafactor"])
def test_a_run_resumes_with_an_optimizer_that_has_other_state_than_adam(steps, monkeypatch, name):
    options = {"lr": 0.01} | ({"momentum": 0.9} if name == "SGD" else {})
    optimizer_class = getattr(torch.optim, name)
    monkeypatch.setattr(
        Trainer, "create_optimizer", lambda _, stage: optimizer_class(stage.parameters, **options)
    )
    uninterrupted, total = run_training(), steps.count
    interrupt_training(steps, at=5)
    assert get_outcome(run_training()) == get_outcome(uninterrupted)
    assert steps.count == total - 4


def test_echo_resumes_with_the_momentum_of_muon(steps):
    options = {"settings": {"epochs": 0.2, "checks": 1, "optimizer": "muon"}, "device": "cpu"}
    uninterrupted, total = train("echo", "toy", **options), steps.count
    steps.count, steps.stop_at = 0, 5
    with pytest.raises(KeyboardInterrupt):
        train("echo", "toy", **options)
    steps.count, steps.stop_at = 0, None
    assert get_outcome(train("echo", "toy", **options)) == get_outcome(uninterrupted)
    assert steps.count == total - 4


def test_a_checkpoint_belongs_to_one_experiment(steps, saved):
    uninterrupted = run_training(seed=1)
    interrupt_training(steps, at=5)
    assert get_outcome(run_training(seed=1)) == get_outcome(uninterrupted)
    assert len(saved()) == 1


def flip_weight_bit(content):
    weights = torch.load(io.BytesIO(content))["state"]["weights"]
    index = content.index(max(weights.values(), key=torch.numel).numpy().tobytes())
    return content[:index] + bytes([content[index] ^ 1]) + content[index + 1 :]


def rewrite_state(change):
    """Return a function that applies `change` to a checkpoint, and keeps its checksum valid."""

    def rewrite(content):
        checkpoint, buffer = torch.load(io.BytesIO(content)), io.BytesIO()
        change(checkpoint["state"])
        torch.save(checkpoint, buffer)
        return buffer.getvalue() + sha256(buffer.getvalue()).digest()

    return rewrite


CORRUPTIONS = {
    "truncated": lambda content: content[:1000],
    "empty": lambda content: b"",
    "flipped bit": flip_weight_bit,
    "missing key": rewrite_state(lambda state: state.pop("random")),
    "unknown field": rewrite_state(lambda state: state["loop"].update(unknown=1)),
    "weight shape": rewrite_state(
        lambda state: state["weights"].update({[*state["weights"]][-1]: torch.ones(1, 1, 3)})
    ),
    "moment shape": rewrite_state(
        lambda state: state["optimizer"]["state"][0].update(exp_avg=torch.ones(3))
    ),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_damaged_checkpoint_restarts_training(steps, saved, caplog, monkeypatch, corruption):
    interrupt_training(steps, at=5)
    monkeypatch.setattr(checkpoints, "SAVE_INTERVAL_SECONDS", math.inf)
    saved()[0].write_bytes(CORRUPTIONS[corruption](saved()[0].read_bytes()))
    restarted, step_count = run_training(), steps.count
    assert "damaged" in caplog.text
    assert get_outcome(restarted) == get_outcome(run_training())
    assert steps.count == 2 * step_count


def fill_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device", "kernel.nbc")


@pytest.mark.parametrize("function", [train, fit])
@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda *_: torch.empty(2**58), r"^out of memory while allocating \d+ bytes; reduce"),
        (lambda *_: np.empty(2**58), r"^out of memory while allocating 2.00 EiB; reduce"),
        (fill_disk, r"^could not write kernel.nbc \(No space left on device\)"),
    ],
)
def test_exhausted_resource_raises_input_error(monkeypatch, function, step, message):
    monkeypatch.setattr(Trainer, "run_step", step)
    with pytest.raises(InputError, match=message):
        function("cenet", "toy", settings=SETTINGS, device="cpu")


def test_concurrent_run_waits_for_lock_and_overwrites_nothing(tmp_path):
    out = tmp_path / "run"
    with start_cli(["-c", PAUSING_CLI], "--out", out) as first:
        assert first.stdout.readline() == "paused\n"
        with start_cli(["-m", "tkgbook"], "--out", out) as second:
            assert "Waiting for another process" in second.stderr.readline()
            printed, _ = first.communicate("go on\n")
            assert "holds a finished run" in second.communicate()[1]
    assert (first.returncode, second.returncode) == (0, 1)
    assert records.read_record(out / "record.json") == json.loads(printed)


@posix_only
def test_a_full_disk_keeps_the_last_checkpoint_and_the_record(steps, saved, tmp_path):
    uninterrupted = run_training()
    interrupt_training(steps, at=5)
    [checkpoint] = saved()
    before = checkpoint.read_bytes()
    with pytest.raises(UnsavedRecord) as failure, limit_file_size(2000):
        run_training(out=tmp_path / "run")
    assert get_outcome(failure.value.record) == get_outcome(uninterrupted)
    assert (saved(), checkpoint.read_bytes()) == ([checkpoint], before)
    assert {path.name for path in (tmp_path / "run").iterdir()} <= {"model.json", "names.json"}
    assert get_outcome(run_training(out=tmp_path / "run")) == get_outcome(
        uninterrupted
    )  # without the limit


@posix_only
def test_the_command_line_prints_a_record_that_it_cannot_save(tmp_path):
    with limit_file_size(2000), start_cli(["-m", "tkgbook"], "--out", tmp_path / "run") as process:
        printed, messages = process.communicate()
    assert (process.returncode, json.loads(printed)["model"]) == (1, "cenet")
    assert messages.splitlines()[-1].startswith("error: could not write")


def test_output_directory_is_checked_before_training(steps, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write to"):
        run_training(out=tmp_path / "file" / "run")
    assert steps.count == 0


def test_a_resumed_runs_cost_includes_the_earlier_part(steps, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(
            Checkpoint, "read_cost", lambda _: {"seconds": 1e4, "cpu_seconds": 0, "peak_mb": 0}
        )
        interrupt_training(steps, at=5)
    assert run_training()["cost"]["seconds"] >= 1e4
