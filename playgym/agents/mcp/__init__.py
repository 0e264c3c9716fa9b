"""An MCP server for one env."""

import asyncio
import base64
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from playgym.agents.background_runner import Runner
from playgym.agents.mcp.stdio_transport import StdioTransport
from playgym.agents.mcp.tool_handlers import CALL_TIMEOUT_S, ToolDispatcher
from playgym.agents.prompt_context import load_playbook
from playgym.errors import PlaygymError, require_extra
from playgym.wrappers import GoalWrapper

__all__ = ["serve_stdio"]

_MAX_CONCURRENT_CALLS = 256
_log = logging.getLogger(__name__)


def _format_error(error: Exception) -> str:
    if not isinstance(error, PlaygymError):
        _log.error("A tool failed", exc_info=error)
        error = PlaygymError(repr(error), hint="Call start, or tell the user.")
    details = {"code": error.code, "message": error.message, "hint": error.hint}
    return json.dumps({"error": details | {"retryable": error.retryable}}, ensure_ascii=False)


def serve_stdio(env: GoalWrapper) -> None:
    """Serve on standard input and output until the host disconnects."""
    with require_extra("mcp"):
        from mcp import types
        from mcp.server.lowlevel import Server
        from mcp.server.stdio import stdio_server

    async def list_tools(*_: Any) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(**dispatcher.describe_tool(command_type))
                for command_type in dispatcher.command_types
            ]
        )

    def handle_call(
        call: types.CallToolRequestParams, cancel_event: threading.Event
    ) -> types.CallToolResult:
        try:
            with runner.cancellable(cancel_event):
                text, jpeg_images = dispatcher.call_tool(call.name, call.arguments or {})
        except Exception as error:
            error_content = types.TextContent(text=_format_error(error))
            return types.CallToolResult(content=[error_content], is_error=True)
        encoded_images = (base64.b64encode(image).decode() for image in jpeg_images)
        images = (types.ImageContent(data=data, mime_type="image/jpeg") for data in encoded_images)
        return types.CallToolResult(content=[types.TextContent(text=text), *images])

    async def call_tool(_: Any, call: types.CallToolRequestParams) -> types.CallToolResult:
        loop, cancel_event = asyncio.get_running_loop(), threading.Event()
        try:
            return await loop.run_in_executor(executor, handle_call, call, cancel_event)
        except asyncio.CancelledError:  # notifications/cancelled, a disconnect or a signal
            cancel_event.set()
            raise

    async def run_server(transport: Any) -> None:
        async with stdio_server(transport, transport) as (read_stream, write_stream):
            await server.run(read_stream, write_stream, server.create_initialization_options())

    playbook = load_playbook(env, compact=True)
    server = Server(
        "playgym", instructions=playbook, on_list_tools=list_tools, on_call_tool=call_tool
    )
    server.middleware.clear()  # OpenTelemetry's, which costs time even with no exporter
    with (
        StdioTransport() as transport,
        ThreadPoolExecutor(_MAX_CONCURRENT_CALLS) as executor,  # closing the runner unblocks it
        Runner(env, patience_s=CALL_TIMEOUT_S, share_desktop=True) as runner,
    ):
        dispatcher = ToolDispatcher(runner)
        asyncio.run(run_server(transport))
