"""Scores `heapgraph diagnose` on the realistic jobs of benchmarks/jobs, healthy and with a mistake.

A job's line that ends in `# mistake: CODE` is replaced by that code to make it leak. The diagnosis
must then have that line among its first three, or one that ends in `# or here`. It also checks that
the other commands and `assert_no_leak` agree. jax_training needs `.envs/arrays/site-packages` on
PYTHONPATH.
"""

import argparse
import itertools
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

JOBS = Path(__file__).with_name("jobs")
MISTAKE = re.compile(r"(?m)^( *).*  # mistake: (.*)$")
SNAPSHOTS = "heapgraph-snapshots"
# In a round of the assertion. Its default is slow for most, but a round must span an epoch.
USUAL_CALLS, CALLS = 30, {"lightning_validation": 100}
STATUSES = {"healthy": 0, "problems": 1}


def heapgraph(folder: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    command = [sys.executable, "-m", "heapgraph", *arguments]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)


def disagreeing(folder: Path, diagnosis: dict) -> list[str]:
    """List the commands whose result on a job's snapshots is not that of its diagnosis."""
    wrong = [
        name
        for name in ("summary", "timeline")
        if json.loads(heapgraph(folder, name, SNAPSHOTS, "--json").stdout)["verdict"]
        != diagnosis["verdict"]
    ]
    gate = heapgraph(folder, "diff", SNAPSHOTS, "--fail-above", "1MiB")
    wrong += [] if gate.returncode == STATUSES[diagnosis["verdict"]] else ["diff"]
    heapgraph(folder, "report", SNAPSHOTS, "-o", "report.html")
    shows_problem = 'class="finding problem"' in (folder / "report.html").read_text()
    return wrong + ([] if shows_problem == bool(diagnosis["problems"]) else ["report"])


def asserted_verdict(name: str, folder: Path) -> str:
    """Run a job under `assert_no_leak`, as clock.py describes, and return the worst verdict."""
    environment = os.environ | {"ASSERTED_CALLS": str(CALLS.get(name, USUAL_CALLS))}
    command = [sys.executable, f"{name}.py"]
    subprocess.run(command, cwd=folder, env=environment, capture_output=True, check=True)
    return max(path.read_text() for path in folder.glob("*.verdict"))


def fault_in(name: str, folder: Path, *, has_mistake: bool, checks_others: bool) -> str:
    """Run one job in a folder, and say what is wrong with its diagnosis, if anything."""
    text = (JOBS / f"{name}.py").read_text()
    numbered = enumerate(text.splitlines(), 1)
    right = {f"{name}.py:{n}" for n, line in numbered if re.search("# (mistake|or here)", line)}
    shutil.copy(JOBS / "clock.py", folder)
    (folder / f"{name}.py").write_text(MISTAKE.sub(r"\1\2", text) if has_mistake else text)
    done = heapgraph(folder, "diagnose", "--json", f"{name}.py")
    if not done.stdout:
        return f"there is none: {done.stderr[-300:]}"
    diagnosis = json.loads(done.stdout)
    summaries = [each["summary"] for each in diagnosis["problems"] + diagnosis["savings"]]
    if diagnosis["verdict"] != ("problems" if has_mistake else "healthy"):
        return f"it is {diagnosis['verdict']}: {summaries or diagnosis['notes']}"
    if has_mistake:
        lines = diagnosis["problems"][0]["lines"][:3]
        if not right & {line.partition(" in ")[0] for line in lines}:
            return f"its lines are {lines}: {summaries}"
    elif summaries:
        return f"it has savings: {summaries}"
    wrong = disagreeing(folder, diagnosis) if checks_others else []
    if checks_others and asserted_verdict(name, folder) != diagnosis["verdict"]:
        wrong.append("assert_no_leak")
    return f"{' and '.join(wrong)} disagree" if wrong else ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="of jobs (default: all)")
    parser.add_argument("--healthy", type=int, default=5, help="how many healthy runs of each")
    parser.add_argument("--leaking", type=int, default=1, help="and how many with the mistake")
    parser.add_argument("--agreement", action="store_true", help="compare the others on one run")
    parser.add_argument("--keep", type=Path, help="a folder for each run's files")
    options = parser.parse_args()
    names = options.names or sorted({path.stem for path in JOBS.glob("*.py")} - {"clock"})
    for kind, runs in (("healthy", options.healthy), ("leaking", options.leaking)):
        right = 0
        for run, name in itertools.product(range(runs), names):
            folder = Path(tempfile.mkdtemp(prefix=f"{name}-{kind}-", dir=options.keep))
            is_compared = options.agreement and not run
            fault = fault_in(name, folder, has_mistake=kind == "leaking", checks_others=is_compared)
            print(f"{name}, {kind}: {fault or 'right'}", flush=True)
            right += 0 if fault else 1
            if options.keep is None:
                shutil.rmtree(folder)
        print(f"{right} of {runs * len(names)} {kind} runs are judged right", flush=True)


if __name__ == "__main__":
    main()
