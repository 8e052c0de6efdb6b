"""Running the product as users do, and printing results."""

import json
import subprocess
import sys
import tempfile
import time

COMMAND = [sys.executable, "-m", "infrabench"]


def timed(*arguments):
    """The finished process, and the seconds that the whole command took."""
    began = time.perf_counter()
    done = subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, check=False)
    return done, time.perf_counter() - began


def certificate(*arguments):
    with tempfile.TemporaryDirectory() as out:
        done, seconds = timed(*arguments, "--json", "--out", out)
    if not done.stdout:
        sys.exit(done.stderr.decode())
    return json.loads(done.stdout), seconds


def print_table(header, rows):
    for row in (header, ["---"] * len(header), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)
    print()
