"""A pygame program that limits its frame rate as `argv[1]` selects, and displays its input.

The top and bottom stripes encode its tick count as a colour, and the middle one the number of ticks
for which the right arrow was down. It logs input events to events.jsonl.
"""

import asyncio
import ctypes
import json
import os
import random
import select
import signal
import struct
import sys
import threading
import time
from importlib import import_module
from pathlib import Path

import pygame

FPS = 50
FRAME_S = 1 / FPS
pacing = sys.argv[1]
pygame.display.init()
flags = pygame.OPENGL if pacing == "opengl" else 0
screen = pygame.display.set_mode((160, 120), flags)
stripes = [pygame.Rect(0, top, 160, 40) for top in (0, 40, 80)]
log_descriptor = os.open("events.jsonl", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
tick_count = held_tick_count = 0
Path("environment.json").write_text(json.dumps(dict(os.environ)))


def handle_event(event):
    if event.type != pygame.USEREVENT:
        fields = {k: v for k, v in event.dict.items() if isinstance(v, int | tuple)}
        fields |= {"type": pygame.event.event_name(event.type), "tick": tick_count}
        os.write(log_descriptor, json.dumps(fields).encode() + b"\n")
    if event.type == pygame.MOUSEBUTTONDOWN and event.button == pygame.BUTTON_MIDDLE:
        pygame.mouse.set_relative_mode(True)


def update_state():
    global tick_count, held_tick_count
    for event in pygame.event.get():
        handle_event(event)
    keys = pygame.key.get_pressed()
    tick_count += 1
    held_tick_count += keys[pygame.K_RIGHT]
    if keys[pygame.K_x]:
        sys.exit("crashed on purpose")
    while keys[pygame.K_h]:
        pass


def get_stripe_colours():
    return [
        (count % 256, count // 256 % 256, 200)
        for count in (tick_count, held_tick_count, tick_count)
    ]


def draw_frame():
    for stripe, colour in zip(stripes, get_stripe_colours(), strict=True):
        screen.fill(colour, stripe)
    pygame.display.flip()


def draw_in_parts():
    for stripe, colour in zip(stripes, get_stripe_colours(), strict=True):
        screen.fill(colour, stripe)
        pygame.display.update(stripe)
        burn_cpu(2000)


def draw_with_opengl():
    gl = ctypes.CDLL("libGL.so.1")
    gl.glEnable(0x0C11)  # GL_SCISSOR_TEST
    for stripe, colour in zip(stripes, get_stripe_colours(), strict=True):
        gl.glScissor(*stripe)
        gl.glClearColor(*(ctypes.c_float(channel / 255) for channel in (*colour, 255)))
        gl.glClear(0x4000)
    pygame.display.flip()


def burn_cpu(iteration_count):
    return sum(range(iteration_count))


def run_loop(wait, draw_frame=draw_frame):
    while True:
        update_state()
        draw_frame()
        wait()


def run_catch_up_loop(wait, always_draw=False):
    start = time.monotonic()
    while True:
        pending_ticks = int((time.monotonic() - start) * FPS) - tick_count
        for _ in range(pending_ticks):
            update_state()
        if pending_ticks or always_draw:
            draw_frame()
        wait()


def run_with_deadlines():
    deadline = time.monotonic()
    while True:
        update_state()
        draw_frame()
        deadline += FRAME_S
        time.sleep(max(0, deadline - time.monotonic()))


def run_with_two_sleeps():
    while True:
        time.sleep(0.6 * FRAME_S)
        update_state()
        draw_frame()
        time.sleep(0.4 * FRAME_S)


def run_with_sdl_timer():
    pygame.time.set_timer(pygame.USEREVENT, 1000 // FPS)
    while True:
        handle_event(event := pygame.event.wait())
        if event.type == pygame.USEREVENT:
            update_state()
            draw_frame()


def run_with_interval_timer():
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.setitimer(signal.ITIMER_REAL, FRAME_S, FRAME_S)
    run_loop(signal.pause)


def run_with_timerfd(absolute):
    libc = ctypes.CDLL(None)
    timer = libc.timerfd_create(time.CLOCK_MONOTONIC, 0)
    frame_ns = 10**9 // FPS
    first_expiration = divmod(absolute * time.monotonic_ns() + frame_ns, 10**9)
    libc.timerfd_settime(timer, absolute, struct.pack("4q", 0, frame_ns, *first_expiration), None)
    run_loop(lambda: os.read(timer, 8))


async def run_with_asyncio():
    while True:
        update_state()
        draw_frame()
        await asyncio.sleep(FRAME_S - 0.0005)  # asyncio rounds up to a millisecond


def run_with_worker():
    def draw_after_the_worker():
        worker = threading.Thread(target=burn_cpu, args=(random.choice([1, 300_000]),))
        worker.start()
        worker.join()
        draw_frame()

    run_loop(lambda: clock.tick(FPS), draw_after_the_worker)


def run_with_busy_process():
    if os.fork() == 0:
        while True:
            pass
    run_loop(lambda: clock.tick(FPS))


def run_with_countdown():
    def count_seconds():
        global held_tick_count
        while True:
            time.sleep(0.5)
            unset_event.wait(0.5)
            held_tick_count += 1

    threading.Thread(target=count_seconds, daemon=True).start()
    run_loop(lambda: clock.tick(FPS))


def run_with_daemon():
    if os.fork() == 0:
        os.setsid()
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        if os.fork() == 0:
            signal.pause()
        os._exit(0)
    run_loop(lambda: clock.tick(FPS))


def run_with_changing_resources():
    """Map and unmap memory, extend the heap, write files and draw random numbers as it plays."""
    blocks = []

    def change_resources():
        global held_tick_count
        blocks.append(bytearray(os.urandom(1)) * (300_000 if tick_count % 2 else 50_000))
        if tick_count % 23 == 0:
            blocks.clear()
        if tick_count == 100:
            import_module("_bz2").BZ2Compressor()
        if tick_count > 100:
            sys.modules["_bz2"].BZ2Compressor(1).flush()
        with (
            Path("/dev/urandom").open("rb") as device,
            Path(f"{tick_count % 40}").open("ab") as file,
        ):
            file.write(device.read(1))
        written = sum(sum(path.read_bytes()) for path in Path().glob("[0-9]*"))
        held_tick_count = (
            written + sum(block[-1] for block in blocks) + id(blocks) // 4096
        ) % 65536
        clock.tick(FPS)

    run_loop(change_resources)


def run_with_late_thread():
    def start_thread():
        if tick_count == 100:
            threading.Thread(target=unset_event.wait).start()
        clock.tick(FPS)

    run_loop(start_thread)


def run_with_pid():
    global held_tick_count
    held_tick_count = os.getpid()
    run_loop(lambda: clock.tick(FPS))


def run_polling_at_half_rate():
    """Poll until every second frame. With the right arrow down, poll 900 times in each frame."""
    deadline = time.monotonic()
    while True:
        update_state()
        draw_frame()
        if pygame.key.get_pressed()[pygame.K_RIGHT]:
            clock.tick(FPS)
            for _ in range(900):
                select.select([], [], [], 0)
            continue
        deadline += 2 * FRAME_S
        while time.monotonic() < deadline:
            select.select([], [], [], 0)


def run_limited_then_unlimited():
    run_loop(lambda: held_tick_count < 20 and clock.tick(FPS))


clock = pygame.time.Clock()
unset_event = threading.Event()
empty_pipe, _ = os.pipe()
poller = select.poll()
poller.register(empty_pipe)

PACINGS = {
    "tick": lambda: run_loop(lambda: clock.tick(FPS)),
    "busy_tick": lambda: run_loop(lambda: clock.tick_busy_loop(FPS)),
    "sleep": lambda: run_loop(lambda: time.sleep(FRAME_S)),
    "short_sleep": lambda: run_loop(lambda: time.sleep(0.002)),
    "long_sleep": lambda: run_loop(lambda: time.sleep(1.05 * FRAME_S)),
    "two_sleeps": run_with_two_sleeps,
    "schedule": run_with_deadlines,
    "catch_up": lambda: run_catch_up_loop(lambda: time.sleep(0.001)),
    "catch_up_spinning": lambda: run_catch_up_loop(lambda: None),
    "catch_up_pumping": lambda: run_catch_up_loop(pygame.event.pump),
    "catch_up_free": lambda: run_catch_up_loop(lambda: None, always_draw=True),
    "free": lambda: run_loop(lambda: None),
    "opengl": lambda: run_loop(lambda: None, draw_with_opengl),
    "parts": lambda: run_loop(lambda: clock.tick(FPS), draw_in_parts),
    "select": lambda: run_loop(
        lambda: select.select([empty_pipe], [], [], FRAME_S)[0] and sys.exit()
    ),
    "empty_select": lambda: run_loop(lambda: select.select([], [], [], FRAME_S)),
    "poll": lambda: run_loop(lambda: poller.poll(1000 // FPS)),
    "short_poll": lambda: run_loop(lambda: poller.poll(1)),
    "event_wait": lambda: run_loop(lambda: unset_event.wait(FRAME_S)),
    "asyncio": lambda: asyncio.run(run_with_asyncio()),
    "sdl_timer": run_with_sdl_timer,
    "interval_timer": run_with_interval_timer,
    "timerfd": lambda: run_with_timerfd(absolute=False),
    "timerfd_absolute": lambda: run_with_timerfd(absolute=True),
    "worker": run_with_worker,
    "busy_process": run_with_busy_process,
    "countdown": run_with_countdown,
    "daemon": run_with_daemon,
    "resources": run_with_changing_resources,
    "late_thread": run_with_late_thread,
    "pid": run_with_pid,
    "half_rate_polling": run_polling_at_half_rate,
    "paced_then_free": run_limited_then_unlimited,
}
PACINGS[pacing]()
