"""Loopback stand-ins for the services that memory talks to. They model published rules, and prove no more."""

import json
import random
import re
import threading
import time
import uuid
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

import boto3
from botocore.config import Config


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: object
    body: object
    port: int


@contextmanager
def serving(answer):
    """Yield (url, requests). `answer(request)` returns a status and a body."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def log_message(self, *_):
            pass

        def do_POST(self):
            raw, url = self.rfile.read(int(self.headers.get("content-length", 0))), urlsplit(self.path)
            seen = Seen(
                self.command,
                unquote(url.path),
                dict(parse_qsl(url.query)),
                self.headers,
                json.loads(raw or "{}"),
                self.client_address[1],
            )
            requests.append(seen)
            status, body = answer(seen)
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

        do_GET = do_DELETE = do_POST

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}", requests
    finally:
        server.shutdown()
        server.server_close()


def aws_client(service, url):
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}
    config = Config(retries={"total_max_attempts": 1})
    return boto3.client(service, "us-east-1", endpoint_url=url, config=config, **keys)


class Refused(Exception):
    pass


def check_shape(shape, value):
    """The limits and patterns in botocore's model of the service, which botocore itself mostly leaves out."""
    rules = shape.metadata
    size = len(value) if isinstance(value, str | list | dict) else value
    if "max" in rules and size > rules["max"]:
        raise Refused(400, "ValidationException", f"{shape.name} exceeds {rules['max']}")
    if "pattern" in rules and not re.fullmatch(rules["pattern"], value):
        raise Refused(400, "ValidationException", f"{shape.name} doesn't match its pattern")
    if shape.type_name == "structure" and not shape.is_document_type:
        for name, member in value.items():
            check_shape(shape.members[name], member)
    elif shape.type_name == "list":
        for item in value:
            check_shape(shape.member, item)
    elif shape.type_name == "map":
        for key, item in value.items():
            check_shape(shape.key, key)
            check_shape(shape.value, item)


class AgentCore:
    """Gives short pages in no useful order, and retrieves by shared words where the service uses meaning."""

    MEMORY = "memories-0123456789"
    PAGE = 4
    OPERATIONS = (
        *("CreateEvent", "ListEvents", "DeleteEvent", "ListSessions", "ListActors", "ListMemoryRecords"),
        *("BatchCreateMemoryRecords", "BatchDeleteMemoryRecords", "RetrieveMemoryRecords"),
    )

    def __init__(self):
        self.events, self.records, self.sessions, self.refuse_records = {}, {}, {}, False
        self.model = aws_client("bedrock-agentcore", "http://127.0.0.1").meta.service_model
        self.lock = threading.Lock()

    def __call__(self, seen):
        for operation in map(self.model.operation_model, self.OPERATIONS):
            route = re.fullmatch(
                re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", operation.http["requestUri"]), seen.path
            )
            if route and operation.http["method"] == seen.method:
                request = seen.body | route.groupdict()
                try:
                    check_shape(operation.input_shape, request)
                    if request["memoryId"] != self.MEMORY:
                        raise Refused(404, "ResourceNotFoundException", "Memory not found")
                    with self.lock:
                        return operation.http["responseCode"], getattr(self, operation.name)(request)
                except Refused as refused:
                    return refused.args[0], {"__type": refused.args[1], "message": refused.args[2]}
        return 404, {"__type": "UnknownOperationException"}

    def page(self, field, items, request):
        start = int(request.get("nextToken", 0))
        end = start + min(self.PAGE, request.get("maxResults", 20))
        return {field: items[start:end], **({"nextToken": str(end)} if end < len(items) else {})}

    def CreateEvent(self, request):
        event = {**request, "eventId": f"{random.randrange(10**9)}#{uuid.uuid4().hex}"}
        self.events[event["eventId"]] = event
        self.sessions.setdefault(event["actorId"], {})[event["sessionId"]] = time.time()
        return {"event": event}

    def ListActors(self, request):
        return self.page("actorSummaries", [{"actorId": actor} for actor in self.sessions], request)

    def sessions_of(self, request):
        if request["actorId"] not in self.sessions:
            raise Refused(404, "ResourceNotFoundException", "Actor not found")
        return self.sessions[request["actorId"]]

    def ListSessions(self, request):
        found = [
            {"sessionId": id, "actorId": request["actorId"], "createdAt": at}
            for id, at in self.sessions_of(request).items()
        ]
        return self.page("sessionSummaries", found, request)

    def ListEvents(self, request):
        self.sessions_of(request)
        filters = request.get("filter", {}).get("eventMetadata", [])
        assert all(each["operator"] == "EXISTS" for each in filters)
        found = [
            event
            for _, event in sorted(self.events.items())
            if (event["actorId"], event["sessionId"]) == (request["actorId"], request["sessionId"])
            and all(each["left"]["metadataKey"] in event["metadata"] for each in filters)
        ]
        return self.page("events", found, request)

    def DeleteEvent(self, request):
        if not self.events.pop(request["eventId"], None):
            raise Refused(404, "ResourceNotFoundException", "Event not found")
        return {"eventId": request["eventId"]}

    def BatchCreateMemoryRecords(self, request):
        made = {f"mem-{uuid.uuid4()}": record for record in request["records"]}
        if self.refuse_records:
            failed = [{"memoryRecordId": id, "status": "FAILED", "errorMessage": "over quota"} for id in made]
            return {"successfulRecords": [], "failedRecords": failed}
        self.records |= {id: {**record, "memoryRecordId": id} for id, record in made.items()}
        return {
            "successfulRecords": [{"memoryRecordId": id, "status": "SUCCEEDED"} for id in made],
            "failedRecords": [],
        }

    def BatchDeleteMemoryRecords(self, request):
        missing = [each for each in request["records"] if not self.records.pop(each["memoryRecordId"], None)]
        failed = [
            {**each, "status": "FAILED", "errorCode": 404, "errorMessage": "not found"} for each in missing
        ]
        return {"successfulRecords": [], "failedRecords": failed}

    def records_in(self, request):
        if "namespace" in request:
            return [
                record for record in self.records.values() if record["namespaces"] == [request["namespace"]]
            ]
        return [r for r in self.records.values() if r["namespaces"][0].startswith(request["namespacePath"])]

    def ListMemoryRecords(self, request):
        return self.page("memoryRecordSummaries", self.records_in(request), request)

    def RetrieveMemoryRecords(self, request):
        def words(text):
            return set(re.findall(r"\w+", text.lower()))

        asked = words(request["searchCriteria"]["searchQuery"])
        scored = [
            {**r, "score": len(asked & words(r["content"]["text"])) / 10} for r in self.records_in(request)
        ]
        best = sorted(scored, key=lambda record: -record["score"])[
            : request["searchCriteria"].get("topK", 10)
        ]
        return self.page("memoryRecordSummaries", best, request)
