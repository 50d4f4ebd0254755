"""An asyncio service that answers requests in tasks, each with a timeout."""

import asyncio

import clock
import numpy

weights, running = numpy.random.rand(128, 128), set()


async def answer(features):
    await asyncio.wait_for(asyncio.sleep(0.01), timeout=30)
    return features @ weights


async def serve():
    while not clock.is_over():
        task = asyncio.create_task(answer(numpy.random.rand(8, 128)))
        running.add(task)  # or here
        task.add_done_callback(running.discard)  # mistake: pass
        await asyncio.sleep(0.002)


asyncio.run(serve())
