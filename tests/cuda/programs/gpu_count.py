"""Prints the number of GPUs."""

import ctypes

import driver

count = ctypes.c_int()
assert not driver.cuda.cuInit(0) and not driver.cuda.cuDeviceGetCount(ctypes.byref(count))
print(count.value)
