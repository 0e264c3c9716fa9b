"""An MCP host without the SDK, which can also send invalid messages."""

import json
import subprocess
import sys
from itertools import count

INITIALIZE_PARAMS = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "host", "version": "1"},
}


class McpHost(subprocess.Popen):
    """Starts `playgym mcp` and performs the initialization handshake."""

    def __init__(self, *arguments, stderr=None):
        command = [sys.executable, "-m", "playgym", "mcp", *map(str, arguments)]
        super().__init__(
            command, 1 << 20, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr
        )
        self._ids = count(1)
        self.call_method("initialize", **INITIALIZE_PARAMS)
        self.write(b'{"jsonrpc": "2.0", "method": "notifications/initialized"}\n')

    def write(self, data):
        self.stdin.write(data)
        self.stdin.flush()

    def send(self, method, **fields):
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": fields}
        self.write(json.dumps(request).encode() + b"\n")
        return request["id"]

    def call_method(self, method, **fields):
        request_id = self.send(method, **fields)
        while (response := json.loads(self.stdout.readline())).get("id") != request_id:
            pass
        return response["result"]

    def call_tool(self, tool, /, **fields):
        return json.loads(
            self.call_method("tools/call", name=tool, arguments=fields)["content"][0]["text"]
        )
