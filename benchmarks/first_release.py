"""The commands' CPU time beside that of 0.1.0, which is taken from the repository's history."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from langgraph.checkpoint.sqlite import SqliteSaver

import sealpoint

from benchmarks.measure import print_table, speedup
from benchmarks.stores import fill
from tests.support.released import unpack
from tests.support.servers import ROOT

CHECKPOINTS, ROUNDS = 4000, 7
# Each runs on what the one before it has left.
COMMANDS = {
    "scan, plain": ["scan"],
    "seal": ["seal", "--keys", "old.json"],
    "verify": ["verify", "--keys", "old.json"],
    "scan, sealed": ["scan", "--keys", "old.json"],
    "rotate": ["rotate", "--keys", "new.json"],
}
# The first store is there to leave imports out of the figures.
RUN_COMMANDS = """
import json, sys, time
from sealpoint.cli import main
commands, seconds = json.loads(sys.argv[1]), {}
for store in "first.sqlite", "store.sqlite":
    for name, arguments in commands.items():
        sys.argv[1:], start = [*arguments, store], time.process_time()
        try:
            main()
        except SystemExit as exit:
            assert not exit.code, name
        seconds[name] = time.process_time() - start
print(json.dumps(seconds))
"""


def cpu_seconds(source, folder):
    for name in "first", "store":
        shutil.copy(folder / f"{name}.original", folder / f"{name}.sqlite")
    command = [sys.executable, "-c", RUN_COMMANDS, json.dumps(COMMANDS)]
    environment = os.environ | {"PYTHONPATH": str(source)}
    done = subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return json.loads(done.stdout.splitlines()[-1])


def rows(folder, old_source):
    for name, checkpoints in ("first", 40), ("store", CHECKPOINTS):
        with SqliteSaver.from_conn_string(str(folder / f"{name}.original")) as saver:
            fill(saver, saver.conn.execute, ("checkpoints", "writes"), checkpoints)
            saver.conn.commit()
    keys = sealpoint.Keyring.generate()
    keys.save(folder / "old.json")
    keys.add().promote().save(folder / "new.json")
    sources = old_source, ROOT / "src"
    rounds = [[cpu_seconds(source, folder) for source in sources] for _ in range(ROUNDS)]
    for name in COMMANDS:
        old, new = ([each[side][name] for each in rounds] for side in (0, 1))
        yield name, f"{median(old):.2f}", f"{median(new):.2f}", speedup(new, old)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        if (source := unpack("0.1.0", Path(scratch, "0.1.0"))) is None:
            sys.exit("This needs a clone with the repository's history.")
        header = ["command", "0.1.0", "now", "times as long"]
        print_table("Beside 0.1.0 (CPU seconds)", header, rows(Path(scratch), source))
