"""A scripted model on loopback, for Anthropic's Messages API and OpenAI's Responses API.

A script is a list of steps. A string is a shell command, which goes to whichever shell tool the agent offers. A Tool is
a call of any other. A function is called when its turn comes, while the agent waits. After the last step the model says
DONE. It also does so when a function raises, and keeps the exception as its `failure`.
"""

import json
import secrets
import threading
from dataclasses import dataclass
from urllib.parse import urlsplit

from support.servers import Handler

DONE = "The script has ended."


@dataclass
class Tool:
    name: str
    arguments: dict | str  # text, for a tool that takes no JSON


@dataclass
class Call:
    id: str
    tool: Tool
    result: str | None = None
    is_error: bool = False


def in_codex(name, arguments):
    """Codex's model calls its tools from JavaScript. The result is a line of JSON, then a command's output."""
    call = f"const result = await tools.{name}({json.dumps(arguments)});"
    return Tool("exec", call + 'text(JSON.stringify({...result, output: undefined}) + "\\n" + (result.output ?? ""));')


SHELL_TOOLS = {
    "Bash": lambda command: Tool("Bash", {"command": command}),
    "exec": lambda command: in_codex("exec_command", {"cmd": command, "yield_time_ms": 30000}),
    "exec_command": lambda command: Tool("exec_command", {"cmd": command, "yield_time_ms": 30000}),
}


def tools_in(holder):
    """The names of the tools that a request offers. They may be in namespaces, and among its input."""
    for tool in holder.get("tools", []):
        yield tool.get("name")
        yield from tools_in(tool)
    for item in holder.get("input", []):
        if item.get("type") == "additional_tools":
            yield from tools_in(item)


def text_of(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content or [])


class Model:
    """`keys` holds each credential that came, `bodies` each request of the conversation, and `calls` each tool call."""

    def __init__(self):
        self.port = None
        self.steps = []
        self.calls = []
        self.keys = set()
        self.bodies = []
        self.failure = None
        self.lock = threading.Lock()

    def script(self, *steps):
        self.steps = list(steps)
        self.calls = []

    @property
    def results(self):
        """What the agent answered to each call of the current script."""
        return [call.result for call in self.calls]

    def note_result(self, call_id, content, is_error=False):
        for call in self.calls:
            if call.id == call_id and call.result is None:
                call.result, call.is_error = text_of(content), is_error

    def next_call(self, body):
        """None ends the turn. A request with no shell tool is an aside, such as for a title, and takes no step."""
        offered = set(tools_in(body))
        shell = next((name for name in SHELL_TOOLS if name in offered), None)
        if not shell:
            return None
        self.bodies.append(body)
        while self.steps and callable(self.steps[0]):
            try:
                self.steps.pop(0)()
            except Exception as error:  # Raised here, it would only make the agent try again.
                self.failure, self.steps = error, []
        if not self.steps:
            return None
        step = self.steps.pop(0)
        if isinstance(step, str):
            step = SHELL_TOOLS[shell](step)
        self.calls.append(Call(f"call_{secrets.token_hex(8)}", step))
        return self.calls[-1]

    def messages(self, body):
        for message in body["messages"]:
            for part in message["content"] if isinstance(message["content"], list) else []:
                if part["type"] == "tool_result":
                    self.note_result(part["tool_use_id"], part.get("content"), part.get("is_error", False))
        if call := self.next_call(body):
            block = {"type": "tool_use", "id": call.id, "name": call.tool.name, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.tool.arguments)}
        else:
            block, delta = {"type": "text", "text": ""}, {"type": "text_delta", "text": DONE}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{secrets.token_hex(8)}", "type": "message", "role": "assistant", "model": body["model"]}
        return [
            {"type": "message_start", "message": message | {"content": [], "usage": usage}},
            {"type": "content_block_start", "index": 0, "content_block": block},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
            {"type": "message_stop"},
        ]

    def responses(self, body):
        for item in body["input"]:
            if item.get("type", "").endswith("_call_output"):
                self.note_result(item["call_id"], item["output"])
        if not (call := self.next_call(body)):
            item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": DONE}]}
        elif isinstance(call.tool.arguments, str):
            item = {"type": "custom_tool_call", "call_id": call.id, "name": call.tool.name}
            item["input"] = call.tool.arguments
        else:
            item = {"type": "function_call", "call_id": call.id, "name": call.tool.name}
            item["arguments"] = json.dumps(call.tool.arguments)
        response = {"id": f"resp_{secrets.token_hex(8)}"}
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        return [
            {"type": "response.created", "response": response},
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed", "response": response | {"usage": usage}},
        ]


class ModelHandler(Handler):
    """Serves the Model at `server.model`."""

    def dispatch(self):
        model = self.server.model
        body = b"".join(self.body_pieces())
        key = self.headers["X-Api-Key"] or (self.headers["Authorization"] or "").removeprefix("Bearer ")
        answer = {"/v1/messages": model.messages, "/v1/responses": model.responses}.get(urlsplit(self.path).path)
        if key:
            model.keys.add(key)
        if self.headers["Upgrade"]:
            self.reply(b"", 426)
        elif not answer or self.command != "POST":
            self.reply(b"{}", 200 if self.command == "HEAD" else 404, [("Content-Type", "application/json")])
        else:
            with model.lock:
                events = answer(json.loads(body))
            pieces = (f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode() for event in events)
            self.stream(pieces, [("Content-Type", "text/event-stream")])
