"""Small generated copies of the official downloads, with their known damage and stray files."""

import numpy as np

from pb_jax.datasets import s3dis, sensaturban, synthetic
from pb_jax.io.cloud import COLOUR

SPACING = 0.2  # metres: about 3,000 points a cloud
# Every area has office_1 and hallway_1. These rooms are added for the defects that the releases have there.
DAMAGED_ROOMS = {
    2: ["auditorium_1"],
    3: ["hallway_2"],
    5: ["hallway_6", "office_19", "office_20", "office_36"],
    6: ["copyRoom_1"],
}
DAMAGED_LINE = 7
TRAIN_BLOCKS = ("birmingham_block_0", "birmingham_block_3", "cambridge_block_2")
TINY_BLOCKS = {"cambridge_block_0": 1, "cambridge_block_1": 12}  # points; also for training
EMPTY_BLOCK = "cambridge_block_4"

_S3DIS_CODE = np.array([s3dis.CLASSES.get(name, s3dis.CLASSES["bookcase"])[0] for name in synthetic.CLASSES])


def _rows(seed):
    """A room as rows [N, 7] of x y z r g b label."""
    room = synthetic.make_room(seed, SPACING)
    return np.column_stack([room.xyz, *(room.fields[name] for name in (*COLOUR, "label"))])


def _litter(folder):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (folder / "Icon").touch()


def write_s3dis(root, form, areas=(1, 2, 3, 4, 5, 6)):
    """Makes `root` a release folder of the form "aligned", "unaligned" or "npy".

    Returns what a reader should find: {"Area_<n>/<room>": rows [N, 7] of x y z r g b label}.
    """
    assert form in ("aligned", "unaligned", "npy")
    _litter(root)
    expected = {}
    for area in areas:
        rooms = ["office_1", "hallway_1", *DAMAGED_ROOMS.get(area, [])]
        left = -10.0
        for index, room in enumerate(rooms):
            rows = _rows(100 * area + index)
            rows[:, 6] = _S3DIS_CODE[rows[:, 6].astype(int)]
            rows[-10:, 6] = s3dis.CLASSES["clutter"][0]
            if form == "unaligned":  # wall to wall; in the other forms the rooms overlap
                rows[:, 0] += left
                left = rows[:, 0].max() + 0.15
            rows = rows.round(3)
            if form == "npy":
                np.save(root / f"Area_{area}_{room}.npy", rows)
            else:
                rows = _write_room(root / f"Area_{area}" / room, rows, form)
            expected[f"Area_{area}/{room}"] = rows
        if form == "unaligned":
            header = f"## Global alignment angle per disjoint space in Area_{area} ##\n"
            angles = "".join(f"{room} {90 * (index % 4)}\n" for index, room in enumerate(rooms))
            (root / f"Area_{area}" / f"Area_{area}_alignmentAngle.txt").write_text(header + angles)
    return expected


def _write_room(folder, rows, form):
    """Writes a room's text files and returns its rows in the order of the object files."""
    room, annotations = folder.name, folder / "Annotations"
    for littered in (folder.parent, folder, annotations):
        _litter(littered)
    colour = "%f" if room in ("office_19", "auditorium_1") else "%d"
    line = " ".join(["%.3f"] * 3 + [colour] * 3) + "\n"
    objects = {name: rows[rows[:, 6] == code] for name, (code,) in s3dis.CLASSES.items()}
    objects["clutter"], objects["stairs"] = np.array_split(objects["clutter"], 2)
    numbers = {"wall": 3, "table": 2}
    objects = {f"{name}_{numbers.get(name, 1)}": part for name, part in sorted(objects.items()) if len(part)}
    texts = {name: "".join(line % tuple(row) for row in part[:, :6].tolist()) for name, part in objects.items()}
    whole = "".join(texts.values())

    if room == "hallway_6" and form == "aligned":
        texts["ceiling_1"] = _damage(texts["ceiling_1"], 4, -1, "\0")  # the space before green
    if room == "office_19" and form == "unaligned":
        texts["ceiling_1"] = _damage(texts["ceiling_1"], 4, -4, "\x10")  # a zero among red's decimals
    if room == "office_20":
        texts["table_2"] = "\n" + texts["table_2"]
    if room == "office_36":
        texts["wall_3 (1)"] = texts["wall_3"]
    if room == "hallway_2":
        whole = _damage(whole, 1, -3, "\x16")
    if room == "auditorium_1":
        whole = _damage(whole, 4, -4, "\x10")
    for name, text in texts.items():
        (annotations / f"{name}.txt").write_bytes(text.encode())
    (folder / f"{room.replace('copyRoom', 'copy_Room')}.txt").write_bytes(whole.encode())
    return np.concatenate(list(objects.values()))


def _damage(text, column, offset, byte):
    """Overwrites one character of line DAMAGED_LINE, `offset` from the start of a column."""
    lines = text.split("\n")
    line = lines[DAMAGED_LINE - 1]
    at = sum(len(word) + 1 for word in line.split()[:column]) + offset
    lines[DAMAGED_LINE - 1] = line[:at] + byte + line[at + 1 :]
    return "\n".join(lines)


def write_sensaturban(root):
    """Makes `root` a folder with train/ and test/, holding every validation and test block and a few others.

    Returns what a reader should find: {block: rows [N, 7] of x y z r g b label, or [N, 6] for a test block}.
    """
    names = (
        *TRAIN_BLOCKS,
        *TINY_BLOCKS,
        EMPTY_BLOCK,
        *sensaturban.VALIDATION_BLOCKS,
        *sensaturban.TEST_BLOCKS,
    )
    expected = {}
    for seed, name in enumerate(names):
        test = name in sensaturban.TEST_BLOCKS
        rows = _rows(seed)[: (TINY_BLOCKS | {EMPTY_BLOCK: 0}).get(name), : 6 if test else 7]
        # Stretched to a block of 20 to 30 m with points a metre apart, away from the origin.
        rows[:, :3] = (rows[:, :3] * 5 + (400 * (seed % 4), 400 * (seed // 4), 10)).astype(np.float32)
        columns = [(axis, "<f4") for axis in "xyz"] + [(field, "u1") for field in (*COLOUR, "class")]
        vertices = np.rec.fromarrays(rows.T, dtype=columns[: rows.shape[1]])
        header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(rows)}"]
        header += [f"property {vertices.dtype[field].name} {field}" for field in vertices.dtype.names]
        folder = root / ("test" if test else "train")
        _litter(folder)
        (folder / f"{name}.ply").write_bytes("\n".join([*header, "end_header\n"]).encode() + vertices.tobytes())
        if len(rows):
            expected[name] = rows
    return expected


def rows_of(source):
    """All that a source yields, as the rows that the writers above return."""
    fields = (*COLOUR, "label")
    return np.concatenate(
        [np.column_stack([c.xyz, *(c.fields[f] for f in fields if f in c.fields)]) for c in source.chunks()]
    )
