from contextlib import closing

import laspy
import numpy as np
import pytest

from pb_jax.errors import InputError
from pb_jax.io import ReadOptions, cloud, file_source, read_cloud, write_labelled


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(cloud, "CHUNK_POINTS", 7)


@pytest.fixture
def make_las(tmp_path):
    """Writes, with laspy, points whose every bit is random."""

    def make(name="in.las", point_format=3, count=20, extras=(), vlrs=(), evlrs=(), version=None):
        header = laspy.LasHeader(point_format=point_format, version=version)
        header.scales, header.offsets = np.array([0.001, 0.002, 0.01]), np.array([5e5, 5e6, -10])
        header.add_extra_dims(list(extras))
        header.vlrs.extend(vlrs)
        noise = bytearray(np.random.default_rng(0).bytes(count * header.point_format.size))
        data = laspy.LasData(header, laspy.PackedPointRecord.from_buffer(noise, header.point_format))
        if point_format >= 9:  # waveforms of several channels are refused for LAZ
            data.scanner_channel[:] = 0
        if evlrs:
            data.evlrs = laspy.vlrs.vlrlist.VLRList(evlrs)
        data.write(tmp_path / name)
        return tmp_path / name

    return make


@pytest.fixture
def predict():
    """Writes a labelled copy and returns the whole prediction."""

    def write(
        source,
        target,
        codes=(2, 6, 31),
        extras=("confidence", "boundary"),
        columns=None,
        up=None,
        units=None,
        **keywords,
    ):
        keywords["options"] = ReadOptions(columns, up, units)
        count = sum(map(len, file_source(source, keywords["options"]).chunks()))
        rng = np.random.default_rng(len(codes))
        fields = {
            "label": rng.choice(codes, count),
            **{name: rng.random(count, np.float32) for name in extras},
        }
        write_labelled(source, target, lambda rows: {k: each[rows] for k, each in fields.items()}, codes, **keywords)
        return fields

    return write


@pytest.fixture
def refused(tmp_path):
    """Asserts that reading and copying a file both name it and the cause, and leave nothing behind."""

    def check(path, cause):
        before = set(tmp_path.iterdir())

        def zeros(rows):
            return {"label": np.zeros(rows.stop - rows.start, int)}

        for action in (read_cloud, lambda _: write_labelled(path, path.with_stem("out"), zeros, [0])):
            with pytest.raises(InputError, match=cause) as caught:
                action(path)
            assert str(path) in str(caught.value)
        assert set(tmp_path.iterdir()) == before

    return check


@pytest.fixture
def make_e57(tmp_path):
    """Each scan is its columns and its entries, as nested dictionaries. Integer columns get integer fields."""

    def make(*scans, crs=""):
        library = pytest.importorskip("pye57").libe57

        def node(value):
            if isinstance(value, dict):
                structure = library.StructureNode(image)
                for name, each in value.items():
                    structure.set(name, node(each))
                return structure
            if isinstance(value, np.ndarray) and value.dtype.kind == "i":
                return library.IntegerNode(image, 0, 0, 65535)
            return library.FloatNode(image, 0.0 if isinstance(value, np.ndarray) else float(value))

        with closing(library.ImageFile(str(path := tmp_path / "in.e57"), "w")) as image:
            image.extensionsAdd("", library.E57_V1_0_URI)
            image.root().set("coordinateMetadata", library.StringNode(image, crs))
            image.root().set("data3D", listed := library.VectorNode(image, True))
            image.extensionsAdd("las", "urn:las")
            for columns, entries in scans:
                scan, count = node(entries), len(next(iter(columns.values())))
                points = library.CompressedVectorNode(image, node(columns), library.VectorNode(image, True))
                scan.set("points", points)
                listed.append(scan)
                arrays, buffers = {k: v.astype(float) for k, v in columns.items()}, library.VectorSourceDestBuffer()
                for name, array in arrays.items():
                    buffers.append(library.SourceDestBuffer(image, name, array, count, True, True))
                writer = points.writer(buffers)
                writer.write(count)
                writer.close()
        return path

    return make


@pytest.fixture
def make_file(tmp_path, make_e57):
    """Writes the columns x, y, z and any others, without the code under test, as one of `KINDS`."""

    def make(kind, columns):
        path, style = tmp_path / kind, kind.split(".")[0]
        records = np.rec.fromarrays(list(columns.values()), names=list(columns))
        rows = [
            " ".join(f"{each:.3f}" if isinstance(each, float) else str(each) for each in r) for r in records.tolist()
        ]
        match path.suffix:
            case ".las" | ".laz":
                data = laspy.create(point_format=3 if style == "old" else 7)
                data.header.scales, data.header.offsets = np.full(3, 0.001), np.array([5e5, 5e6, 0])
                for name, values in columns.items():
                    setattr(data, "classification" if name == "label" else name, values)
                data.write(path)
            case ".ply":
                header = ["ply", f"format {style} 1.0", f"element vertex {len(records)}"]
                header += [f"property {each.dtype.name} {name}" for name, each in columns.items()] + ["end_header"]
                body = records.astype(records.dtype.newbyteorder(">")).tobytes()
                path.write_bytes("\n".join([*header, *(rows if style == "ascii" else []), ""]).encode())
                path.write_bytes(path.read_bytes() + (b"" if style == "ascii" else body))
            case ".pcd":
                pypcd4 = pytest.importorskip("pypcd4")
                types = [each.dtype for each in columns.values()]
                points = pypcd4.PointCloud.from_points(list(columns.values()), list(columns), types)
                points.save(path, pypcd4.Encoding(style))
            case ".e57":
                names = {axis: f"cartesian{axis.upper()}" for axis in "xyz"} | {"label": "las:classification"}
                signed = {k: v.astype(int) if v.dtype.kind == "u" else v for k, v in columns.items()}
                make_e57(({names.get(name, name): each for name, each in signed.items()}, {})).rename(path)
            case ".npy":
                np.save(path, records)
            case ".npz":
                (np.savez_compressed if style == "deflated" else np.savez)(path, **columns)
            case _:
                lines = "\n".join([" ".join(columns), *([str(len(rows))] if style == "counted" else []), *rows, ""])
                path.write_text(lines.replace(" ", ";").replace(".", ",") if style == "european" else lines)
        return path

    return make


KINDS = "old.las old.laz new.las new.laz ascii.ply binary_big_endian.ply ascii.pcd binary.pcd binary_compressed.pcd"
KINDS += " scan.e57 records.npy stored.npz deflated.npz blanks.xyz european.csv counted.pts"


@pytest.fixture
def kinds():
    return KINDS.split()


@pytest.fixture(params=KINDS.split())
def kind(request):
    return request.param


@pytest.fixture
def random_columns():
    """Georeferenced points on a millimetre grid, with an intensity and a label."""

    def make(seed, count):
        rng = np.random.default_rng(seed)
        xyz = np.round(rng.uniform(-500, 500, (count, 3)) + np.array([[5e5, 5e6, 0]]), 3)
        fields = {"intensity": rng.integers(0, 2**16, count, np.uint16), "label": rng.integers(0, 9, count, np.uint8)}
        return dict(zip("xyz", xyz.T.copy(), strict=True)) | fields

    return make
