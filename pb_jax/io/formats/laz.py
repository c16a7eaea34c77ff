"""Opens the compressed points of a LAZ file.

lazrs trusts the sizes that it finds, and a wild one aborts the process. So each is checked here first.
"""

import struct
from contextlib import suppress
from typing import BinaryIO

import lazrs
import numpy as np

from pb_jax.errors import InputError
from pb_jax.io.formats.las_layout import LASZIP, Layout, entries
from pb_jax.io.streams import cut_off, read_at, size_of, wrong_count

_LARGEST_CHUNK = 1 << 30  # bytes, decompressed; writers use 50,000 points
_SETTINGS = struct.Struct("<H30xH")  # compressor, number of items
_ITEM = struct.Struct("<3H")  # type, bytes, version
_CHUNKED, _LAYERED = 2, 3  # the compressors of point formats 0 to 5, and 6 to 10
_LAYERS = {10: 9, 11: 1, 12: 2, 13: 1}  # by item type; extra bytes have one each
_FLUSH_BYTES = 8  # at the end of a chunk, which depend on where the coder stopped

Table = list[tuple[int, int]]  # each chunk's points and bytes


def decompressor(stream: BinaryIO, layout: Layout) -> lazrs.ParLasZipDecompressor:
    start = int(entries(layout.header)["points_start"])
    settings, items = _settings(stream, layout)
    codec = lazrs.LazVlr(settings)
    table = _chunk_table(stream, start, codec)
    if min(layout.count, max((points for points, _ in table), default=0)) * layout.point_size > _LARGEST_CHUNK:
        raise InputError(f"{stream.name}: a compressed chunk holds over 1 GiB of points; compress the file again")
    if layout.point_format.id >= 6:
        layers = sum(_LAYERS.get(kind, size) for kind, size, _ in items)
        held = _count_layered(stream, start + 8, table, codec, layers)
    elif codec.uses_variable_size_chunks():
        held = sum(points for points, _ in table)
    else:
        held = layout.count
        _check_last_chunk(stream, start + 8, table, codec, layout)
    if held != layout.count:
        raise wrong_count(stream, layout.count, held)
    if layout.count < codec.chunk_size() and not codec.uses_variable_size_chunks():
        # lazrs allocates a full chunk, however few points there are.
        settings = settings[:12] + struct.pack("<I", layout.count) + settings[16:]
    stream.seek(start)
    return lazrs.ParLasZipDecompressor(stream, settings)


def _settings(stream: BinaryIO, layout: Layout) -> tuple[bytes, list[tuple[int, ...]]]:
    """The compression record, and its items."""
    data = next((record.data(stream) for record in layout.vlrs if record.key == LASZIP), b"")
    usual = lazrs.LazVlr.new_for_compression(layout.point_format.id, layout.point_size - layout.point_format.size)
    expected = bytes(usual.record_data())
    if len(data) < len(expected):
        raise cut_off(stream, "its points cannot be decompressed without a whole compression record")
    compressor, count = _SETTINGS.unpack_from(data)
    items, wanted = (list(_ITEM.iter_unpack(each[_SETTINGS.size : len(expected)])) for each in (data, expected))
    if count != len(wanted) or [item[:2] for item in items] != [item[:2] for item in wanted]:
        raise cut_off(stream, "its header and its compression record disagree on the point format")
    if compressor != (_LAYERED if layout.point_format.id >= 6 else _CHUNKED):
        raise InputError(f"{stream.name}: LAZ compressor {compressor} is not supported; compress it again with laszip")
    return data, items


def _chunk_table(stream: BinaryIO, start: int, codec: lazrs.LazVlr) -> Table:
    """With chunks of a fixed size, the last counts as full."""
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


def _count_layered(stream: BinaryIO, start: int, table: Table, codec: lazrs.LazVlr, layers: int) -> int:
    """After its first point, each chunk states its number of points and the bytes of each layer."""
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


def _check_last_chunk(stream: BinaryIO, start: int, table: Table, codec: lazrs.LazVlr, layout: Layout) -> None:
    """The old point formats do not state its length, and the decoder can invent a few points past its end."""
    full, head = codec.chunk_size(), entries(layout.header)
    before = full * (len(table) - 1)
    if not (table and before < layout.count <= before + full):
        raise wrong_count(stream, layout.count, "fewer" if layout.count > before else "more")
    stored = read_at(stream, start + sum(size for _, size in table[:-1]), table[-1][1], "points")
    again = _recompressed(stored, codec, layout.count - before)
    # The right number of points compresses to the same bytes. Another coder would differ long before the end.
    if not stored.startswith(again) and stored.startswith(again[:-_FLUSH_BYTES]):
        raise wrong_count(stream, layout.count, "another number")
    # Very regular points take less than a bit each, so several counts may fit. The header has a second one.
    by_return = int(head["returns"].sum() or head["legacy_returns"].sum())
    if by_return != layout.count and before < by_return <= min(before + full, 2 * layout.count):
        with suppress(lazrs.LazrsError):
            if _recompressed(stored, codec, by_return - before) == stored:
                raise wrong_count(stream, layout.count, f"{by_return} by its counts of returns")


def _recompressed(stored: bytes, codec: lazrs.LazVlr, count: int) -> bytes:
    """The chunk that the first `count` points of the chunk `stored` would make."""
    points = np.zeros(count * codec.item_size(), np.uint8)
    lazrs.decompress_points_with_chunk_table(stored, bytes(codec.record_data()), points, [(count, len(stored))])
    packed = bytes(lazrs.compress_points(codec, points, False))
    return packed[8 : int.from_bytes(packed[:8], "little")]
