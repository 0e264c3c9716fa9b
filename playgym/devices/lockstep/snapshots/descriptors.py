"""Save and restore file offsets, and the unread data of sockets, pipes and eventfds."""

import ctypes
import os
import select
import socket
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from playgym.devices.lockstep.snapshots.errors import SnapshotError

_PIDFD_OPEN, _PIDFD_GETFD = 434, 438
_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY, _UDIAG_SHOW_PEER, _UNIX_DIAG_PEER = 4, 20, 4, 2
_CHANNEL_PREFIXES = ("socket:", "pipe:", "anon_inode:[eventfd]")
_READ_BYTES = 1 << 20
_libc = ctypes.CDLL(None, use_errno=True)


@dataclass(frozen=True, slots=True)
class DescriptorState:
    """The descriptors of one process.

    Attributes:
        links: The target of each descriptor in /proc/PID/fd.
        offsets: The offset of each open file.
        unread: The data that is queued on each socket, pipe and eventfd.
    """

    links: dict[int, str]
    offsets: dict[int, int]
    unread: dict[int, bytes]


@contextmanager
def borrow_descriptor(pid: int, number: int) -> Iterator[int]:
    """Yield a duplicate of another process's descriptor (see pidfd_getfd(2))."""
    duplicate = pidfd = _libc.syscall(_PIDFD_OPEN, pid, 0)
    if pidfd >= 0:
        duplicate = _libc.syscall(_PIDFD_GETFD, pidfd, number, 0)
        os.close(pidfd)
    if duplicate < 0:
        raise SnapshotError(f"pidfd_getfd failed: {os.strerror(ctypes.get_errno())}")
    try:
        yield duplicate
    finally:
        os.close(duplicate)


def read_links(pid: int) -> dict[int, str]:
    """Return the target of each descriptor."""
    with os.scandir(f"/proc/{pid}/fd") as entries:
        return {int(entry.name): os.readlink(entry) for entry in entries}  # noqa: PTH115


def _drain_channel(descriptor: int) -> bytes:
    poll, data = select.poll(), b""
    poll.register(descriptor, select.POLLIN)
    while (
        (events := poll.poll(0))
        and events[0][1] & select.POLLIN
        and (chunk := os.read(descriptor, _READ_BYTES))
    ):
        data += chunk
    return data


def _find_peer_link(link: str) -> str:
    """Return the link of the other end of a Unix socket (see sock_diag(7))."""
    inode = int(link.removeprefix("socket:[").removesuffix("]"))
    body = struct.pack("=BxxxIIIq", socket.AF_UNIX, 0xFFFFFFFF, inode, _UDIAG_SHOW_PEER, -1)
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as netlink:
        netlink.send(struct.pack("=IHH8x", 16 + len(body), _SOCK_DIAG_BY_FAMILY, 1) + body)
        reply = netlink.recv(256)
    kind, attribute, peer_inode = struct.unpack_from("=4xH28xHI", reply.ljust(40))
    is_found = (kind, attribute) == (_SOCK_DIAG_BY_FAMILY, _UNIX_DIAG_PEER)
    return f"socket:[{peer_inode}]" if is_found else ""


def _find_socket_writer(link: str, links_by_pid: Mapping[int, dict[int, str]]) -> tuple[int, int]:
    peer_link = _find_peer_link(link)
    for pid, links in links_by_pid.items():
        for number, candidate in links.items():
            if candidate == peer_link:
                return pid, number
    raise SnapshotError("it has unread data from another program")


def _refill_channel(
    pid: int, number: int, data: bytes, links_by_pid: Mapping[int, dict[int, str]]
) -> None:
    link = links_by_pid[pid][number]
    if link.startswith("pipe:"):
        with open(f"/proc/{pid}/fd/{number}", "wb") as pipe:  # noqa: PTH123
            pipe.write(data)
        return
    writer = _find_socket_writer(link, links_by_pid) if "socket" in link else (pid, number)
    with borrow_descriptor(*writer) as descriptor:
        if os.write(descriptor, data) != len(data):
            raise SnapshotError("a socket's unread data cannot be queued again")


def _peek_socket(descriptor: int) -> bytes:
    channel = socket.socket(fileno=descriptor)
    try:
        if channel.family in (socket.AF_INET, socket.AF_INET6):
            raise SnapshotError("it has a network socket")
        data = channel.recv(_READ_BYTES, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        if data and channel.type != socket.SOCK_STREAM:
            raise SnapshotError("it has unread datagrams")
    except OSError:  # it has no data, or is not connected
        return b""
    finally:
        channel.detach()
    return data


def save_descriptors(pid: int, links_by_pid: Mapping[int, dict[int, str]]) -> DescriptorState:
    """Return the state of a stopped process's descriptors, and leave them unchanged."""
    state = DescriptorState(links_by_pid[pid], {}, {})
    for number, link in state.links.items():
        if link.startswith(_CHANNEL_PREFIXES):
            with borrow_descriptor(pid, number) as descriptor:
                is_socket = link.startswith("socket:")
                data = (_peek_socket if is_socket else _drain_channel)(descriptor)
            if data and is_socket:
                _find_socket_writer(link, links_by_pid)
            elif data:
                _refill_channel(pid, number, data, links_by_pid)
            state.unread[number] = data
        elif link.startswith("/") and os.path.isfile(f"/proc/{pid}/fd/{number}"):  # noqa: PTH113
            with borrow_descriptor(pid, number) as descriptor:
                state.offsets[number] = os.lseek(descriptor, 0, os.SEEK_CUR)
    return state


def restore_descriptors(
    pid: int, state: DescriptorState, links_by_pid: Mapping[int, dict[int, str]]
) -> None:
    """Restore the offsets and the unread data. The process must have the same descriptors."""
    for number, offset in state.offsets.items():
        with borrow_descriptor(pid, number) as descriptor:
            os.lseek(descriptor, offset, os.SEEK_SET)
    for number, data in state.unread.items():
        with borrow_descriptor(pid, number) as descriptor:
            _drain_channel(descriptor)
        if data:
            _refill_channel(pid, number, data, links_by_pid)
