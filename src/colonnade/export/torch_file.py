"""The torch.export format: a `.pt2` archive."""

import json
import zipfile
from collections.abc import Callable
from pathlib import Path

import torch

from colonnade.export.compression import Compressed
from colonnade.export.packed import packed
from colonnade.export.subject import Arrays, Subject
from colonnade.predict.recipe import METADATA_KEY

METADATA_FILE = f"{METADATA_KEY}.json"


def write(subject: Subject, compressed: Compressed, path: Path, target: str | None = None) -> None:
    """Write the subject as a `.pt2` archive with its metadata. `target` is unused: only Core ML has one."""
    program = subject.program(packed(subject.module, compressed.tensors))
    program.example_inputs = None  # They are rows of the user's data.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It has this machine's paths.
    torch.export.save(program, path, extra_files={METADATA_FILE: json.dumps(subject.metadata)})
    _deflate_text(path)


def _deflate_text(path: Path) -> None:
    """Compress the archive's JSON. It holds the graph, which would outweigh a small model's weights."""
    with zipfile.ZipFile(path) as archive:
        entries = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in entries.items():
            archive.writestr(
                name, content, zipfile.ZIP_DEFLATED if name.endswith(".json") else zipfile.ZIP_STORED
            )


def runner(path: Path) -> tuple[str, Callable[[Arrays], Arrays]]:
    """Load the archive, and return the runtime's name and a function from input arrays to output arrays."""
    extra = {METADATA_FILE: ""}
    module = torch.export.load(path, extra_files=extra).module()
    metadata = json.loads(extra[METADATA_FILE])

    def run(arrays: Arrays) -> Arrays:
        with torch.no_grad():
            outputs = module(*(torch.from_numpy(arrays[each["name"]]) for each in metadata["inputs"]))
        return {each["name"]: own.numpy() for each, own in zip(metadata["outputs"], outputs, strict=True)}

    return f"torch {torch.__version__}", run


def weight_bytes(path: Path) -> int:
    """Return the size of the weights and constants in the archive."""
    with zipfile.ZipFile(path) as archive:
        return sum(
            each.file_size
            for each in archive.infolist()
            if Path(each.filename).parent.name in ("weights", "constants")
            and not each.filename.endswith(".json")
        )
