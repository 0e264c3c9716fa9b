"""HTTP server of the live page: loopback only, token in the path, same origin only."""

import atexit
import json
import logging
import secrets
import sys
import threading
from collections.abc import Mapping
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from typing import Annotated, Any, Protocol

from pydantic import AfterValidator, BaseModel, Field

from playgym.devices.keys import normalize_key_name
from playgym.envs.profile.fields import UnitInterval
from playgym.errors import UsageError
from playgym.replays.report import to_json_value
from playgym.vision.frame import Pixels
from playgym.vision.thumbnails import encode_jpeg

_STATIC_FILES = {
    "": ("page.html", "text/html"),
    "page.css": ("page.css", "text/css"),
    "page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Cache-Control": "no-store",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
}
_MAX_BODY_BYTES = 4096
_FRAME_TIMEOUT_S = 0.5
_FRAME_WIDTH_PX = 1280


class LiveView(Protocol):
    """The env-side interface that the server's request threads call."""

    stopped: bool

    def get_page_state(self) -> Mapping[str, Any]:
        """Return the JSON state of the page."""

    def wait_for_frame(self, timeout_s: float) -> Pixels | None:
        """Return the next frame, or the previous frame after `timeout_s`."""

    def set_paced(self, enabled: bool) -> None:
        """Enable or disable throttling to real time."""

    def set_takeover(self, enabled: bool) -> None:
        """Start or end a takeover."""

    def queue_input(self, held_keys: tuple[str, ...], position: tuple[float, float] | None) -> None:
        """Queue the held keys and the normalized pointer position."""


class _ControlRequest(BaseModel, extra="forbid"):
    stop: bool = False
    take_over: bool | None = None
    paced: bool | None = None
    held: tuple[Annotated[str, AfterValidator(normalize_key_name)], ...] | None = Field(
        None, max_length=16
    )
    point: tuple[UnitInterval, UnitInterval] | None = None


class _RequestHandler(BaseHTTPRequestHandler):
    server: "LiveViewServer"
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 10

    def _authorize_route(self) -> str | None:
        _, token, route = [*self.path.split("/", 2), "", ""][:3]
        host = self.headers.get("Host", "")
        # Accept any port, since a tunnel may remap it. Other host names indicate DNS rebinding.
        is_loopback = host.partition(":")[0] in ("127.0.0.1", "localhost")
        same_origin = self.headers.get("Origin", f"http://{host}") == f"http://{host}"
        if (
            is_loopback
            and same_origin
            and secrets.compare_digest(token.encode(), self.server.token)
        ):
            return route
        self._reject_request(HTTPStatus.FORBIDDEN)
        return None

    def _reject_request(self, status: HTTPStatus) -> None:
        self.close_connection = True
        self._send_body(status.phrase.encode(), "text/plain", status)

    def _send_body(
        self, body: bytes, content_type: str, status: HTTPStatus = HTTPStatus.OK
    ) -> None:
        self.send_response(status)
        for header in {
            **_HEADERS,
            "Content-Type": content_type,
            "Content-Length": str(len(body)),
        }.items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body)

    def _send_state(self) -> None:
        self._send_body(
            json.dumps(to_json_value(self.server.view.get_page_state())).encode(),
            "application/json",
        )

    def do_GET(self) -> None:
        if (route := self._authorize_route()) in _STATIC_FILES:
            file_name, content_type = _STATIC_FILES[route]
            self._send_body(
                files(__package__).joinpath(file_name).read_bytes(),
                f"{content_type}; charset=utf-8",
            )
        elif route == "state":
            self._send_state()
        elif route == "frame":
            rgb = self.server.view.wait_for_frame(_FRAME_TIMEOUT_S)
            self._send_body(self.server.encode_frame(rgb), "image/jpeg")
        elif route is not None:
            self._reject_request(HTTPStatus.NOT_FOUND)

    def do_POST(self) -> None:
        if (route := self._authorize_route()) is None:
            return None
        try:
            length = int(self.headers.get("Content-Length", ""))
            if route != "control" or not 0 <= length <= _MAX_BODY_BYTES:
                raise ValueError
            control = _ControlRequest.model_validate_json(self.rfile.read(length))
        except ValueError:
            return self._reject_request(HTTPStatus.BAD_REQUEST)
        view = self.server.view
        if control.take_over is not None:
            view.set_takeover(control.take_over)
        view.stopped |= control.stop
        if control.paced is not None:
            view.set_paced(control.paced)
        if control.held is not None:
            view.queue_input(control.held, control.point)
        return self._send_state()

    def log_message(self, format: str, *args: Any) -> None:
        """Disable the access log, since each line would contain the token."""


class LiveViewServer(ThreadingHTTPServer):
    """Serves one env's page on a background thread until `close`."""

    request_queue_size = 128  # if the listen backlog overflows, a client retries after 1 s

    def __init__(self, view: LiveView, port: int) -> None:
        try:
            super().__init__(("127.0.0.1", port), _RequestHandler)
        except (OSError, OverflowError) as error:
            raise UsageError(
                f"Cannot listen on port {port}: {error}", hint="Choose another port."
            ) from None
        self.view, self.token = view, secrets.token_urlsafe(24).encode()
        self.url = f"http://127.0.0.1:{self.server_port}/{self.token.decode()}/"
        self._encode_lock, self._closed = threading.Lock(), False
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()
        atexit.register(self.close)

    def encode_frame(self, rgb: Pixels | None) -> bytes:
        """Return a JPEG, or b"" once closed: a thread inside OpenCV at exit aborts Python."""
        with self._encode_lock:
            return b"" if rgb is None or self._closed else encode_jpeg(rgb, _FRAME_WIDTH_PX)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """Log a request's exception, unless it is a client disconnect."""
        if not isinstance(sys.exception(), OSError):
            logging.getLogger(__name__).exception("A live page request failed")

    def close(self) -> None:
        """Stop listening, and invalidate the token for connections that are still open."""
        atexit.unregister(self.close)
        with self._encode_lock:
            self.token, self._closed = secrets.token_bytes(), True
        self.shutdown()
        self.server_close()
