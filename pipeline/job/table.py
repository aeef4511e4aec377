"""One table of a job file: typed access to its values, and errors that say where to look."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NoReturn

from pipeline.errors import UsageError
from pipeline.job.settings import Secrets
from pipeline.job.units import duration_ms

_LOG_KEYS = (
    "topic format key key_header time time_header time_unit time_format timezone schema message fields"
)
KEYS = {
    "": "name kafka schema_registry features actions join labels store output metrics monitor",
    "features": f"{_LOG_KEYS} items item_key item_fields",
    "actions": f"{_LOG_KEYS} type type_header item id route routed_topic",
    "join": "window early grace emit negative_rate exposure correct_until silence_limit start",
    "labels.NAME": "on aggregate field",
    "store": "path ttl standbys max_size index",
    "output": "path topic compression roll partition_by retention s3 listwise transform",
    "metrics": "listen",
    "monitor": "tags features topic path ttl max_values max_slices",
}

_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)(?::-([^}]*))?\}")


def suggest(word: str, known: Iterable[str]) -> str:
    nearest = get_close_matches(word.lower(), list(known), n=1)
    return f'Did you mean "{nearest[0]}"?' if nearest else ""


class Table:
    def __init__(self, file: Path, name: str, values: dict[str, Any]) -> None:
        self.file = file
        self.name = name
        self.values = values

    def __contains__(self, key: str) -> bool:
        return key in self.values

    def fail(self, key: str, problem: str) -> NoReturn:
        where = f"[{self.name}] {key}" if self.name else key
        raise UsageError(f"{self.file}: {where} {problem}") from None

    def refuse(self, key: str, fix: str) -> NoReturn:
        """Quotes the value as the file has it, so that what a variable holds is not shown."""
        value = self.values[key]
        shown = (
            ""
            if isinstance(value, dict | list)
            else f"= {json.dumps(value, ensure_ascii=False, default=str)} "
        )
        self.fail(key, f"{shown}is not valid. {fix}")

    def forbid(self, keys: Iterable[str], reason: str) -> None:
        for key in keys:
            if key in self:
                self.fail(key, reason)

    def missing(self, key: str, example: str) -> NoReturn:
        self.fail(key, f"is missing. Add it, as in {key} = {example}.")

    def check_keys(self, kind: str) -> Table:
        known = KEYS[kind].split()
        for key in self.values:
            if key in known:
                continue
            homes = [
                f"under [{home}]" if home else "at the top" for home in KEYS if key in KEYS[home].split()
            ]
            fix = f"It belongs {' or '.join(homes)}." if homes else suggest(key, known)
            self.fail(key, f"is an unknown key. {fix or 'The keys here are ' + ', '.join(known) + '.'}")
        return self

    def table(self, key: str) -> Table:
        """The table under `key`, empty if there is none."""
        name = f"{self.name}.{key}" if self.name else key
        values = self.values.get(key, {})
        if not isinstance(values, dict):
            self.fail(key, f"must be a table. Put its keys under a line [{name}].")
        table = Table(self.file, name, values)
        return table.check_keys(name) if name in KEYS and not self.name else table

    def flattened(self) -> Table:
        """TOML reads an unquoted a.b as a table in a table. This makes it the one key "a.b"."""
        flat: dict[str, Any] = {}
        for key, value in _leaves("", self.values):
            if key in flat:
                self.fail(key, "is given twice. Remove one.")
            flat[key] = value
        return Table(self.file, self.name, flat)

    def secrets(self) -> Secrets:
        flat, settings = self.flattened(), Secrets()
        for key, value in flat.values.items():
            if isinstance(value, list) and all(isinstance(part, str) for part in value):
                value = ",".join(value)
            if not isinstance(value, str | int | float):
                self.fail(key, "must be text, a number, true or false.")
            settings[key] = self.expand(key, value) if isinstance(value, str) else value
        return settings

    def expand(self, key: str, text: str) -> str:
        def substitute(match: re.Match[str]) -> str:
            escaped, name, default = match.groups()
            if escaped:
                return match[0][1:]
            value = os.environ.get(name) if default is None else os.environ.get(name) or default
            if value is None:
                self.fail(key, f"uses the environment variable {name}, which is not set. Export it first.")
            return value

        return _VARIABLE.sub(substitute, text)

    def text(self, key: str) -> str | None:
        if key not in self:
            return None
        if not isinstance(self.values[key], str):
            self.refuse(key, "Write text, in quotes.")
        text = self.expand(key, self.values[key])
        if not text.strip() or "\0" in text:
            self.refuse(key, "Give it a value, or remove the line.")
        return text

    def parsed[T](self, key: str, parse: Callable[[str], T]) -> T | None:
        """`parse` gets any plain value as text, so a variable can stand for a number too."""
        if key not in self:
            return None
        value = self.values[key]
        try:
            return parse((self.expand(key, value) if isinstance(value, str) else str(value)).strip())
        except ValueError as error:
            self.refuse(key, str(error))

    def choice[Choice: str](self, key: str, choices: tuple[Choice, ...]) -> Choice:
        """The first choice is the default."""

        def choose(text: str) -> Choice:
            for choice in choices:
                if choice == text.lower():
                    return choice
            raise ValueError(f"{suggest(text, choices)} The choices are {', '.join(choices)}.".strip())

        return self.parsed(key, choose) or choices[0]

    def flag(self, key: str) -> bool:
        return self.choice(key, ("false", "true")) == "true"

    def duration_ms(self, key: str, default_ms: int) -> int:
        given = self.parsed(key, duration_ms)
        return default_ms if given is None else given

    def positive(self, key: str, parse: Callable[[str], int]) -> int | None:
        if (amount := self.parsed(key, parse)) == 0:
            self.refuse(key, "It must be more than zero.")
        return amount

    def path(self, text: str) -> Path:
        # Not resolve(): a path keeps the links that its user named.
        return Path(os.path.abspath(self.file.parent / os.path.expanduser(text)))  # noqa: PTH100, PTH111


def _leaves(prefix: str, values: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from _leaves(f"{prefix}{key}.", value)
        else:
            yield prefix + key, value
