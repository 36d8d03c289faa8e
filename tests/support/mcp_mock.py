"""A downstream server of an older revision, with faults on demand: mcp_mock.py REVISION [QUIRK...]."""

import json
import os
import signal
import sys
import time

TOOLS = ["reply", "crash", "hang", "facts", "ask"]


class Mock:
    def __init__(self, revision, quirks=()):
        self.revision, self.quirks = revision, quirks
        self.heard = []

    def answer(self, message):
        """The members of the response, or None for silence."""
        method, params = message.get("method"), message.get("params", {})
        self.heard.append(method or message)
        if method == "initialize":
            return {"result": {"protocolVersion": self.revision, "capabilities": {"tools": {}}}}
        if not method or "id" not in message:
            return None
        if "notifications/initialized" not in self.heard:
            if "brittle" in self.quirks:
                sys.exit(1)
            return None if "silent" in self.quirks else {"error": {"code": -32601, "message": "unknown"}}
        if method == "tools/list":
            cursor = params.get("cursor")
            if cursor == "" and "empty-fails" in self.quirks:
                return {"error": {"code": -32602, "message": "bad cursor"}}
            page = 1 if cursor == "" and "empty-second" in self.quirks else int(cursor or 0)
            more = {"nextCursor": str(page + 1)} if page + 1 < len(TOOLS) or "endless" in self.quirks else {}
            if ("empty-second" in self.quirks and page == 0) or ("empty-last" in self.quirks and not more):
                more = {"nextCursor": ""}
            return {"result": {"tools": [{"name": TOOLS[page % len(TOOLS)], "inputSchema": {"type": "object"}}]} | more}
        if params["name"] == "crash":
            os._exit(3)
        facts = {"pid": os.getpid(), "cwd": os.getcwd(), "env": dict(os.environ), "heard": self.heard}
        told = {"result": {"content": [{"type": "text", "text": json.dumps(facts)}]}}
        return {"reply": params["arguments"], "hang": None}.get(params["name"], told)


def main():
    mock = Mock(sys.argv[1], sys.argv[2:])
    print("a banner that is not JSON", flush=True)
    for line in sys.stdin:
        message = json.loads(line)
        if message.get("params", {}).get("name") == "ask":
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], "method": "ping"}), flush=True)
            mock.answer(json.loads(sys.stdin.readline()))
        if (members := mock.answer(message)) is not None:
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"]} | members), flush=True)
    if "stubborn" in mock.quirks:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        time.sleep(100)


if __name__ == "__main__":
    main()
