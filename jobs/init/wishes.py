"""What the command line says."""

import re
from dataclasses import dataclass
from pathlib import Path

from pipeline.errors import UsageError
from pipeline.job.settings import Secrets
from pipeline.job.table import Table
from pipeline.model import Side

# Any other setting could be a secret, so the job file takes it from the environment.
_PUBLIC = re.compile(
    r"security\.protocol|sasl\.mechanisms?|sasl\.oauthbearer\.method|sasl\.kerberos\.service\.name|client\.id"
    r"|client\.rack|bootstrap\.servers|enable\..*|.*\.(location|algorithm|ms|bytes|kbytes|family|enable)"
)
_VARIABLE = re.compile(r"\$\{[A-Za-z_][A-Za-z0-9_]*\}")


@dataclass(frozen=True, kw_only=True)
class Wishes:
    """None leaves a setting to be proposed, and the empty string asks for none."""

    paths: dict[Side, list[str]]
    schemas: dict[Side, str | None]
    keys: dict[Side, str | None]
    times: dict[Side, str | None]
    time_format: str | None
    time_unit: str | None
    timezone: str | None
    name: str | None
    items: str | None
    item_key: str | None
    item: str | None
    type: str | None
    labels: list[str]
    exposure: str | None
    window: str | None
    records: int


def flag_of(side: Side, setting: str) -> str:
    return f"--{setting}" if side == "features" else f"--action-{setting}"


class Connection:
    """The settings of Kafka and the schema registry: as they are used, and as the job file has them."""

    def __init__(
        self, address: str | None, file: Path | None, options: list[str], registry: str | None
    ) -> None:
        given = _settings([*_lines_of(file), *options]) | ({"bootstrap.servers": address} if address else {})
        if (given or registry) and "bootstrap.servers" not in given:
            raise UsageError("Settings for Kafka need a cluster. Name it with --kafka ADDRESS.")
        self.variables: dict[str, str] = {}  # that the user must set, with the setting that each one holds
        self.kafka = _expanded("kafka", given)
        self.registry = _expanded("schema_registry", {"url": registry} if registry else {})
        self.written_kafka = {
            name: self._written("KAFKA", name, value, not _PUBLIC.fullmatch(name))
            for name, value in given.items()
        }
        self.written_registry = (
            {"url": self._written("SCHEMA_REGISTRY", "url", registry, "@" in registry)} if registry else {}
        )

    def _written(self, prefix: str, name: str, value: str, is_secret: bool) -> str:
        if _VARIABLE.fullmatch(value):
            return value
        if not is_secret:
            return (
                str(Path(value).absolute()) if name.endswith(".location") and Path(value).exists() else value
            )
        variable = re.sub("[^A-Z0-9]", "_", f"{prefix}_{name}".upper())
        self.variables[variable] = name
        return f"${{{variable}}}"


def _expanded(table: str, settings: dict[str, str]) -> Secrets:
    return Table(Path("fifojoin init"), table, settings).secrets()


def _lines_of(file: Path | None) -> list[str]:
    try:
        lines = file.read_text(encoding="utf-8-sig").splitlines() if file else []
    except (OSError, UnicodeDecodeError) as error:
        problem = error.strerror if isinstance(error, OSError) else "this is not UTF-8 text"
        raise UsageError(f"{file}: {problem}. --kafka-config takes a file of NAME=VALUE lines.") from None
    return [line for line in lines if line.strip() and not line.lstrip().startswith("#")]


def _settings(lines: list[str]) -> dict[str, str]:
    pairs = [line.partition("=") for line in lines]
    if not all(sign and re.fullmatch(r"[\w.]+", name.strip()) for name, sign, _ in pairs):
        # Not quoted back, as it may be a password.
        raise UsageError("A setting for Kafka is not NAME=VALUE, as in security.protocol=SASL_SSL. Mend it.")
    return {name.strip(): value.strip() for name, _, value in pairs}
