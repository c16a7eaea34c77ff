"""The commands for the papers' rows use as many votes as the authors' test scripts do."""

from pathlib import Path

from tests.docs import manual
from tests.docs.parsing import parse


def test_push_the_boundary_is_scored_with_the_published_votes():
    lines = [line for line in manual.commands(["docs/reproducing.md"]) if line.language == "sh"]
    scoring = [parse(line.words).values for line in lines if line.words[1] in ("evaluate", "submit")]
    votes = {Path(values["run"]).name: values["votes"] for values in scoring}
    # From KPConv_Backbone/utils/tester.py and PointNet2_Backbone/test_semseg_boundary.py.
    assert votes == {"s3dis_kpconv": 50, "sensaturban_kpconv": 100, "s3dis_pointnet2": 3}
