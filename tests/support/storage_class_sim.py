"""The S3 simulator with storage classes, restores and lifecycle rules, as AWS documents them."""

import re
from contextlib import contextmanager
from dataclasses import dataclass, field
from urllib.parse import unquote_plus

from tests.support.s3sim import Request, Response, Sim, build_document, build_error, serve
from tests.support.servers import SimServer

RESTORED = 'ongoing-request="false", expiry-date="Fri, 21 Dec 2096 00:00:00 GMT"'
RESTORING = 'ongoing-request="true"'
_ROW = re.compile("(<Contents><Key>([^<]*)</Key>.*?<StorageClass>)STANDARD")


@dataclass
class StorageClassSim(Sim):
    classes: dict[str, str] = field(default_factory=dict)  # by key, as the next three
    archive_tiers: dict[str, str] = field(default_factory=dict)
    restores: dict[str, str] = field(default_factory=dict)
    lifecycle_rules: str = ""  # <Rule> elements

    def __post_init__(self) -> None:
        self.latency = False
        self.hook = self._answer

    def transition(self, prefix: str, storage_class: str, *, tier: str = "", restore: str = "") -> None:
        """Change the class of the objects under `prefix`. As on S3, their ETags and times remain."""
        for key in [key for key in self.objects if key.startswith(prefix)]:
            self.classes[key] = storage_class
            self.archive_tiers[key] = tier
            self.restores[key] = restore

    def list_page(self, query: dict[str, str]) -> tuple[Response, int]:
        response, row_count = super().list_page(query)
        text = _ROW.sub(
            lambda row: row[1] + self.classes.get(unquote_plus(row[2]), "STANDARD"), response.body.decode()
        )
        return response._replace(body=text.encode()), row_count

    def _answer(self, request: Request) -> Response | None:
        if request.operation == "bucket" and "lifecycle" in request.target and self.lifecycle_rules:
            return build_document("LifecycleConfiguration", self.lifecycle_rules)
        if request.operation not in ("get", "head"):
            return None
        [key] = request.keys
        if key not in self.classes or key not in self.objects:
            return None
        if request.operation == "get":
            is_glacier = self.classes[key] in ("GLACIER", "DEEP_ARCHIVE")
            is_offline = self.archive_tiers[key] or (is_glacier and self.restores[key] != RESTORED)
            return build_error(403, "InvalidObjectState") if is_offline else None
        response = self.read(key, None, None)
        headers = (
            ("x-amz-storage-class", self.classes[key]),
            ("x-amz-archive-status", self.archive_tiers[key]),
            ("x-amz-restore", self.restores[key]),
        )
        return response._replace(headers=(*response.headers, *(header for header in headers if header[1])))


@contextmanager
def serve_storage_classes():
    """Yield a `SimServer` whose `sim` is a new `StorageClassSim`."""
    sim = StorageClassSim()
    with serve(sim) as endpoint, SimServer(sim, endpoint) as server:
        yield server
