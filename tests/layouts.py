"""Small generated copies of the official downloads, with their known damage and stray files."""

import json

import numpy as np

from pb_jax.datasets import s3dis, semantickitti, sensaturban, synthetic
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
        folder = root / ("test" if test else "train")
        _litter(folder)
        write_ply(folder / f"{name}.ply", np.rec.fromarrays(rows.T, dtype=columns[: rows.shape[1]]))
        if len(rows):
            expected[name] = rows
    return expected


def write_ply(path, vertices, faces=None):
    """A binary file of `vertices` [N] records and `faces` [F, corners]."""
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    header += [f"property {vertices.dtype[field].name} {field}" for field in vertices.dtype.names]
    body = vertices.tobytes()
    if faces is not None:
        header += [f"element face {len(faces)}", "property list uchar int vertex_indices"]
        body += b"".join(bytes([len(face)]) + face.tobytes() for face in np.asarray(faces, "<i4"))
    path.write_bytes("\n".join([*header, "end_header\n"]).encode() + body)


SCANNET_SPLIT = {"train": ("scene0000_00", "scene0000_01"), "val": ("scene0011_00",), "test": ("scene0707_00",)}
SCANNET_WORDS = {"wall": 1, "floor": 2, "office chair": 5, "ceiling": 22, "trash can": 39}  # 22 is not scored
SCANNET_NORMAL = np.array([-0.6, 0, 0.8])


def write_scannet(root, labels="ply"):
    """Makes `root` a download with its lists, and `labels` as "ply" or "json". Each scan is a meshed ramp.

    Returns what a reader should find: {scan: rows [N, 7] of x y z r g b label, or [N, 6] for a test scan}.
    """
    rng, side, expected = np.random.default_rng(0), 16, {}
    i, j = np.divmod(np.arange(side * side), side)
    corner = np.flatnonzero((i < side - 1) & (j < side - 1))[:, None]
    faces = np.vstack([corner + np.array([[0, side, 1]]), corner + np.array([[1, side, side + 1]])])
    columns = [(axis, "<f4") for axis in "xyz"] + [(name, "u1") for name in (*COLOUR, "alpha")]
    segments = 100 + 7 * (i // 3)  # six strips: one for each word, and one that nobody annotated
    codes = np.array([*SCANNET_WORDS.values(), 0])[i // 3]
    objects = [{"id": n, "segments": [100 + 7 * n], "label": word} for n, word in enumerate(SCANNET_WORDS)]
    for group, names in SCANNET_SPLIT.items():
        for name in names:
            folder = root / ("scans_test" if group == "test" else "scans") / name
            _litter(folder.parent)
            _litter(folder)
            xyz = np.column_stack([i, j, 0.75 * i]) / 8 + rng.integers(0, 4, (1, 3))
            rows = np.column_stack([xyz, rng.integers(0, 256, (len(xyz), 3)), np.full(len(xyz), 255), codes])
            write_ply(folder / f"{name}_vh_clean_2.ply", np.rec.fromarrays(rows.T[:7], dtype=columns), faces)
            expected[name] = np.delete(rows, [6, 7] if group == "test" else [6], axis=1)
            if group != "test" and labels == "ply":
                rows[:, 3:6] = 9  # this file's colours stand for the classes
                vertices = np.rec.fromarrays(rows.T, dtype=[*columns, ("label", "<u2")])
                write_ply(folder / f"{name}_vh_clean_2.labels.ply", vertices, faces)
            elif group != "test":
                text = json.dumps({"segIndices": segments.tolist()})
                (folder / f"{name}_vh_clean_2.0.010000.segs.json").write_text(text)
                (folder / f"{name}.aggregation.json").write_text(json.dumps({"segGroups": objects}))
        (root / f"scannetv2_{group}.txt").write_text("\n".join(names) + "\n")
    if labels == "json":
        table = "".join(f"{n}\t{word}\tthing\t{code}\n" for n, (word, code) in enumerate(SCANNET_WORDS.items()))
        (root / "scannetv2-labels.combined.tsv").write_text("id\traw_category\tcategory\tnyu40id\n" + table)
    return expected


def write_semantickitti(root, sequences=("00", "08", "11"), scans=2, points=300):
    """Makes `root` the folder that the scans, labels and calibration unpack to.

    Returns what a reader should find: {"<sequence>/<scan>": rows [N, 5] of x y z remission label, or [N, 4]}.
    """
    rng, expected = np.random.default_rng(0), {}
    for sequence, group in semantickitti.GROUPS.items():
        folder = root / "dataset" / "sequences" / sequence
        _litter(folder)
        (folder / "poses.txt").touch()
        for scan in range(scans if sequence in sequences else 0):
            rows = rng.uniform((-4, -4, -1.7, 0), (4, 4, -1.5, 1), (points + scan % 7, 4)).astype("<f4")
            _litter(folder / "velodyne")
            rows.tofile(folder / "velodyne" / f"{scan:06d}.bin")
            if group != "test":
                # Unlabelled, car, moving car, road and lane marking, each point with an instance number.
                codes = np.array([0, 10, 252, 40, 60])[((rows[:, 0] + 4) * 0.6).astype(int)]
                _litter(folder / "labels")
                packed = codes + (rng.integers(0, 2**16, len(rows)) << 16)
                packed.astype("<u4").tofile(folder / "labels" / f"{scan:06d}.label")
                rows = np.column_stack([rows, codes])
            expected[f"{sequence}/{scan:06d}"] = rows
    return expected


def rows_of(source):
    """All that a source yields, as the rows that the writers above return."""
    fields = (*COLOUR, "remission", "label")
    return np.concatenate(
        [np.column_stack([c.xyz, *(c.fields[f] for f in fields if f in c.fields)]) for c in source.chunks()]
    )
