"""Results as plain text."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from pb_jax.evaluation.titles import BOUNDARY_TITLES

if TYPE_CHECKING:
    from pb_jax.gradcheck.suite import GradientReport

_BOUNDARY_TITLES = BOUNDARY_TITLES | {
    "direction_error": "direction error, degrees",
    "direction_error_boundary": "  on boundary points",
}


def table(rows: Sequence[Sequence[Any]]) -> str:
    """Return `rows` as lines, with the first column aligned to the left and the others to the right."""
    texts = [["-" if v is None else f"{v:.1f}" if isinstance(v, float) else str(v) for v in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    return "\n".join(
        "  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]).rstrip() for row in texts
    )


def scores(result: Mapping[str, Any]) -> str:
    """Return the tables for a result of `evaluate` or `pool`."""
    names, boundary, protocol = list(result["iou"]), result["boundary"], result["protocol"]
    per_class = [(name, result["iou"][name], *row) for name, row in zip(names, result["confusion"], strict=True)]
    return "\n\n".join(
        [
            f"{result['points']:,} raw points, {protocol['votes']} vote(s), last checkpoint (step {protocol['step']})",
            table([("OA", result["oa"]), ("mIoU", result["miou"]), ("mAcc", result["macc"])]),
            table([("class", "IoU", *(f"as {name}" for name in names)), *per_class]),
            f"On {protocol.get('boundaries_on', 'the grid')}, with boundaries {boundary['radius']:g} m wide:\n"
            + table([(title, boundary[key]) for key, title in _BOUNDARY_TITLES.items() if key in boundary]),
        ]
    )


def tree(values: Mapping[str, Any], indent: str = "") -> str:
    """Return nested `values` as indented lines."""
    lines = []
    for name, value in values.items():
        if isinstance(value, Mapping) and value:
            lines.append(f"{indent}{name}:\n{tree(value, indent + '  ')}")
        elif isinstance(value, list | tuple | Mapping):
            lines.append(f"{indent}{name}: {', '.join(map(str, value)) or 'none'}")
        else:
            lines.append(f"{indent}{name}: {'from the data' if value is None else value}")
    return "\n".join(lines)


def gradients(report: "GradientReport") -> str:
    """Return the tables and the verdict of a gradient check."""
    rows, failures = [("check", "arrays", "worst error", "kinks avoided", "")], []
    for name, checks in report.checks.items():
        failed = [check for check in checks if not check.passed]
        worst, kinks = max(check.error for check in failed or checks), sum(check.kinks for check in checks)
        rows.append((name, str(len(checks)), f"{worst:.1e}", str(kinks), "FAILED" if failed else "ok"))
        failures += [f"FAILED {name}, {check.name}: error {check.error:.1e}" for check in failed]
    width = f", the model at width {report.width}" if report.width else ""
    parts = [f"Reverse mode against float64 finite differences{width}:", table(rows)]
    if report.reach:
        reach = [(name, *(f"{norm:.1e}" for norm in norms.values())) for name, norms in report.reach.items()]
        verdict = "ok" if report.reach_is_right else "FAILED"
        parts.append(
            f"The semantic loss alone must reach the other streams under GFP, and not under SFP: {verdict}\n"
            + table([("gradient norm", "boundary", "direction"), *reach])
        )
    failures += [f"FAILED {layer}: {state} gradient" for layer, state in report.bad_layers.items()]
    parts.append("\n".join(failures) or "No layer has a dead or non-finite gradient.")
    return "\n\n".join([*parts, "PASSED" if report.passed else "FAILED"])
