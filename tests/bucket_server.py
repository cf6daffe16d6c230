"""As much of Cloud Storage's JSON API as gcsfs and TensorStore use, in memory, on the loopback address."""

import itertools
import json
import random
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, quote, unquote, urlsplit

TIMESTAMP = "2000-01-01T00:00:00.000Z"


class BucketHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def serve_request(self):
        url = urlsplit(self.path)
        self.query, self.objects = dict(parse_qsl(url.query)), self.server.objects
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.lock:
            failure = self.server.inject_failure(self.command, unquote(self.path))
            response = (failure, {"error": {"code": failure}}) if failure else self.route_request(url.path, body)
            status, content, headers = (*response, {})[:3]
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), "Content-Type": "application/json", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = serve_request

    def route_request(self, path, body):
        route = re.fullmatch(r"(?:/upload|/download)?/storage/v1/b/bucket(/o/?([^/]*)(?:/(\w+)To/.*o/(.+))?)?/?", path)
        if not route:
            return 404, b""
        if not route[1]:
            return 200, {"kind": "storage#bucket", "name": "bucket"}
        if path.startswith("/upload"):
            return self.handle_upload(body)
        name = unquote(route[2])
        if not name:
            return self.list_objects()
        if error_status := self.check_precondition(name):
            return error_status, b""
        if name not in self.objects:
            return 404, b""
        data, generation = self.objects[name]
        if self.command == "DELETE" or route[3] == "move":
            del self.objects[name]
        if route[3]:
            return 200, {"done": True, "resource": self.store_object(unquote(route[4]), data)}
        if self.command == "DELETE":
            return 204, b""
        if self.query.get("alt") != "media":
            return 200, self.describe_object(name)
        headers = {"x-goog-generation": generation, "x-goog-stored-content-length": len(data)}
        if span := re.fullmatch(r"bytes=(\d*)-(\d*)", self.headers.get("Range", "")):
            start = int(span[1]) if span[1] else max(len(data) - int(span[2]), 0)
            part = data[start : int(span[2]) + 1 if span[1] and span[2] else None]
            return 206, part, headers | {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"}
        return 200, data, headers

    def check_precondition(self, name):
        generation = str(self.objects.get(name, (b"", 0))[1])
        if self.query.get("ifGenerationMatch", generation) != generation:
            return 412
        return 304 if name in self.objects and self.query.get("ifGenerationNotMatch") == generation else None

    def describe_object(self, name):
        data, generation = self.objects[name]
        return {
            "kind": "storage#object",
            "bucket": "bucket",
            "name": name,
            "size": str(len(data)),
            "generation": str(generation),
            "timeCreated": TIMESTAMP,
            "updated": TIMESTAMP,
        }

    def store_object(self, name, data):
        self.objects[name] = data, next(self.server.generations)
        return self.describe_object(name)

    def list_objects(self):
        prefix, items, prefixes = self.query.get("prefix", ""), [], set()
        for name in sorted(name for name in self.objects if name.startswith(prefix)):
            head, slash, _ = name[len(prefix) :].partition("/")
            if slash and self.query.get("delimiter"):
                prefixes.add(f"{prefix}{head}/")
            else:
                items.append(self.describe_object(name))
        return 200, {"kind": "storage#objects", "items": items, "prefixes": sorted(prefixes)}

    def handle_upload(self, body):
        upload_type, name = self.query.get("uploadType"), self.query.get("name")
        if upload_type == "resumable":
            name = name or json.loads(body)["name"]
            self.server.partial_uploads[name] = b""
            target = f"{self.server.url}/upload/storage/v1/b/bucket/o?uploadType=part&name={quote(name, safe='')}"
            return 200, b"", {"Location": target}
        if upload_type == "part":
            body = self.server.partial_uploads[name] = self.server.partial_uploads[name] + body
            if self.headers["Content-Range"].endswith("/*"):
                return 308, b"", {"Range": f"bytes=0-{len(body) - 1}"}
        if upload_type == "multipart":
            boundary = self.headers["Content-Type"].partition("boundary=")[2].strip('"').encode()
            parts = re.split(rb"\r?\n--" + re.escape(boundary), b"\n" + body)[1:3]
            metadata, body = (re.split(rb"\r?\n\r?\n", part, maxsplit=1)[1] for part in parts)
            name = json.loads(metadata)["name"]
        return (412, b"") if self.check_precondition(name) else (200, self.store_object(name, body))


class RandomFailures:
    """Fails one request in `interval` at random, with the statuses that Cloud Storage documents as transient."""

    def __init__(self, interval):
        self.interval, self.rng, self.request_count, self.failure_count = interval, random.Random(0), 0, 0

    def __call__(self, method, path):
        is_failure = self.rng.randrange(self.interval) == 0
        self.request_count += 1
        self.failure_count += is_failure
        return is_failure and self.rng.choice([408, 429, 500, 502, 503, 504])


def upload_directory(objects, directory, prefix):
    for path in filter(Path.is_file, directory.rglob("*")):
        objects[f"{prefix}/{path.relative_to(directory)}"] = path.read_bytes(), path.stat().st_mtime_ns


@contextmanager
def serve_bucket(inject_failure=lambda method, path: None):
    """Yield the objects of gs://bucket, and an environment that points every client, and its authentication, here.

    A request fails with the status that `inject_failure` returns for it, if any.
    """
    with ThreadingHTTPServer(("127.0.0.1", 0), BucketHandler) as server:
        address = f"127.0.0.1:{server.server_port}"
        server.objects, server.partial_uploads, server.url = {}, {}, f"http://{address}"
        server.generations, server.lock = itertools.count(1), threading.Lock()
        server.inject_failure = inject_failure
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {
            "STORAGE_EMULATOR_HOST": server.url,
            "TENSORSTORE_GCS_HTTP_URL": server.url,
            "TENSORSTORE_GCS_HTTP_VERSION": "v1",
            "TENSORSTORE_GCS_BACKEND": "gcs",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
            "GOOGLE_APPLICATION_CREDENTIALS": "absent.json",
            "FSSPEC_GCS": '{"token": "anon"}',
            "FSSPEC_GS": '{"token": "anon"}',
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "NO_GCE_CHECK": "true",
            **dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], address),
        }
        try:
            yield server.objects, environment
        finally:
            server.shutdown()
