"""Cuts and mutates files, then reads and labels them: `damage.py ROUNDS FILE...`.

It is a process of its own because of its cap on memory, and because native code may abort.
"""

import json
import resource
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import psutil

from pb_jax.errors import InputError
from pb_jax.io import labelled_name, read_cloud, write_labelled

SPARE_BYTES, SECONDS = 1 << 29, 2


def damaged(data, rng):
    """The bytes, and whether they were only cut off."""
    at = int(rng.integers(min(len(data), rng.choice([400, len(data)]))))
    match rng.integers(5):
        case 0:
            return data[: rng.integers(len(data))], True
        case 1:
            return data[:at] + rng.bytes(1) + data[at + 1 :], False
        case 2:
            return data[:at] + b"\xff\xff\xff\x7f" + data[at + 4 :], False
        case 3:
            return data[:at] + b"9" * rng.integers(1, 13) + data[at:], False
    return data[:at] + data[at + rng.integers(1, 9) :], False


def label(path):
    def ones(rows):
        return {"label": np.ones(rows.stop - rows.start, int)}

    write_labelled(path, path.parent / "labelled" / labelled_name(path), ones, [1])


def attempt(path, whole, cut):
    found = read_cloud(path)
    # Text that does not state its count may end at any line.
    count = len(found) if path.suffix in (".xyz", ".csv", ".txt") else len(whole)
    assert not cut or np.array_equal(found.xyz, whole.xyz[:count]), "read as if it were whole"
    label(path)


def main(rounds, paths):
    originals = [(path, path.read_bytes(), read_cloud(path)) for path in paths]
    for path in paths:  # so that libraries and their threads are in place before the cap
        label(path)
    cap = psutil.Process().memory_info().vms + SPARE_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    warnings.simplefilter("error", RuntimeWarning)
    faults, refused = [], 0
    for path, data, whole in originals:
        for seed in range(rounds):
            content, cut = damaged(data, np.random.default_rng(seed))
            path.write_bytes(content)
            start = time.process_time()
            try:
                attempt(path, whole, cut)
            except InputError as error:
                refused += 1
                if path.stem not in str(error):
                    faults.append(f"{path.name}, seed {seed}: the file is not named in {error}")
            except Exception as error:
                faults.append(f"{path.name}, seed {seed}: {error!r}")
            if time.process_time() - start > SECONDS:
                faults.append(f"{path.name}, seed {seed}: too slow")
    print(json.dumps({"faults": faults, "refused": refused}))


if __name__ == "__main__":
    main(int(sys.argv[1]), list(map(Path, sys.argv[2:])))
