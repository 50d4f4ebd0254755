"""A job without torch whose extension leaks on the GPU."""

import time

import driver

driver.open_context()
for _ in range(160):
    driver.allocate(2)
    time.sleep(0.05)
