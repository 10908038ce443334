"""Matches a call's cells with stored cells, by their settings and code and never by position."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from evojax_core.experiment.plan.identity import (
    Entries,
    differences,
    is_accepted,
    is_within,
    key_of,
    token_for,
)
from evojax_core.experiment.storage.files import CheckpointError, Document
from evojax_core.settings.grouping import grouped

UNDO_HINT = "Undo the change, or use another checkpoint folder. Nothing was changed."
_MAX_LISTED = 6


@dataclasses.dataclass
class Description:
    """A cell as a checkpoint describes it. The field names are the format's keys.

    Attributes:
        facts: The fields of its `CellMetadata`, from which `load` builds results.
        settings, code, opaque: As in `Identity`.
        self_modified: The entries of `code` that the function itself changes, such as counters and
            caches. They are not compared.
        horizons: A digest of where its schedules end. A schedule that follows the budget makes
            another search of each budget, so the same cell can be stored with several horizons.
    """

    facts: Document
    settings: Entries
    code: Entries
    opaque: list[str]
    self_modified: list[str]
    horizons: str


@dataclasses.dataclass
class Matches:
    """The outcome of matching.

    Attributes:
        keys: For each of the call's cells, the key of its stored runs, or None if it has none.
        superseded: The stored keys that `load` should no longer show.
        restarted: The indices of the cells that start again because their horizons changed.
    """

    keys: list[str | None]
    superseded: set[str]
    restarted: list[int]


@dataclasses.dataclass
class Matcher:
    """Matches cells, and refuses a call that would resume runs under other settings or code.

    Attributes:
        folder: The checkpoint folder, for messages.
        stored: The stored cells that hold work, by key, including superseded ones.
        accepted: The user's `accept_changes`: tokens of refusals, and names not to compare.
        upgrades: A sentence for each package whose version changed, as a possible cause.
    """

    folder: Path
    stored: dict[str, Description]
    accepted: Sequence[str]
    upgrades: list[str]

    def match(self, cells: list[Description], superseded: set[str]) -> Matches:
        """Match `cells`. `superseded` are the keys that earlier calls have superseded."""
        self._refuse_if_ambiguous(cells)
        equals = self._equal_cells(cells)
        keys = [
            next((k for k in group if self.stored[k].horizons == cell.horizons), None)
            for cell, group in zip(cells, equals, strict=True)
        ]
        claimed = {key for group in equals for key in group}
        removed = [key for key in self.stored if key not in claimed and key not in superseded]
        added = [index for index, group in enumerate(equals) if not group]
        # Pairs of a cell and a stored key that can resume only if the user accepts the changes.
        pairs = self._pair_changed(removed, added, cells) if removed and added else {}
        pairs |= {i: key for i, key in enumerate(keys) if key and self._unverified(cells[i])}
        self._refuse_unless_accepted(pairs, cells)
        for index, key in pairs.items():
            claimed.add(key)
            keys[index] = key if self.stored[key].horizons == cells[index].horizons else None
        restarted = [i for i, key in enumerate(keys) if key is None and (equals[i] or i in pairs)]
        return Matches(keys, (superseded | claimed) - set(keys), restarted)

    def _equal_cells(self, cells: list[Description]) -> list[list[str]]:
        """For each cell, the keys of the stored cells that equal it, horizons aside."""
        stored = self.stored
        by_content = grouped(stored, lambda key: key_of(stored[key].settings, stored[key].code))
        equals = [by_content.pop(key_of(cell.settings, cell.code), []) for cell in cells]
        # The remaining ones may differ only in code entries that are not compared.
        remaining = (key for group in by_content.values() for key in group)
        unmatched = grouped(remaining, lambda key: key_of(stored[key].settings))
        for cell, group in zip(cells, equals, strict=True):
            candidates = unmatched.get(key_of(cell.settings), [])
            ends = {stored[key].horizons for key in group}
            for key in list(candidates):
                if stored[key].horizons not in ends and not self._code_changes(stored[key], cell):
                    ends.add(stored[key].horizons)
                    group.append(key)
                    candidates.remove(key)
        return equals

    def _pair_changed(
        self, removed: list[str], added: list[int], cells: list[Description]
    ) -> dict[int, str]:
        """Pair each removed cell with the one added cell that differs only in code, or refuse."""
        by_settings = grouped(added, lambda index: key_of(cells[index].settings))
        pairs: dict[int, str] = {}
        for key in removed:
            stored = self.stored[key]
            distances = {
                index: (
                    stored.facts["labels"] != cells[index].facts["labels"],
                    stored.facts["title"] != cells[index].facts["title"],
                    len(self._code_changes(stored, cells[index])),
                )
                for index in by_settings.get(key_of(stored.settings), ())
            }
            smallest = min(distances.values(), default=None)
            nearest = [index for index, distance in distances.items() if distance == smallest]
            if len(nearest) != 1 or nearest[0] in pairs:
                others = (self._changes(stored, cells[index]) for index in nearest or added)
                self._refuse(stored, min(others, key=len), UNDO_HINT)
            pairs[nearest[0]] = key
        return pairs

    def _refuse_unless_accepted(self, pairs: dict[int, str], cells: list[Description]) -> None:
        changes = {
            key: self._changes(self.stored[key], cells[index]) + self._unverified(cells[index])
            for index, key in pairs.items()
        }
        token = token_for(changes.values())
        if not changes or token in self.accepted:
            return
        key = next(iter(changes))
        advice = (
            f"If the stored runs are still valid, go on with accept_changes={token!r} (on the "
            f"command line, --accept-changes {token}). If not, use another checkpoint folder."
        )
        if any(self._unverified(cells[index]) for index in pairs):
            advice += " Problem(version=...) vouches for what cannot be inspected."
        self._refuse(self.stored[key], changes[key], f"{advice} Nothing was changed.")

    def _refuse_if_ambiguous(self, cells: list[Description]) -> None:
        """Refuse distinct problems that could only differ in what cannot be inspected."""
        opaque = (cell for cell in cells if cell.opaque)
        groups = grouped(opaque, lambda cell: key_of(cell.code, cell.settings | {"repeat": ""}))
        for group in groups.values():
            if len({cell.facts["problem_key"] for cell in group}) > 1:
                raise CheckpointError(
                    f"Several problems are named {group[0].facts['problem']}, and differ at most "
                    f"in {group[0].opaque[0]}, which cannot be inspected. A checkpoint could mix "
                    "up their runs. Give each its own name, labels or version."
                )

    def _changes(self, stored: Description, cell: Description) -> list[str]:
        settings = differences(stored.settings, cell.settings)
        return [*settings.values(), *self._code_changes(stored, cell)]

    def _code_changes(self, stored: Description, cell: Description) -> list[str]:
        modified = set(stored.self_modified)
        return [
            sentence
            for name, sentence in differences(stored.code, cell.code).items()
            if not is_within(name, modified) and not is_accepted(name, self.accepted)
        ]

    def _unverified(self, cell: Description) -> list[str]:
        """A sentence for each opaque object, unless the problem has a `version`."""
        if cell.code["problem's version"] != "None":
            return []
        names = (name for name in cell.opaque if not is_accepted(name, self.accepted))
        return [f"{name} cannot be inspected, and may have changed" for name in names]

    def _refuse(self, stored: Description, changes: list[str], advice: str) -> NoReturn:
        text = "; ".join([*changes[:_MAX_LISTED], *self.upgrades])
        raise CheckpointError(
            f"{self.folder} holds {stored.facts['algorithm']} on {stored.facts['problem']}, and "
            f"this call differs from it: {text}. {advice}"
        )
