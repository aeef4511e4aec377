"""Puts the findings together as one job, and keeps its parts from clashing or leaking."""

import re
from collections.abc import Mapping
from pathlib import Path

from jobs.init.columns import Column, Columns
from jobs.init.fields import Field, gives_away, propose_fields
from jobs.init.items import find_items
from jobs.init.keys import find_link
from jobs.init.labels import Subject, find_id, find_outcomes, is_outcome_flag, subject_of
from jobs.init.logs import SampledLog
from jobs.init.waiting import propose_waiting
from jobs.init.wishes import Wishes
from jobs.sampling.wording import listed, quoted, share
from pipeline.job.settings import PASSED_THROUGH
from pipeline.model import SIDES, Side

_RESERVED = re.compile(r"join_(key|time_ms|item|correction|action_time_ms)|sample_weight")
_PLACE_WORDS = {"position", "pos", "rank", "slot"}


class Proposal:
    def __init__(self, logs: Mapping[Side, SampledLog], wishes: Wishes, is_live: bool) -> None:
        features, actions = logs["features"].columns, logs["actions"].columns
        self.logs = logs
        self.passes_through = logs["features"].encoding.format in PASSED_THROUGH
        link = self.link = find_link(logs, wishes)
        items = self.items = find_items(logs, link, wishes)
        self.outcomes = find_outcomes(actions, link, items, wishes, Path(wishes.paths["actions"][0]).name)
        self.action_id = find_id(actions, link, self.outcomes, items)
        self.waiting = propose_waiting(logs, link, self.outcomes.labels, wishes.window, is_live)
        self.doubts = [*self._key_doubts(), *self._type_doubts(wishes), *self.waiting.doubts]

        used = [link.key("features"), link.timings["features"].column, *([items.listed] if items else [])]
        self.fields = propose_fields(features, used, self.passes_through)
        self._mark_leaks(self.fields, features, [(row, None) for row in range(features.count)], False)
        self.item_fields: list[Field] = []
        if items and items.key:
            columns, subjects = items.objects()
            self.item_fields = propose_fields(columns, [columns.fields[items.key]])
            self._mark_leaks(self.item_fields, columns, subjects, True)
        self.action_fields = self._action_fields(actions)
        self._part_names(features)

    def _key_doubts(self) -> list[str]:
        meeting, doubts = self.link.meeting, []
        rows = {side: self.logs[side].rows for side in SIDES}
        if rival := self.link.rival:
            doubts.append(
                f"{rival.features.title} = {rival.actions.title} could be the key as well. "
                "If that one names a request, give --key and --action-key."
            )
        if meeting.uniqueness < 0.9:
            doubts.append(
                f"{share(1 - meeting.uniqueness, 1)} of the feature records repeat an earlier "
                f"{meeting.features.title}, and may be dropped as duplicates. "
                "If it is the wrong key, give --key."
            )
        if len(meeting.pairs) * 2 < len(rows["actions"]) and self.logs["features"].sample.is_whole:
            doubts.append(
                f"Only {share(len(meeting.pairs), len(rows['actions']))} of the actions find their key. "
                "If it is the wrong key, give --key and --action-key."
            )
        if self.needs_routing:
            doubts.append(
                "Requests and their actions are in different partitions, so the job routes the actions. "
                "That needs the faust extra."
            )
        return doubts

    @property
    def needs_routing(self) -> bool:
        features, actions = (self.logs[side].rows for side in SIDES)
        pairs = self.link.meeting.pairs
        return any(features[a].stretch.partition != actions[b].stretch.partition for a, b in pairs)

    def _type_doubts(self, wishes: Wishes) -> list[str]:
        if self.outcomes.type or wishes.type == "" or self.outcomes.labels[0].aggregate != "any":
            return []
        actions = self.logs["actions"].columns
        most = min(20, actions.count // 3)
        few = [column.name for column in actions.common(0.9) if 1 < len(column.distinct) <= most]
        fix = f"If one of {listed(few)} is their type, give --type."
        return [f"The actions seem to have no type, so each one counts as positive. {fix}"] if few else []

    def _mark_leaks(
        self, fields: list[Field], columns: Columns, subjects: list[Subject], per_item: bool
    ) -> None:
        """An outcome that was written back into the feature log would be learned in place of the label."""
        outcomes = {}
        for label in self.outcomes.labels:
            if not label.left_out and label.aggregate != "sum":
                positives = {subject_of(pair, self.items if per_item else None) for pair in label.pairs}
                outcomes[label.name] = {row: subject in positives for row, subject in enumerate(subjects)}
        for field in fields:
            if not (field.is_used and (column := columns.fields.get(field.name))):
                continue
            if name := next((name for name, known in outcomes.items() if gives_away(column, known)), None):
                field.leave_out(f"gives away the label {quoted(name)}, so it was probably filled in later")
            elif is_outcome_flag(column):
                field.leave_out("looks like an outcome, which is not known when a request is served")
            if self.passes_through and not field.is_used:
                self.doubts.append(
                    f"{quoted(field.name)} {field.note}. It passes through: do not train on it."
                )

    def _action_fields(self, actions: Columns) -> list[Field]:
        """A field that only responses carry is there just for positives, so only the place shown is taken."""
        acted_on = self.items.acted_on if self.items else None
        used = [self.link.key("actions"), self.link.timings["actions"].column, self.outcomes.type]
        summed = [actions.fields[label.field] for label in self.outcomes.labels if label.field]
        fields = propose_fields(actions, [c for c in [*used, *summed, acted_on, self.action_id] if c])
        exposed = self.outcomes.exposed
        for field in fields:
            column = actions.fields.get(field.name, Column(""))
            if not exposed or sum(row in column.values for _, row in exposed) < 0.99 * len(exposed):
                field.leave_out("negatives would lack it, which gives the label away")
            elif not column.words & _PLACE_WORDS:
                field.leave_out("not known when a request is served")
        return fields

    def _part_names(self, features: Columns) -> None:
        """An example has each name once."""
        taken: set[str] = set()
        for fields in (self.item_fields, self.fields, self.action_fields):
            for field in fields:
                if field.name in taken or _RESERVED.fullmatch(field.name):
                    field.leave_out("another feature of the example has this name")
                elif field.is_used:
                    taken.add(field.name)
            if fields is self.fields and self.passes_through:
                taken.update(features.fields)
        for label in self.outcomes.labels:
            while label.name in taken or _RESERVED.fullmatch(label.name):
                label.name += "_label"
            taken.add(label.name)
