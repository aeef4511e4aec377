"""A schema registry on loopback, with as much of the REST API as serializers and readers use."""

import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from urllib.parse import parse_qs, unquote, urlsplit


class RegistryServer(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.settings = f'[schema_registry]\nurl = "{self.url}"\nmax.retries = 0'
        self.schemas = []
        self.fetches = 0
        self.outage = None  # a status and a body to answer with

    def __enter__(self):
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def register(self, subject, body):
        versions = [schema for schema in self.schemas if schema["subject"] == subject]
        for schema in versions:
            if schema["schema"] == body["schema"]:
                return schema
        self.schemas.append(
            body | {"subject": subject, "id": len(self.schemas) + 1, "version": len(versions) + 1}
        )
        return self.schemas[-1]

    def find(self, path):
        for schema in self.schemas:
            by_id = ["schemas", "ids", str(schema["id"])]
            if path in (by_id, ["subjects", schema["subject"], "versions", str(schema["version"])]):
                return schema
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self._answer(200, self.server.register(self._path()[1], body))

    def do_GET(self):
        self.server.fetches += 1
        schema = self.server.find(self._path())
        is_serialized = parse_qs(urlsplit(self.path).query).get("format") == ["serialized"]
        if self.server.outage:
            self._answer(*self.server.outage)
        elif schema is None:
            code = 40403 if self._path()[0] == "schemas" else 404
            self._answer(404, {"error_code": code, "message": "Not found"})
        elif schema.get("schemaType") == "PROTOBUF" and not is_serialized:
            self._answer(200, schema | {"schema": 'syntax = "proto3";'})
        else:
            self._answer(200, schema)

    def _path(self):
        return [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]

    def _answer(self, status, body):
        encoded = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    def log_message(self, *_):
        pass
