"""`make fuzz`: `python -m fuzz.run SECONDS [TARGET]` runs atheris on one target, or on each.

The corpus and any input that fails go to .fuzz/.
"""

import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import atheris

ROOT = Path(__file__).parents[1]
NAMES = ("msgpack", "json", "sealed", "headers", "scanner", "keyring")


def fuzz(name, seconds):
    sys.path.append(str(ROOT / "tests" / "data"))
    with atheris.instrument_imports(include=["sealpoint"]):
        from fuzz import targets

    target, corpus = targets.TARGETS[name], ROOT / ".fuzz" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(targets.warmed_up(target)):
        (corpus / f"seed-{number}").write_bytes(seed)

    def mutate(data, max_size, seed):
        if seed % 3:
            return target.mutate(data, random.Random(seed))[:max_size]
        return atheris.Mutate(data, max_size)

    options = [f"-max_total_time={seconds}", "-timeout=10", "-max_len=20000", "-rss_limit_mb=2000"]
    arguments = ["fuzz", str(corpus), f"-artifact_prefix={corpus}-", *options]
    atheris.Setup(arguments, lambda data: targets.check(target, data), custom_mutator=mutate)
    atheris.Fuzz()


def in_subprocess(name, seconds):
    command = [sys.executable, "-m", "fuzz.run", seconds, name]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", cwd=ROOT)
    lines = (result.stderr + result.stdout).splitlines()
    done = [line for line in lines if line.startswith("Done ")]
    print(f"{name}:", *(lines[-40:] if result.returncode else done), sep="\n  ", flush=True)
    return result.returncode


if __name__ == "__main__":
    if len(sys.argv) > 2:
        fuzz(sys.argv[2], sys.argv[1])
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        sys.exit(any(list(pool.map(in_subprocess, NAMES, [sys.argv[1]] * len(NAMES)))))
