"""A chat's backend, on the standard library alone: python3 backend.py [PORT]"""

import base64
import hmac
import json
import os
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

TOKEN_SECRET = os.environ["NEAP_AUTH__HMAC_SECRET"].encode()
CALL_SECRET = base64.b64decode(os.environ["NEAP_BACKEND__SECRET"].removeprefix("whsec_"))

# These stand for your database.
PASSWORDS = {"alice": "wonderland", "bob": "builder"}
MEMBERS = {"chat:lobby": {"alice", "bob"}, "chat:staff": {"alice"}}

# The web app: for each path, its file and that file's type.
FILES = {
    "/": ("index.html", "text/html"),
    "/chat.js": ("chat.js", "text/javascript"),
    "/centrifuge.js": ("node_modules/centrifuge/build/index.mjs", "text/javascript"),
}

Json = dict[str, Any]


def token_for(user: str) -> str:
    """A JWT that lasts an hour. Any JWT library makes the same."""

    def encode(part: bytes) -> bytes:
        return base64.urlsafe_b64encode(part).rstrip(b"=")

    parts = [{"alg": "HS256", "typ": "JWT"}, {"sub": user, "exp": int(time.time()) + 3600}]
    signed = b".".join(encode(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encode(hmac.digest(TOKEN_SECRET, signed, "sha256"))).decode()


def answer(path: str, call: Json) -> Json:
    """The reply to a call from the gateway."""
    if path == "/events":
        for event in call["events"]:
            print(event["type"], repr(event.get("user")), flush=True)
        return {}
    if call["user"] not in MEMBERS.get(call["channel"], ()):
        return {"error": {"code": 403, "message": "not a member"}}
    if path == "/publish":
        # Store the message here. Its sender is the token's user, whatever the client says.
        return {"result": {"data": {"from": call["user"], "text": str(call["data"])}}}
    return {"result": {}}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path not in FILES:
            self.reply(404, {"error": "no such page"})
            return
        name, content_type = FILES[self.path]
        try:
            self.send(200, content_type, (Path(__file__).parent / name).read_bytes())
        except FileNotFoundError:
            print(f"the web app needs {name}, which is missing", flush=True)
            self.reply(404, {"error": f"{name} is missing"})

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path == "/login":
            self.login(json.loads(body))
        elif self.is_from_gateway(body):
            self.reply(200, answer(self.path, json.loads(body)))
        else:
            self.reply(401, {"error": "bad signature"})

    def login(self, form: Json) -> None:
        password = PASSWORDS.get(form["user"])
        if password and hmac.compare_digest(password.encode(), form["password"].encode()):
            self.reply(200, {"token": token_for(form["user"])})
        else:
            self.reply(401, {"error": "wrong user or password"})

    def is_from_gateway(self, body: bytes) -> bool:
        """Checks the Standard Webhooks signature, and that the call is recent."""
        sent = self.headers.get("webhook-timestamp", "")
        signed = f"{self.headers.get('webhook-id')}.{sent}.".encode() + body
        expected = b"v1," + base64.b64encode(hmac.digest(CALL_SECRET, signed, "sha256"))
        given = self.headers.get("webhook-signature", "").encode()
        return hmac.compare_digest(expected, given) and abs(time.time() - int(sent)) < 300

    def reply(self, status: int, content: Json) -> None:
        self.send(status, "application/json", json.dumps(content).encode())

    def send(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Logs no requests, so that the events are easy to see."""


if __name__ == "__main__":
    port = int(sys.argv[1]) if len(sys.argv) > 1 else 3000
    server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    print(f"backend listening on http://127.0.0.1:{server.server_port}", flush=True)
    server.serve_forever()
