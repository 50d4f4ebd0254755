"""Saves a series with a leak, warm-up, a cache, a sawtooth and a leak in native code."""

import collections
import ctypes

import numpy as np

import heapgraph

MIB = 2**20
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p
table, cache, batch = [], collections.deque(maxlen=4), []


class Trainer:
    def __init__(self):
        self.history = []

    def step(self, number):
        self.history.append(np.ones(2 * MIB, np.uint8))
        if number % 2:  # so that the list is reached from another frame each time
            save(number)


def save(number):
    heapgraph.snapshot_in_background(f"series/{number:02}.heapgraph").result()


def main():
    trainer = Trainer()
    for number in range(9):
        table[:] = [np.ones(30 * MIB, np.uint8)] * (number > 0)
        cache.append(np.ones(3 * MIB, np.uint8))
        batch[number % 3 :] = [np.ones(5 * MIB, np.uint8)]
        ctypes.memset(libc.malloc(MIB * 3 // 2), 1, MIB * 3 // 2)
        trainer.step(number)
        if not number % 2:
            save(number)


main()
