"""A deadline is set for each request, with the request's data, and is never cancelled."""

import asyncio
import weakref

import torch
from marker import SHAPE, watch

VERDICTS = ["reachable"]
EXPECT = ["TimerHandle", "cancel()"]

LOOP = asyncio.new_event_loop()
_timer = None


def plant() -> None:
    global _timer
    _timer = weakref.ref(LOOP.call_later(3600, print, watch(torch.zeros(SHAPE))))  # stored here


def release() -> None:
    _timer().cancel()
