"""An unloaded engine lives on in its background task, which waits in an async generator for work."""

import asyncio

import torch
from marker import SHAPE, watch

VERDICTS = ["reachable"]
EXPECT = ["Task", "pump", "kv_pages", "cancel()"]

LOOP = asyncio.new_event_loop()


class Engine:
    def __init__(self):
        self.kv_pages = watch(torch.ones(SHAPE))
        self.task = asyncio.create_task(self.pump())  # stored here

    async def jobs(self):
        while True:
            yield await asyncio.sleep(3600)

    async def pump(self):
        async for _ in self.jobs():
            pass


async def load_and_unload():
    Engine()
    await asyncio.sleep(0)


def plant() -> None:
    LOOP.run_until_complete(load_and_unload())


def release() -> None:
    for task in asyncio.all_tasks(LOOP):
        task.cancel()
    LOOP.run_until_complete(asyncio.sleep(0.01))
