"""Reading capture files and directories as one stream of frames in time order."""

import math
import os
from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from vedette.capture.decompression import peek_bytes, read_blocks
from vedette.capture.packet import CorruptCaptureError, FrameBatch
from vedette.capture.reader import get_indexer_class, index_frames, read_frames
from vedette.support.errors import UserError
from vedette.support.messages import format_list, log
from vedette.support.prefetch import prefetch_items

MAX_MERGED_FILES = 64
"""The maximum number of overlapping files that are interleaved. A further file waits until one of them ends."""


def is_pipe(path: str | Path) -> bool:
    """Return whether `path` is `-` (standard input), a FIFO, a device or a socket, which can be read only once."""
    return str(path) == "-" or Path(path).is_fifo() or Path(path).is_char_device() or Path(path).is_socket()


def is_capture(path: str | Path) -> bool:
    """Return whether `path` has a capture's content or is a directory with one. A pipe is assumed to be a capture."""
    if is_pipe(path):
        return True
    if Path(path).is_dir():
        return any(map(is_capture, _walk_files(Path(path))))
    with Path(path).open("rb", buffering=0) as stream:
        try:
            return get_indexer_class(peek_bytes(read_blocks(stream), 4)[0]) is not None
        except CorruptCaptureError:
            return False


def _walk_files(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory` in name order, except hidden ones."""
    for parent, subdirectories, names in os.walk(directory):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        yield from (path for name in sorted(names) if name[0] != "." and (path := Path(parent, name)).is_file())


def find_capture_files(paths: Sequence[str | Path]) -> list[Path]:
    """Return the files among `paths` and the captures under the directories among them, without duplicates."""
    files_by_real_path: dict[Path, Path] = {}
    for path in map(Path, paths):
        if not path.exists():
            raise UserError(
                f"{path} does not exist. Expected a capture file, a directory of them, or - for standard input."
            )
        files = [path]
        if path.is_dir():
            is_capture_by_file = {file: is_capture(file) for file in _walk_files(path)}
            if not (files := [file for file in is_capture_by_file if is_capture_by_file[file]]):
                raise UserError(f"The directory {path} holds no pcap or pcapng capture. Give one that does, or a file.")
            if ignored_names := [file.name for file in is_capture_by_file if not is_capture_by_file[file]]:
                log.info("Ignored files in %s that are not captures: %s", path, format_list(ignored_names, 1000))
        files_by_real_path |= {file.resolve(): file for file in files}
    return list(files_by_real_path.values())


def _read_first_timestamp(path: Path) -> int:
    with path.open("rb", buffering=0) as stream:
        try:
            first_batch = next(index_frames(str(path), read_blocks(stream), set()), None)
        except CorruptCaptureError:  # The error is reported when the file is read.
            return 0
    return int(first_batch.rows["time_ns"][0]) if first_batch else 0


def _read_file(path: Path) -> Iterator[FrameBatch]:
    with path.open("rb", buffering=0) as stream:
        yield from read_frames(str(path), read_blocks(stream))


def _interleave_batches(batches: list[FrameBatch]) -> FrameBatch:
    """Merge `batches` into one batch that is sorted by time."""
    blocks, rows, size = [], [], 0
    for data, batch_rows, _ in batches:
        start, end = batch_rows["offset"][0], batch_rows["offset"][-1] + batch_rows["captured_size"][-1]
        blocks.append(data[start:end])
        rows.append(batch_rows.copy())
        rows[-1]["offset"] += size - start
        size += end - start
    # Each file keeps its own order, even where its clock steps back.
    order = np.argsort(
        np.concatenate([np.maximum.accumulate(batch_rows["time_ns"]) for batch_rows in rows]), kind="stable"
    )
    return FrameBatch(np.concatenate(blocks), np.concatenate(rows, dtype=rows[0].dtype)[order])


def _merge_files(pending_files: deque[tuple[int, Path]]) -> Iterator[FrameBatch]:
    """Yield the frames of `pending_files`, which are (first timestamp, path) pairs in order.

    Consecutive files are passed through without copying. Overlapping files, as from two taps, are interleaved.
    """
    open_batches: dict[Iterator[FrameBatch], FrameBatch] = {}

    def read_next_batch(source: Iterator[FrameBatch]) -> None:
        if frames := next(source, None):
            open_batches[source] = frames
        else:
            open_batches.pop(source, None)

    while open_batches or pending_files:
        # No unread frame can be earlier than the watermark.
        watermark = min((frames.rows["time_ns"].max() for frames in open_batches.values()), default=math.inf)
        if pending_files and len(open_batches) < MAX_MERGED_FILES and pending_files[0][0] < watermark:
            read_next_batch(_read_file(pending_files.popleft()[1]))
            continue
        batches = []
        for source, (data, rows, _) in list(open_batches.items()):
            count = np.searchsorted(np.maximum.accumulate(rows["time_ns"]), watermark, "right")
            batches += [FrameBatch(data, rows[:count])] if count else []
            if count < len(rows):
                open_batches[source] = FrameBatch(data, rows[count:])
            else:
                read_next_batch(source)
        yield batches[0] if len(batches) == 1 else _interleave_batches(batches)


def read_files(files: Sequence[Path]) -> Iterator[FrameBatch]:
    """Yield the frames of all `files`, which a background thread reads and decompresses."""
    if len(files) == 1:
        return prefetch_items(_read_file(files[0]))
    return prefetch_items(_merge_files(deque(sorted((_read_first_timestamp(path), path) for path in files))))
