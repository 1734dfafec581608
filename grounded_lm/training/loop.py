"""The one training loop: steps, validation, early stopping and checkpoints."""

import contextlib
import dataclasses
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
import tqdm

from grounded_lm import checkpoints
from grounded_lm.errors import UserError
from grounded_lm.runs import Run
from grounded_lm.training.feeding import Feed
from grounded_lm.training.schedule import Schedule
from grounded_lm.training.step import Stepper
from grounded_lm.training.validation import Validator

TPU_STEPS_PER_CALL = 50


@contextlib.contextmanager
def _stop_requests() -> Iterator[threading.Event]:
    """Turns the first SIGTERM or Ctrl-C into a request. A second one acts as usual."""
    asked = threading.Event()
    in_main = threading.current_thread() is threading.main_thread()
    usual = {n: signal.getsignal(n) for n in (signal.SIGINT, signal.SIGTERM) if in_main}

    def ask(number: Any, _: Any) -> None:
        asked.set()
        signal.signal(number, usual[number])

    for number in usual:
        signal.signal(number, ask)
    try:
        yield asked
    finally:
        for number, handler in usual.items():
            signal.signal(number, handler)


class Loop:
    def __init__(
        self, run: Run, stepper: Stepper, feed: Feed, validator: Validator, validate_first: bool
    ) -> None:
        """With `validate_first`, the first weights are kept unless training improves on them."""
        self.validate_first = validate_first
        self.run, self.stepper, self.feed = run, stepper, feed
        self.config, self.is_chief = run.config.train, feed.cluster.is_chief
        self.progress = run.progress()
        self.validator = validator
        self.schedule = Schedule(self.config, feed.steps_per_epoch)
        self.saved_at = time.monotonic()
        self.board = tf.summary.create_noop_writer()
        if self.is_chief:
            with contextlib.suppress(tf.errors.OpError):  # The first checkpoint reports the cause.
                self.board = tf.summary.create_file_writer(run.file("tensorboard"))

    def _update(self, **changes: Any) -> None:
        self.progress = dataclasses.replace(self.progress, **changes)

    def _say(self, message: str) -> None:
        if self.is_chief:
            tqdm.tqdm.write(message, sys.stderr)

    def _save(self) -> None:
        """Writes the latest state, then points to it, and only then deletes what it replaces."""
        name, now = f"latest-{self.progress.step}", time.monotonic()
        self._update(latest=name, seconds=self.progress.seconds + now - self.saved_at)
        self.saved_at = now
        if self.is_chief:
            checkpoints.write(self.run.checkpoint(name), self.stepper.model, self.stepper.state())
            self.run.commit(self.progress)
            checkpoints.keep_only(self.run.checkpoint(""), (name, self.progress.best))

    def _validate(self, training_loss: float | None) -> None:
        """Without a validation split, the newest weights count as the best."""
        step, best = self.progress.step, self.progress.best_perplexity
        with self.stepper.averaged():
            measured = self.validator() if self.validator.available else None
            if measured is not None and math.isnan(measured):
                raise self._diverged()
            better = measured is None or best is None or measured < best
            if better:
                self._update(best=f"best-{step}", best_step=step, best_perplexity=measured)
                if self.is_chief:
                    checkpoints.write(self.run.checkpoint(self.progress.best), self.stepper.model)

        row, remarks = {"rate": self.schedule.rate(self.progress)}, []
        if training_loss is not None:
            row["loss"] = training_loss
            remarks.append(f"loss {training_loss:.3f}")
        if measured is not None:
            row["validation_perplexity"] = measured
            remarks.append(f"validation perplexity {measured:.2f}{' (best)' if better else ''}")
        self._update(history=[*self.progress.history, {"step": step, **row}])
        self.progress = self.schedule.judge(self.progress)
        self._say(f"step {step:,}: {', '.join(remarks)}")
        with self.board.as_default(step=step), contextlib.suppress(tf.errors.OpError):
            for name, value in row.items():  # A full disk is reported by the checkpoint, next.
                tf.summary.scalar(name, value)
            self.board.flush()

    def _diverged(self) -> UserError:
        kept = self.run.progress()
        weights = f"the best weights, of step {kept.best_step:,}" if kept.best else "no weights"
        return UserError(
            f"the loss stopped being finite by step {self.progress.step:,}. {self.run.path} keeps "
            f"{weights}. Train again in a new folder with a lower train.learning_rate."
        )

    def __call__(self) -> None:
        config = self.config
        per_call = config.steps_per_call or (TPU_STEPS_PER_CALL if self.feed.cluster.is_tpu else 1)
        batches = self.feed.training(self.progress.positions)
        if not self.validator.available:
            self._say("There is no unseen validation data, so training cannot stop early.")
        bar = tqdm.tqdm(
            total=self.schedule.last_step,
            initial=self.progress.step,
            unit="step",
            leave=False,
            disable=None if self.is_chief else True,
        )
        entropy = tokens = 0.0
        with bar, _stop_requests() as asked, contextlib.closing(self.board):
            if self.validate_first and self.validator.available and not self.progress.history:
                self._validate(None)
                self._save()
            while not self.schedule.finished(self.progress):
                step = self.progress.step
                due = self.schedule.next_validation(step)
                count = min(per_call, due - step)
                report = self.stepper.run(
                    batches,
                    1 if per_call == 1 else tf.constant(count),
                    tf.constant(self.schedule.rate(self.progress)),
                    tf.constant(float(asked.is_set())),
                )
                self._update(
                    step=step + count, positions=report.positions.numpy().astype(int).tolist()
                )
                if float(report.faults):
                    raise self._diverged()
                entropy, tokens = entropy + float(report.entropy), tokens + float(report.tokens)
                bar.set_postfix_str(f"loss {entropy / tokens:.3f}", refresh=False)
                bar.update(count)

                validating, stopping = step + count == due, float(report.stop) > 0
                if validating:
                    self._validate(entropy / tokens)
                    entropy = tokens = 0.0
                overdue = time.monotonic() - self.saved_at >= config.checkpoint_seconds
                if validating or stopping or overdue:
                    self._save()
                if stopping:
                    raise UserError(
                        f"stopped at step {step + count:,} and saved {self.run.path}. "
                        "The same command resumes it."
                    )
        if self.validate_first and self.progress.best_step == 0:
            self._say(
                f"Training did not improve on the first weights, so {self.run.path} keeps them."
            )
