"""What `view` and `report` may replace."""

import pytest
from matplotlib.figure import Figure

import pb_jax
from pb_jax import InputError
from pb_jax.viz.picture import Picture, output_format, save


@pytest.mark.parametrize("name", ["view.html", "view.png", "report.html", "report.png", "report.csv"])
def test_a_picture_is_redrawn(name, labelled, stored, tmp_path):
    (out := tmp_path / name).touch()
    if name.startswith("view"):
        pb_jax.view(labelled.xyz, out)
    else:
        pb_jax.report(stored / "run", out)
    save(Picture(b"new", "html"), out)
    assert out.read_bytes() == b"new"


@pytest.mark.parametrize(("inches", "dpi"), [(11, 130), (1400 / 125, 125)])
def test_a_png_of_the_first_release_is_redrawn(inches, dpi, tmp_path):
    Figure(figsize=(inches, 1), dpi=dpi).savefig(tmp_path / "old.png")
    assert output_format(tmp_path / "old.png", ["png"]) == "png"


def test_the_users_own_files_are_never_replaced(labelled, stored, tmp_path):
    (tmp_path / "cloud.csv").write_text("x,y,z\n1,2,3\n")
    (tmp_path / "notes.csv").write_text("group,run,seed,step,points,my remarks\n")
    (tmp_path / "index.html").write_text("<!doctype html>\n<title>Mine</title>")
    Figure().savefig(tmp_path / "plot.png")
    for path in sorted(tmp_path.iterdir()):
        before = path.read_bytes()
        with pytest.raises(InputError, match=f"{path.name}: already exists"):
            pb_jax.report(stored / "run", path)
        with pytest.raises(InputError, match=f"{path.name}: (already exists|the name must end in)"):
            pb_jax.view(labelled, path)
        with pytest.raises(InputError, match="already exists"):  # as when it appears during the work
            save(Picture(b"new", "html"), path)
        assert path.read_bytes() == before
