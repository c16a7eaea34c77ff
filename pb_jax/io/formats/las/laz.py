"""Reads the compressed points of a LAZ file.

lazrs trusts the sizes that it finds, and a wild one aborts the process. So each is checked here first.
"""

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import lazrs
import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.formats.las.header import LASZIP, Header
from pb_jax.io.streams import cut_off, read_at, size_of, wrong_count

_LARGEST_CHUNK = 1 << 30  # bytes, decompressed; writers use 50,000 points
_SETTINGS = struct.Struct("<H30xH")  # compressor, number of items
_ITEM = struct.Struct("<3H")  # type, bytes, version
_CHUNKED, _LAYERED = 2, 3  # the compressors of point formats 0 to 5, and 6 to 10
_LAYERS = {10: 9, 11: 1, 12: 2, 13: 1}  # by item type; extra bytes have one each
_FLUSH_BYTES = 8  # at the end of a chunk, which depend on where the coder stopped
SECTOR_BYTES = 512  # the least that a disk or a download loses
_BLANKS = (bytes(SECTOR_BYTES), b"\xff" * SECTOR_BYTES)

Table = list[tuple[int, int]]  # each chunk's points and bytes


class LazReader:
    """Decompresses a file's points in order, and verifies doubtful chunks."""

    def __init__(self, stream: BinaryIO, header: Header) -> None:
        self._stream, start = stream, int(header["points_start"])
        with _decompressing(stream, header.count):
            settings, items = _settings(stream, header)
            codec = self._codec = lazrs.LazVlr(settings)
            table = _chunk_table(stream, start, codec)
            if min(header.count, max((points for points, _ in table), default=0)) * header.point_size > _LARGEST_CHUNK:
                raise InputError(
                    f"{stream.name}: a compressed chunk holds over 1 GiB of points; compress the file again"
                )
            # The first point and the first byte of each chunk, and the ends.
            self._rows = np.cumsum([0, *(points for points, _ in table)]).clip(max=header.count).tolist()
            self._bytes = np.cumsum([start + 8, *(size for _, size in table)]).tolist()
            _check_count(stream, start + 8, table, codec, header, items)
            if header.count < codec.chunk_size() and not codec.uses_variable_size_chunks():
                # lazrs allocates a full chunk, however few points there are.
                settings = settings[:12] + struct.pack("<I", header.count) + settings[16:]
            stream.seek(start)
            self._decompressor, self._done = lazrs.ParLasZipDecompressor(stream, settings), 0

    def read(self, count: int) -> np.ndarray:
        """Return the records of the next `count` points, [count * point size] uint8."""
        raw = np.zeros(count * self._codec.item_size(), np.uint8)
        with _decompressing(self._stream, self._rows[-1]):
            self._decompressor.decompress_many(raw)
        for index in range(bisect_left(self._rows, self._done), bisect_left(self._rows, self._done + count)):
            stored = self._stored(index)
            if any(blank in stored for blank in _BLANKS):  # which very regular points give too
                self.verify_chunk_of(self._rows[index])
        self._done += count
        return raw

    def verify_chunk_of(self, row: int) -> int:
        """Refuse the file unless the chunk with point `row` compresses to its own bytes. Return the row after it.

        Damaged bytes still decompress, but to points that would be stored otherwise.
        """
        index = bisect_right(self._rows, row) - 1
        first, stop = self._rows[index : index + 2]
        stored = self._stored(index)
        with _decompressing(self._stream, self._rows[-1]):
            again = _recompressed(stored, self._codec, stop - first)
        if abs(len(again) - len(stored)) > _FLUSH_BYTES or not stored.startswith(again[:-_FLUSH_BYTES]):
            raise cut_off(self._stream, f"the compressed data of points {first + 1} to {stop} is not valid")
        return stop

    def _stored(self, index: int) -> bytes:
        position, (start, stop) = self._stream.tell(), self._bytes[index : index + 2]
        data = read_at(self._stream, start, stop - start, "points")
        self._stream.seek(position)  # the decompressor reads from the same stream
        return data


@contextmanager
def _decompressing(stream: BinaryIO, count: int) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        # A panic in Rust arrives as a BaseException whose class cannot be imported.
        if not isinstance(error, lazrs.LazrsError) and type(error).__name__ != "PanicException":
            raise
        raise cut_off(stream, f"its {count} points cannot be decompressed ({error})") from error


def _settings(stream: BinaryIO, header: Header) -> tuple[bytes, list[tuple[int, ...]]]:
    """Return the compression record, and its items."""
    data = header.record_data(stream, LASZIP)
    usual = lazrs.LazVlr.new_for_compression(header.point_format.id, header.point_size - header.point_format.size)
    expected = bytes(usual.record_data())
    if len(data) < len(expected):
        raise cut_off(stream, "its points cannot be decompressed without a whole compression record")
    compressor, count = _SETTINGS.unpack_from(data)
    items, wanted = (list(_ITEM.iter_unpack(each[_SETTINGS.size : len(expected)])) for each in (data, expected))
    if count != len(wanted) or [item[:2] for item in items] != [item[:2] for item in wanted]:
        raise cut_off(stream, "its header and its compression record disagree on the point format")
    if compressor != (_LAYERED if header.point_format.id >= 6 else _CHUNKED):
        raise InputError(f"{stream.name}: LAZ compressor {compressor} is not supported; compress it again with laszip")
    return data, items


def _chunk_table(stream: BinaryIO, start: int, codec: lazrs.LazVlr) -> Table:
    """Read the chunk table. With chunks of a fixed size, the last counts as full."""
    at = int.from_bytes(read_at(stream, start, 8, "points"), "little", signed=True)
    if at == -1:  # a writer that cannot seek puts the offset last
        at = int.from_bytes(read_at(stream, size_of(stream) - 8, 8, "points"), "little", signed=True)
    if at < start + 8:
        raise cut_off(stream, "it has no chunk table")
    chunks, room = int.from_bytes(read_at(stream, at + 4, 4, "points"), "little"), at - start - 8
    if chunks <= room // codec.item_size() + 1:  # each starts with an uncompressed point
        stream.seek(start)
        table = lazrs.read_chunk_table(stream, codec)
        if sum(size for _, size in table) <= room:
            return table
    raise cut_off(stream, "its chunk table lists more than it holds")


def _check_count(
    stream: BinaryIO, start: int, table: Table, codec: lazrs.LazVlr, header: Header, items: list[tuple[int, ...]]
) -> None:
    held = header.count
    if header.point_format.id >= 6:
        held = _count_layered(stream, start, table, codec, sum(_LAYERS.get(kind, size) for kind, size, _ in items))
    elif codec.uses_variable_size_chunks():
        held = sum(points for points, _ in table)
    else:
        _check_last_chunk(stream, start, table, codec, header)
    if held != header.count:
        raise wrong_count(stream, header.count, held)


def _count_layered(stream: BinaryIO, start: int, table: Table, codec: lazrs.LazVlr, layers: int) -> int:
    """Count the points. After its first point, each chunk states their number and the bytes of each layer."""
    held, head = 0, codec.item_size() + 4 + 4 * layers
    for index, (listed, size) in enumerate(table):
        if listed and size:
            points, *sizes = np.frombuffer(read_at(stream, start, head, "points")[codec.item_size() :], "<u4").tolist()
            may_be_short = index == len(table) - 1 and not codec.uses_variable_size_chunks()
            if head + sum(sizes) > size or (points != listed and not may_be_short):
                raise cut_off(stream, f"its chunk {index + 1} does not match its chunk table")
            held += points
        start += size
    return held


def _check_last_chunk(stream: BinaryIO, start: int, table: Table, codec: lazrs.LazVlr, header: Header) -> None:
    """Check the count against the last chunk, whose length the old point formats do not state."""
    full = codec.chunk_size()
    before = full * (len(table) - 1)
    if not (table and before < header.count <= before + full):
        raise wrong_count(stream, header.count, "fewer" if header.count > before else "more")
    stored = read_at(stream, start + sum(size for _, size in table[:-1]), table[-1][1], "points")
    again = _recompressed(stored, codec, header.count - before)
    # The right number of points compresses to the same bytes. Another coder would differ long before the end.
    if not stored.startswith(again) and stored.startswith(again[:-_FLUSH_BYTES]):
        raise wrong_count(stream, header.count, "another number")
    # Very regular points take less than a bit each, so several counts may fit. The header has a second one.
    by_return = header.counted_returns
    if by_return != header.count and before < by_return <= min(before + full, 2 * header.count):
        with suppress(lazrs.LazrsError):
            if _recompressed(stored, codec, by_return - before) == stored:
                raise wrong_count(stream, header.count, f"{by_return} by its counts of returns")


def _recompressed(stored: bytes, codec: lazrs.LazVlr, count: int) -> bytes:
    """Return the chunk that the first `count` points of the chunk `stored` would make."""
    points = np.zeros(count * codec.item_size(), np.uint8)
    lazrs.decompress_points_with_chunk_table(stored, bytes(codec.record_data()), points, [(count, len(stored))])
    packed = bytes(lazrs.compress_points(codec, points, False))
    return packed[8 : int.from_bytes(packed[:8], "little")]
