"""The command that serves a store."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fifokv.cli import StorePath
from jobs.commands import LogFormat, LogOption

app = typer.Typer()


def _flag(metavar: str, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text)


def _count(text: str, least: int, most: int) -> Any:
    return typer.Option(metavar="N", help=text, min=least, max=most)


@app.command()
def serve(
    path: StorePath,
    host: Annotated[str, _flag("ADDRESS", "Any but loopback needs a password.")] = "127.0.0.1",
    port: Annotated[int, _count("0 takes a free one.", 0, 65_535)] = 6379,
    table: Annotated[list[str] | None, _flag("NAME", "May repeat. Default: all that the store has.")] = None,
    ttl: Annotated[list[str] | None, _flag("DURATION", "One for all tables, or one for each.")] = None,
    read_only: Annotated[bool, typer.Option("--read-only", help="Refuse writes from clients.")] = False,
    max_size: Annotated[str | None, _flag("SIZE", "Refuse writes that take the store past this.")] = None,
    topic: Annotated[
        list[str] | None, _flag("NAME", "Be a replica of this topic. One for each table.")
    ] = None,
    kafka: Annotated[str | None, _flag("ADDRESS", "The topics' cluster.")] = None,
    kafka_config: Annotated[Path | None, _flag("FILE", "librdkafka settings, as NAME=VALUE lines.")] = None,
    kafka_option: Annotated[list[str] | None, _flag("NAME=VALUE", "One setting.", "-X")] = None,
    job: Annotated[Path | None, _flag("FILE", "Serve this job's features topic, read-only.")] = None,
    topic_partitions: Annotated[int, _count("For a topic that has to be created.", 1, 10_000)] = 12,
    partitions: Annotated[str | None, _flag("LIST", "Serve only these, such as 0-3,8.")] = None,
    partitioner: Annotated[
        Literal["murmur2", "crc32"], typer.Option(help="How a read-only topic's producers place keys.")
    ] = "murmur2",
    password_file: Annotated[
        Path | None, _flag("FILE", "Holds the password. Or set FIFOKV_PASSWORD.")
    ] = None,
    tls_cert: Annotated[Path | None, _flag("FILE", "Speak TLS, with this PEM certificate chain.")] = None,
    tls_key: Annotated[Path | None, _flag("FILE", "Its key, unless that is in the same file.")] = None,
    metrics: Annotated[str | None, _flag("HOST:PORT", "Serve /metrics, /healthz and /readyz.")] = None,
    put: Annotated[str | None, _flag("HOST:PORT", "Take time series as OpenTSDB's put lines.")] = None,
    put_table: Annotated[str, _flag("NAME", "The series table for them.")] = "metrics",
    put_ttl: Annotated[str | None, _flag("DURATION", "Its TTL. Default: as it is, or 100 years.")] = None,
    max_connections: Annotated[int, _count("Further clients are refused.", 1, 100_000)] = 1000,
    max_request: Annotated[str, _flag("SIZE", "The largest request.")] = "64MiB",
    max_buffer: Annotated[str, _flag("SIZE", "The most held for a client that does not read.")] = "256MiB",
    stall_timeout: Annotated[str, _flag("DURATION", "Then such a client is cut off.")] = "60s",
    log_format: LogOption = LogFormat.AUTO,
) -> None:
    """Serve the store's tables to Redis clients, until stopped."""
    from jobs.run.logs import configure_logging
    from jobs.serve import flags
    from jobs.serve.program import Plan, run

    configure_logging(log_format)
    cluster = flags.cluster(kafka, kafka_config, kafka_option or [])
    chosen = flags.Replication(cluster, topic or [], job, read_only, partitions, partitioner)
    plan = Plan(
        path=path,
        max_bytes=flags.size("--max-size", max_size) if max_size else None,
        tables=flags.tables(table or [], ttl or [], chosen),
        is_read_only=read_only,
        new_partitions=topic_partitions,
        host=host,
        port=port,
        password=flags.password(password_file),
        tls=flags.tls(tls_cert, tls_key),
        metrics=flags.address("--metrics", metrics) if metrics else None,
        put=flags.put(put, put_table, put_ttl, read_only),
        limits=flags.limits(max_connections, max_request, max_buffer, stall_timeout),
    )
    run(plan)
