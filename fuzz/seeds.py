"""`python -m fuzz.seeds SECONDS [FIRST]` runs the seeded property tests on one seed after another.

A failure names its seed, and `FIRST` begins there again.
"""

import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from itertools import count
from pathlib import Path

from fuzz.tampering import trial
from tests.support import differential
from tests.support.stores import Sqlite


def run(seconds, first):
    deadline, outcomes = time.monotonic() + seconds, Counter()
    for seed in count(first):
        print("seed", seed, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            variant = "async" if seed % 5 == 4 else ""
            with closing(Sqlite(Path(folder, "tampered.sqlite"), variant)) as store:
                outcomes += trial.run(store, seed)
        with tempfile.TemporaryDirectory() as folder:
            differential.run(seed, Path(folder))
        if time.monotonic() > deadline:
            break
    print(f"{outcomes.total()} edits:", *(f"{n} {outcome}" for outcome, n in outcomes.items()))


if __name__ == "__main__":
    run(float(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else int(time.time()))
