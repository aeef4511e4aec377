"""A job's [kafka] table, which is librdkafka's, as settings for Faust's client, aiokafka."""

import ssl
from collections.abc import Mapping
from typing import Any

from pipeline.errors import UsageError

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "GSSAPI")
_NOT_READ = ("ssl.keystore.location", "ssl.certificate.pem", "ssl.key.pem")


def aiokafka_settings(kafka: Mapping[str, Any]) -> dict[str, Any]:
    """Raises UsageError for a way to log in that aiokafka does not have."""
    protocol = str(kafka.get("security.protocol", "plaintext")).upper()
    session_ms = int(kafka.get("session.timeout.ms", 10_000))
    servers = str(kafka.get("bootstrap.servers") or kafka["metadata.broker.list"]).split(",")
    settings = {
        "bootstrap_servers": [server.strip().rpartition("://")[2] for server in servers],
        "security_protocol": protocol,
        "session_timeout_ms": session_ms,
        "heartbeat_interval_ms": min(500, session_ms // 3),
    }
    if protocol.endswith("SSL"):
        settings["ssl_context"] = _tls(kafka)
    if protocol.startswith("SASL"):
        mechanism = str(kafka.get("sasl.mechanism") or kafka.get("sasl.mechanisms", "GSSAPI")).upper()
        if mechanism not in _MECHANISMS:
            raise UsageError(f"Faust cannot log in with {mechanism}. Use one of {', '.join(_MECHANISMS)}.")
        settings |= {
            "sasl_mechanism": mechanism,
            "sasl_plain_username": kafka.get("sasl.username"),
            "sasl_plain_password": kafka.get("sasl.password"),
            "sasl_kerberos_service_name": kafka.get("sasl.kerberos.service.name", "kafka"),
        }
    return settings


def _tls(kafka: Mapping[str, Any]) -> ssl.SSLContext:
    if name := next((name for name in _NOT_READ if name in kafka), None):
        raise UsageError(f"Faust cannot use {name}. Set ssl.certificate.location and ssl.key.location.")
    try:
        context = ssl.create_default_context(
            cafile=kafka.get("ssl.ca.location"), cadata=kafka.get("ssl.ca.pem")
        )
        if certificate := kafka.get("ssl.certificate.location"):
            context.load_cert_chain(certificate, kafka.get("ssl.key.location"), kafka.get("ssl.key.password"))
    except OSError as error:
        raise UsageError(f"Faust cannot load the TLS files named under [kafka]: {error}") from None
    verifies = str(kafka.get("enable.ssl.certificate.verification", True)).lower() != "false"
    context.check_hostname = verifies and kafka.get("ssl.endpoint.identification.algorithm") != "none"
    context.verify_mode = ssl.CERT_REQUIRED if verifies else ssl.CERT_NONE
    return context
