"""Which ops have a kernel on which device, by torch's own table.

The installed torch ships its table. `lowest_torch.txt` lists the kernels in it that the lowest torch we
declare lacks. To write that again, unpack that version's wheel for any system, and run this file on its
torchgen/packaged/ATen/native/native_functions.yaml.
"""

import sys
from functools import cache
from pathlib import Path

import torchgen
import yaml

INSTALLED = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
LOWEST = Path(__file__).with_name("lowest_torch.txt")
BACKENDS = {"CUDA", "MPS", "SparseCUDA", "SparseMPS"}


def read(table):
    """The backends of each op. One that is made of other ops runs wherever those do."""
    entries = {each["func"].split("(")[0]: each for each in yaml.load(table.read_bytes(), yaml.CSafeLoader)}

    def backends(entry):
        keys = {key for keys in entry.get("dispatch", ()) for key in keys.replace(",", " ").split()}
        if "ufunc_inner_loop" in entry:
            keys.add("CUDA")
        if delegate := entry.get("structured_delegate"):
            keys |= backends(entries[delegate])
        return BACKENDS if not keys or any(key.startswith("Composite") for key in keys) else keys & BACKENDS

    return {name: backends(entry) for name, entry in entries.items()}


@cache
def kernels():
    """The backends on which each op runs, in the installed torch and in the lowest."""
    found = read(INSTALLED)
    for name, *lacking in map(str.split, LOWEST.read_text().splitlines()):
        found[name] = found.get(name, BACKENDS) - set(lacking)
    return found


if __name__ == "__main__":
    lowest, newest = read(Path(sys.argv[1])), read(INSTALLED)
    lacking = {name: own - lowest.get(name, set()) for name, own in newest.items()}
    LOWEST.write_text("".join(f"{name} {' '.join(sorted(own))}\n" for name, own in lacking.items() if own))
