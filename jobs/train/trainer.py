"""Follows a job's output and learns from it, with its reports, checkpoints and exports."""

import logging
import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from jobs.train.folder import Checkpoint, ModelFolder
from jobs.train.layout import fit_layout
from jobs.train.learner import Learner
from jobs.train.rounds import FIRST_EXAMPLES, Round, Rounds
from jobs.train.scores import Scores
from jobs.train.settings import Settings
from jobs.train.source import Source
from pipeline.errors import Failure

log = logging.getLogger(__name__)

_SAMPLE_EXAMPLES = 2048
_REPORT_S = 10.0
_CHECKPOINT_S = 30.0


@dataclass(frozen=True)
class Result:
    scores: Scores  # of this run
    examples: int  # learned from, in all runs
    export: Path


class Trainer:
    def __init__(
        self,
        source: Source,
        folder: ModelFolder,
        settings: Settings,
        watch: Callable[[Learner, int], None] | None = None,
    ) -> None:
        """`watch` is called after each step, with the number of examples that this run has learned."""
        self._folder, self._settings, self._spec, self._watch = folder, settings, source.spec, watch
        self._learner: Learner | None = None
        self._position: bytes | None = None
        self._examples = self._unreadable = 0
        if checkpoint := folder.load():
            self._start(Learner(checkpoint.layout, settings.batch_size, settings.learning_rate), checkpoint)
            log.info("Going on from %s, after %s examples.", folder.path, f"{self._examples:,}")
        self._saved = self._exported = self._examples
        self._reported_s = self._saved_s = self._exported_s = time.monotonic()
        self._rounds = Rounds(source, self._position, settings.batch_size, settings.stop_at_end)

    def run(self, should_stop: Callable[[], bool]) -> Result | None:
        """None if there has been nothing to learn from, in this run or before."""
        if not (self._learner or self._settings.stop_at_end):
            log.info("Learning begins once there are %d examples.", FIRST_EXAMPLES)
        try:
            for found in self._rounds.until(should_stop):
                if found:
                    self._learn(found)
                self._tend()
        except Failure:  # Only reading fails so, between two rounds.
            self._save()
            raise
        if self._learner is None:
            return None
        self._save()
        if self._rounds.unlearned and not should_stop():
            log.info("The last %s corrections wait for more examples.", f"{self._rounds.unlearned:,}")
        if self._unreadable:
            log.warning("Left out %s examples that could not be parsed.", f"{self._unreadable:,}")
        return Result(self._all, self._examples, self._folder.export(self._learner.export))

    def _start(self, learner: Learner, checkpoint: Checkpoint | None = None) -> Learner:
        self._learner = learner
        self._all, self._recent = Scores(learner.layout.targets), Scores(learner.layout.targets)
        if checkpoint:
            learner.restore(checkpoint.state)
            self._position, self._examples = checkpoint.position, checkpoint.examples
        return learner

    def _learn(self, found: Round) -> None:
        examples, settings = found.examples, self._settings
        # A file holds one partition's hour, in the order of time.
        random.Random(self._examples).shuffle(examples)
        learner = self._learner or self._start(
            Learner(
                fit_layout(self._spec, examples[:_SAMPLE_EXAMPLES]),
                settings.batch_size,
                settings.learning_rate,
            )
        )
        steps = -(-len(examples) // settings.batch_size)
        for step in range(steps):
            self._step(learner, examples[step::steps])
        self._position = found.position
        self._examples += len(examples)

    def _step(self, learner: Learner, examples: list[bytes]) -> None:
        try:
            scored = learner.learn(examples)
        except tf.errors.InvalidArgumentError:
            # The join does not check the types of a passed-through record's undeclared features.
            readable = [example for example in examples if self._is_readable(learner, example)]
            if not readable:
                return
            scored, examples = learner.learn(readable), readable
        self._all.add(scored, len(examples))
        self._recent.add(scored, len(examples))
        if self._watch:
            self._watch(learner, self._all.examples)

    def _is_readable(self, learner: Learner, example: bytes) -> bool:
        if (problem := learner.problem_with(example)) and not self._unreadable:
            log.warning("Leaving out each example that cannot be parsed. The first: %r", problem)
        self._unreadable += bool(problem)
        return not problem

    def _tend(self) -> None:
        if self._learner is None:
            return
        now_s = time.monotonic()
        if self._recent.examples and now_s - self._reported_s >= _REPORT_S:
            log.info(
                "%s examples. Last %s: %s", f"{self._examples:,}", f"{self._recent.examples:,}", self._recent
            )
            self._recent, self._reported_s = Scores(self._learner.layout.targets), now_s
        if now_s - self._saved_s >= _CHECKPOINT_S:
            self._save()
        if self._examples > self._exported and now_s - self._exported_s >= self._settings.export_every_s:
            self._save()
            log.info("Exported %s", self._folder.export(self._learner.export))
            self._exported, self._exported_s = self._examples, now_s

    def _save(self) -> None:
        if self._learner and self._position and self._examples > self._saved:
            self._folder.save(
                Checkpoint(self._learner.layout, self._position, self._examples, self._learner.state())
            )
            self._saved, self._saved_s = self._examples, time.monotonic()
