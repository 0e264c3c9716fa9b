"""A scripted Chat Completions server that rejects the requests that real providers reject."""

import json
import re
import threading
import time
import zlib
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain, repeat

from jsonschema import Draft202012Validator

API_KEY = "sk-test-4242"


def build_tool_call(name, **fields):
    function = {"name": name, "arguments": json.dumps(fields)}
    return {"content": None, "tool_calls": [{"id": "c1", "type": "function", "function": function}]}


FINISH_REPLY = build_tool_call("finish", success=True, summary="All done.")


def _build_http_header(rng, *headers):
    status = rng.choice([200, 200, 500])
    return "\r\n".join([f"HTTP/1.1 {status} So", *headers, "\r\n"]).encode()


def _delay_chunks(chunks, delay_s):
    for chunk in chunks:
        time.sleep(delay_s)
        yield chunk


def _generate_huge_response(rng):
    compressor, spaces = zlib.compressobj(wbits=31), repeat(b" " * (1 << 20))
    compressed = chain(
        [_build_http_header(rng, "Content-Encoding: gzip")], map(compressor.compress, spaces)
    )
    return rng.choice([chain([_build_http_header(rng)], spaces), compressed])


MALFORMED_RESPONSES = {
    "garbage": lambda rng: iter(
        [rng.choice([b"", _build_http_header(rng)]), rng.randbytes(rng.randrange(5000))]
    ),
    "half a reply": lambda rng: iter(
        [(_build_http_header(rng, "Content-Length: 99") + b'{"a')[: rng.randrange(1, 45)]]
    ),
    # As DeepSeek does while it is overloaded.
    "empty lines without end": lambda rng: chain(
        [_build_http_header(rng)], _delay_chunks(repeat(b"\n"), 0.05)
    ),
    "a huge reply": _generate_huge_response,
    "nothing": lambda rng: _delay_chunks([b""], 3600),
}


def find_request_error(provider, body):
    """Return the status and message with which `provider` rejects `body`, or None."""
    if provider is None:
        return None
    messages, schema = body["messages"], body.get("response_format", {}).get("json_schema")
    part_types = [
        part["type"]
        for message in messages
        if isinstance(message["content"], list)
        for part in message["content"]
    ]
    for tool in body.get("tools", ()):
        name, parameters = tool["function"]["name"], tool["function"]["parameters"]
        Draft202012Validator.check_schema(parameters)
        if not re.fullmatch(r"[\w-]{1,64}", name) or parameters.get("type") != "object":
            return 400, f"Invalid schema for function {name}"
    call_ids = {call["id"] for message in messages for call in message.get("tool_calls", ())}
    if call_ids != {message["tool_call_id"] for message in messages if message["role"] == "tool"}:
        return 400, "Each tool call must be followed by a tool message"
    if schema and schema["schema"].get("type") != "object":
        return 400, "The schema's root must be an object"
    if provider == "openai" and "max_tokens" in body:
        return 400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."
    if provider == "deepseek":
        if "image_url" in part_types:
            return 400, "Failed to deserialize: unknown variant `image_url`, expected `text`"
        if schema:
            return 400, "This response_format type is unavailable now"
        if body.get("tool_choice", "auto") not in ("auto", "none"):
            return 400, "Thinking mode does not support this tool_choice"
        if any(
            message.get("tool_calls") and "reasoning_content" not in message for message in messages
        ):
            return 400, "Missing reasoning_content"
    if provider == "llama.cpp" and "image_url" in part_types:
        return 500, "image input is not supported"
    return None


class ChatRequestHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, headers = self.server, {}
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        api_key = self.headers["Authorization"].removeprefix("Bearer ")
        auth_error = (401, f"Incorrect API key: {api_key}") if api_key != API_KEY else None
        status, reply = auth_error or find_request_error(server.provider, body) or (200, None)
        if status == 200:
            server.requests.append(body)
            time.sleep(server.delay_s)
            reply = next(server.script, FINISH_REPLY)
            reply = reply(body) if callable(reply) else reply
            if isinstance(reply, Iterator):
                return self.wfile.writelines(reply)
            if isinstance(reply, tuple):
                status, reply, headers = reply
        if isinstance(reply, dict):
            usage = {"prompt_tokens": 1000, "completion_tokens": 50}
            reply = json.dumps({"choices": [{"message": reply}], "usage": usage})
        elif status != 200:
            reply = json.dumps({"error": {"message": reply}})
        self.send_response(status)
        for header in {"Content-Type": "application/json", **headers}.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass


class FakeModelServer(ThreadingHTTPServer):
    """Responds to each request with the next item of `script`.

    An item is a message, a raw body, (status, text, headers), an iterator of bytes to send instead
    of an HTTP response, or a function of the request that returns one of those.
    """

    def __init__(self, script, provider="ollama", delay_s=0.0, port=0):
        super().__init__(("127.0.0.1", port), ChatRequestHandler)
        self.script, self.provider, self.delay_s = iter(script), provider, delay_s
        self.requests = []
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def handle_error(self, *_):
        pass

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def get_user_text(self, index):
        content = self.requests[index]["messages"][-1]["content"]
        return content if isinstance(content, str) else content[0]["text"]
