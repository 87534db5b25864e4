"""Packs all that is worth bringing back from the machine into one file of bounded size."""

import io
import tarfile
import zlib
from dataclasses import dataclass
from pathlib import Path

NAME = "gpu-results"
MAX_PACKED_BYTES = 15_000_000
# This bounds the time that packing takes.
MAX_UNPACKED_BYTES = 150_000_000
COMPRESSION_LEVEL = 1
# What a file's header takes at most, once it is compressed.
HEADER_BYTES = 256


@dataclass
class Item:
    """Files that are packed together or not at all, by their names in the archive."""

    name: str
    files: dict[str, Path]

    @staticmethod
    def of(name: str, path: Path) -> "Item":
        if not path.is_dir():
            return Item(name, {name: path} if path.is_file() else {})
        inside = [file for file in sorted(path.rglob("*")) if file.is_file()]
        return Item(name, {f"{name}/{file.relative_to(path)}": file for file in inside})

    def unpacked_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files.values())

    def packed_bytes(self) -> int:
        total = 0
        for file in self.files.values():
            total += HEADER_BYTES + len(zlib.compress(file.read_bytes(), COMPRESSION_LEVEL))
        return total


def _items(results: list[Path], folders: list[Path], failed: list[Path]) -> list[Item]:
    """In the order of their importance."""
    items = [Item.of(path.name, path) for path in results]
    for folder in folders:
        items += [Item.of(f"{folder.name}/{path.name}", path) for path in sorted(folder.iterdir())]
    of_cases = []
    for folder in failed:
        # A report that is too large still has its losses and problems in these.
        for pattern in ("*.warplight/processes", "*.warplight/runs", "*"):
            for path in folder.glob(pattern):
                of_cases.append(Item.of(f"failed/{path.relative_to(folder.parent)}", path))
    return items + sorted(of_cases, key=Item.unpacked_bytes)


def write_archive(out: Path, results: list[Path], folders: list[Path], failed: list[Path]) -> Path:
    """Packs the results, the folders' contents, and then what fits of the failed cases' folders."""
    files: dict[str, Path] = {}
    left_out = []
    packed = 0
    unpacked = 0
    for item in _items(results, folders, failed):
        size = item.unpacked_bytes()
        if unpacked + size <= MAX_UNPACKED_BYTES:
            unpacked += size
            packed_size = item.packed_bytes()
            if packed + packed_size <= MAX_PACKED_BYTES:
                packed += packed_size
                files |= item.files
                continue
        left_out.append(f"{item.name}: {size} bytes\n")

    # An earlier archive stays whole until this one is.
    draft = out / f"{NAME}.draft"
    with tarfile.open(draft, "w:gz", compresslevel=COMPRESSION_LEVEL) as archive:
        for name, path in files.items():
            _add(archive, name, path.read_bytes(), path.stat().st_mtime)
        if left_out:
            _add(archive, "left-out.txt", "".join(left_out).encode(), draft.stat().st_mtime)
    return draft.replace(out / f"{NAME}.tar.gz")


def _add(archive: tarfile.TarFile, name: str, contents: bytes, modified: float) -> None:
    member = tarfile.TarInfo(f"{NAME}/{name}")
    member.size = len(contents)
    member.mtime = int(modified)
    archive.addfile(member, io.BytesIO(contents))
