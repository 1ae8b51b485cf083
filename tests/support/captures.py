"""Files in the shape of SageMaker's Data Capture."""

import base64
import gzip
import json
from datetime import UTC, datetime, timedelta

START = datetime(2025, 3, 4, 9, 59, 50, tzinfo=UTC)


def side(data, content_type="application/json", mode="INPUT"):
    encoding = "CSV" if "csv" in content_type else "JSON"
    if isinstance(data, bytes):
        data, encoding = base64.b64encode(data).decode(), "BASE64"
    return {"observedContentType": content_type, "mode": mode, "data": data, "encoding": encoding}


def record(second, sent="{}", answered=None, **metadata):
    """A line. Each side is its text, what `side` gives, or None."""
    sides = {"endpointInput": sent, "endpointOutput": answered}
    data = {
        name: each if isinstance(each, dict) else side(each)
        for name, each in sides.items()
        if each is not None
    }
    time = f"{START + timedelta(seconds=second):%Y-%m-%dT%H:%M:%SZ}"
    metadata = {"eventId": f"event-{second}", "inferenceTime": time} | metadata
    return json.dumps({"captureData": data, "eventMetadata": metadata, "eventVersion": "0"}) + "\n"


def write(folder, files):
    """Writes each text under its name, compressed if the name says so."""
    for name, text in files.items():
        data = text.encode() if isinstance(text, str) else text
        is_compressed = name.endswith(".gz") and isinstance(text, str)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(gzip.compress(data) if is_compressed else data)


# Two variants over two hours. Each body is its second.
HOURS = {
    "demo/A/2025/03/04/09/1.jsonl": record(4, "4") + record(0, "0"),
    "demo/B/2025/03/04/09/1.jsonl.gz": record(2, "2"),
    "demo/A/2025/03/04/10/1.jsonl": record(10, "10") + "\n" + record(20, "20"),
}


def replayed(plan):
    """The second at which each row of a plan's first stage is due, and its body."""
    offsets = (plan.traces[0].offsets_ns / 1e9).tolist()
    return list(zip(offsets, (body.data.decode() for body in plan.requests[0].bodies), strict=True))
