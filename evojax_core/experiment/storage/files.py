"""The file format: a zip of one JSON document and the raw bytes of the arrays that it names.

Nothing in it can run code. Equal arrays are stored once, and the zip's checksums show damage.
"""

import hashlib
import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

FORMAT = 1
DAMAGE = (zipfile.BadZipFile, EOFError, KeyError, ValueError, NotImplementedError, OSError)

_NAME = re.compile(r"runs-(\d+)\.zip")
_DOCUMENT = "document.json"


class CheckpointError(RuntimeError):
    """A checkpoint could not be used or written. `result` holds the work done, if there is any."""

    result: Any = None


def listed(folder: Path) -> list[Path]:
    """The folder's files, oldest first."""
    return sorted((path for path in folder.iterdir() if _NAME.fullmatch(path.name)), key=number)


def number(path: Path) -> int:
    return int(path.stem.removeprefix("runs-"))


def write(folder: Path, serial: int, document: dict[str, Any]) -> Path:
    """Write a document that may hold arrays. The file appears whole or not at all."""
    path, draft = folder / f"runs-{serial:06}.zip", folder / "runs.draft"
    try:
        with draft.open("wb") as stream:
            with zipfile.ZipFile(stream, "w") as archive:
                text = json.dumps({"format": FORMAT, **document}, default=_ArrayWriter(archive))
                archive.writestr(_DOCUMENT, text, zipfile.ZIP_DEFLATED)
            stream.flush()
            os.fsync(stream.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if os.name == "posix":
        # The new name must be on disk before any file that it replaces is removed.
        handle = os.open(folder, os.O_RDONLY)
        os.fsync(handle)
        os.close(handle)
    return path


def read(path: Path) -> dict[str, Any]:
    """A document with its arrays. Raises one of `DAMAGE` if the file is not whole."""
    with zipfile.ZipFile(path) as archive:

        def with_arrays(node: dict[str, Any]) -> Any:
            if "$array" not in node:
                return node
            return np.frombuffer(archive.read(node["$array"]), node["dtype"]).reshape(node["shape"])

        text = archive.read(_DOCUMENT)
        if (version := json.loads(text)["format"]) != FORMAT:
            raise CheckpointError(
                f"{path} has format {version}, but this evojax_core reads format {FORMAT}. "
                "Install a newer one."
            )
        return json.loads(text, object_hook=with_arrays)


class _ArrayWriter:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive = archive
        self._written: set[str] = set()

    def __call__(self, array: np.ndarray) -> dict[str, Any]:
        content = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        name = hashlib.sha256(content).hexdigest()[:32]
        if name not in self._written:
            self._written.add(name)
            self._archive.writestr(name, content)
        # bfloat16 and its kin have a name, but no code of their own.
        dtype = array.dtype.name if array.dtype.kind == "V" else array.dtype.str
        return {"$array": name, "dtype": dtype, "shape": array.shape}
