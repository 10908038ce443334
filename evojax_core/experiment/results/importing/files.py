"""The text files of a folder or an archive. An archive is read in memory, and never unpacked."""

import functools
import lzma
import posixpath
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from evojax_core.analysis.export import NO_VALUE
from evojax_core.experiment.results.importing.runs import MAX_EVALUATIONS

MAX_ARCHIVE_BYTES = 2 << 30
MAX_ARCHIVE_FILES = 200_000
_ARCHIVE_ERRORS = (
    *(zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError, OSError),
    *(NotImplementedError, RuntimeError),
)


class Block(NamedTuple):
    """The lines of one run in a data file. `end` is the number of the last."""

    header: str
    counts: np.ndarray
    values: np.ndarray
    file: str
    end: int


class Files:
    """The files with certain suffixes, by their path within a folder or an archive."""

    def __init__(self, root: Path, suffixes: tuple[str, ...]) -> None:
        self._root = root
        self._suffixes = suffixes
        self._contents: dict[str, Path | bytes] = {}
        if root.is_dir():
            paths = {path.relative_to(root).as_posix(): path for path in root.rglob("*")}
            self._contents = {n: p for n, p in paths.items() if self._wants(n) and p.is_file()}
        elif not root.exists():
            raise FileNotFoundError(f"There is no folder or archive {root}.")
        else:
            try:
                self._read_archive()
            except _ARCHIVE_ERRORS as error:
                raise ValueError(f"The archive {root} is damaged or cut off: {error}") from None

    def ending_in(self, suffix: str) -> list[str]:
        return sorted(name for name in self._contents if name.endswith(suffix))

    def beside(self, name: str, relative: str) -> str | None:
        """The file that file `name` refers to, or None if there is no such file in here."""
        path = posixpath.join(posixpath.dirname(name), relative.replace("\\", "/"))
        return path if (path := posixpath.normpath(path)) in self._contents else None

    def text(self, name: str) -> str:
        content = self._contents[name]
        content = content if isinstance(content, bytes) else content.read_bytes()
        # Comments in published data are in many encodings.
        return content.decode("utf-8-sig", errors="replace")

    def lines(self, name: str) -> Iterator[tuple[int, str]]:
        """The lines that are not blank, with their numbers."""
        numbered = enumerate(map(str.strip, self.text(name).splitlines()), 1)
        return ((number, line) for number, line in numbered if line)

    def blocks(
        self, name: str, mark: str, columns: Callable[[str], tuple[int, int]]
    ) -> Iterator[Block]:
        """The runs of a data file, each after a header that starts with `mark`.

        Lines start with a count of evaluations. From the header, `columns` gives the index of the
        value, and the number of fields that a line must have.
        """
        header = None
        points: list[tuple[float, float]] = []
        end = 0
        for number, line in [*self.lines(name), (0, mark)]:
            if line.lstrip('"').startswith(mark):
                if header is not None and points:
                    counts, values = np.array(points).T
                    yield Block(
                        header, counts, np.where(abs(values) == NO_VALUE, np.nan, values), name, end
                    )
                header, points = line, []
                column, width = columns(line)
                continue
            fields = line.split()
            try:
                if header is None or len(fields) < width:
                    raise ValueError
                count = float(fields[0])
                if count % 1 or not (points[-1][0] if points else 1) <= count <= MAX_EVALUATIONS:
                    raise ValueError
                points.append((count, float(fields[column])))
            except ValueError:
                raise self.error(
                    name, number, f"{line[:80]!r} is cut off, or is not this format's next line"
                ) from None
            end = number

    def location(self, name: str) -> str:
        return str(self._root / name)

    def error(self, name: str, line: int, message: str) -> ValueError:
        return ValueError(f"{self.location(name)}, line {line}: {message}.")

    def _wants(self, name: str) -> bool:
        # macOS adds a file "._name" for each.
        return name.endswith(self._suffixes) and not posixpath.basename(name).startswith("._")

    def _read_archive(self) -> None:
        total = 0
        for count, (name, size, opener) in enumerate(_members(self._root), 1):
            total += size
            if total > MAX_ARCHIVE_BYTES or count > MAX_ARCHIVE_FILES:
                raise ValueError(
                    f"{self._root} unpacks to more than {MAX_ARCHIVE_BYTES / 2**30:g} GiB or "
                    f"{MAX_ARCHIVE_FILES:,} files. If you trust it, unpack it and give the folder."
                )
            path = PureWindowsPath(name)
            if opener is None or path.anchor or ".." in path.parts:
                raise ValueError(f"{self._root} holds {name!r}, which leads outside its folder.")
            if self._wants(path.as_posix()) and (stream := opener()) is not None:
                with stream:
                    self._contents[path.as_posix()] = stream.read(size)


def _members(path: Path) -> Iterator[tuple[str, int, Callable[[], Any] | None]]:
    """Each member's name, size and opener. A link or a device has no opener."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            for info in zipped.infolist():
                yield info.filename, info.file_size, functools.partial(zipped.open, info)
    elif tarfile.is_tarfile(path):
        with tarfile.open(path) as tar:
            for member in tar:
                opener = functools.partial(tar.extractfile, member)
                yield (
                    member.name,
                    member.size,
                    opener if member.isfile() or member.isdir() else None,
                )
            # A tar that is cut off between two members would otherwise pass for a whole one.
            if not tar.fileobj.read(tarfile.BLOCKSIZE):
                raise EOFError("its end is missing")
    else:
        raise ValueError(f"{path} is not a folder, nor a whole zip or tar archive.")
