"""`diagnose(step)` and `assert_no_leak(cycles=True)`, on steps whose growth is known."""

import json

from support import needs_torch, run_python

REPORT = """
def report(step):
    diagnosis = heapgraph.diagnose(step)
    print(json.dumps(diagnosis.to_dict() | {"text": str(diagnosis), "collects": gc.isenabled()}))
"""


def diagnoses(source, tmp_path):
    """Run a program that calls `report` on some steps, and return their diagnoses as dicts."""
    (tmp_path / "steps.py").write_text(f"import gc, heapgraph, json{REPORT}{source}")
    imports = "import heapgraph, torch" if "torch" in source else "import heapgraph"
    output = run_python(f"{imports}\nimport steps", cwd=tmp_path).stdout
    return list(map(json.loads, output.splitlines()))


def first_source_line(diagnosis):
    problem = diagnosis["problems"][0]
    return problem["source"][problem["lines"][0]]


def test_leaks_garbage_and_growth_that_is_no_problem(tmp_path):
    source = """
import asyncio, collections, numpy
class Net:
    def __init__(self):
        self.weights = numpy.ones(2**16, numpy.uint8)
nets, numbers, recent, loop = [], [], collections.deque(maxlen=5000), asyncio.new_event_loop()
def leak():
    nets.append(Net())
def litter():
    net = Net()
    net.itself = net
def harmless():
    numbers.append(1.5 * len(numbers))
    recent.append(Net())
    loop.call_later(60, print)
for step in (leak, litter, harmless):
    report(step)
"""
    leak, litter, harmless = diagnoses(source, tmp_path)
    for found, kind in ((leak, "leak"), (litter, "garbage")):
        (problem,) = found["problems"]
        assert (problem["kind"], problem["bytes_per_call"], found["collects"]) == (
            kind,
            2**16,
            True,
        )
    assert first_source_line(leak) == "nets.append(Net())"
    assert "Net are alive, one more for each call" in leak["text"]
    assert first_source_line(litter) == "net.itself = net"
    assert harmless["verdict"] == "healthy" and "at most 5,000 entries" in harmless["text"]


def test_an_object_that_grows_by_itself_gets_the_line_that_adds_to_it(tmp_path):
    source = """
labels = []
def classify():
    labels.extend([1] * 10_000)
report(classify)
"""
    (found,) = diagnoses(source, tmp_path)
    assert first_source_line(found) == "labels.extend([1] * 10_000)"


def test_a_native_leak_has_no_holder_and_a_large_one_is_called_seldom(tmp_path):
    source = """
import ctypes, numpy
libc, kept = ctypes.CDLL(None), []
libc.malloc.restype = ctypes.c_void_p
report(lambda: ctypes.memset(libc.malloc(50_000), 1, 50_000))
report(lambda: kept.append(numpy.empty(2**26, numpy.uint8).fill(1) or numpy.ones(2**22)))
"""
    native, large = diagnoses(source, tmp_path)
    (problem,) = native["problems"]
    assert problem["holder"] is None and 45_000 < problem["bytes_per_call"] < 55_000
    assert large["problems"][0]["bytes_per_call"] == 2**25 and large["calls"] <= 12


@needs_torch
def test_a_training_step_is_healthy_until_it_stores_its_loss(tmp_path):
    source = """
import torch
model, losses = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.Tanh()), []
def train():
    model.zero_grad()
    loss = model(torch.ones(8, 64)).sum()
    loss.backward()
    return loss
def healthy():
    losses.append(train().item())
def leaking():
    losses.append(train())
report(healthy)
report(leaking)
"""
    healthy, leaking = diagnoses(source, tmp_path)
    assert (healthy["verdict"], healthy["savings"], leaking["problem_count"]) == ("healthy", [], 1)
    assert first_source_line(leaking) == "losses.append(train())"
    assert "item()" in leaking["problems"][0]["advice"]


def test_the_assertion_fails_on_garbage_only_if_asked_and_passes_a_filling_container():
    output = run_python("""
        import collections, heapgraph, numpy
        recent = collections.deque(maxlen=5000)
        def litter():
            state = {"weights": numpy.ones(100)}
            state["itself"] = state
        heapgraph.assert_no_leak(litter, 5)
        heapgraph.assert_no_leak(lambda: recent.append(numpy.ones(100)), 5, cycles=True)
        try:
            heapgraph.assert_no_leak(litter, 5, cycles=True)
        except heapgraph.LeakError as error:
            print(error)
    """)
    assert "+800 B per call" in output.stdout and "['itself']" in output.stdout


def test_a_worker_that_grows_with_each_step_is_a_leak(tmp_path):
    source = """
import concurrent.futures, multiprocessing
KEPT = []
def work(keeps):
    KEPT[:] = [*KEPT * keeps, b"x" * 2**20]
def run():
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        for keeps in (False, True):
            step = lambda: pool.submit(work, keeps).result()
            report(step)
            try:
                heapgraph.assert_no_leak(step, 20)
            except heapgraph.LeakError as error:
                print(json.dumps(str(error)))
"""
    (tmp_path / "steps.py").write_text(f"import gc, heapgraph, json{REPORT}{source}")
    output = run_python("import heapgraph\nimport steps; steps.run()", cwd=tmp_path).stdout
    level, growing, message = map(json.loads, output.splitlines())
    assert level["verdict"] == "healthy" and "Child processes have gained" in growing["text"]
    assert abs(growing["problems"][0]["bytes_per_call"] / 2**20 - 1) < 0.1
    assert message.startswith("Child processes grew in each of 3 rounds of 20 calls")
