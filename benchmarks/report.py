"""Rows as a Markdown table, and as a chart."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.measuring import Row


def header(scale: float | None) -> str:
    plain = "| Work | Gradwire | Peers | Ratio | Target |", "|---|--:|---|--:|---|"
    extra = (f" At {scale:g}× the size |", "--:|") if scale else ("", "")
    return "\n".join(map(str.__add__, plain, extra))


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def table_line(row: Row, scaled: Mapping[str, Row] | None) -> str:
    peers = ", ".join(f"{name} {_figure(value)}" for name, value in row.others.items())
    if row.at_most is not None:
        ratio, target = f"{row.ratio:.2f}× as much", f"≤ {row.at_most:g}"
    else:
        ratio, target = f"{row.ratio:.2f}×", f"≥ {row.at_least:g}" if row.at_least else ""
    verdict = target if row.met else f"{target}, **missed**"
    cells = [row.work, _ours(row), peers, ratio, verdict]
    if scaled is not None:
        cells.append(_ours(scaled[row.work]) if row.work in scaled else "")
    return f"| {' | '.join(cells)} |"


def _ours(row: Row) -> str:
    memory = "" if row.peak_mib is None else f", {_figure(row.peak_mib)} MiB"
    return f"{_figure(row.ours)} {row.unit}{memory}"


def draw_chart(rows: Sequence[Row], path: Path) -> None:
    """How many times faster than the best rival each row is, with its target as a tick."""
    from matplotlib.figure import Figure

    shown = [row for row in rows if row.at_least][::-1]
    figure = Figure(figsize=(9, 0.6 + 0.24 * len(shown)), layout="constrained")
    axes = figure.subplots()
    places = range(len(shown))
    shades = ["#2b6cb0" if row.met else "#c05621" for row in shown]
    axes.barh(places, [row.ratio - 1 for row in shown], left=1, color=shades)
    for place, row in enumerate(shown):
        past_bar_and_tick = (max(row.ratio, row.at_least or 1), place)
        axes.annotate(
            f"{row.ratio:.1f}×",
            past_bar_and_tick,
            (5, 0),
            textcoords="offset points",
            verticalalignment="center",
            fontsize=8,
        )
    axes.scatter(
        [row.at_least for row in shown], places, marker="|", color="black", label="target", zorder=3
    )
    axes.set_yticks(places, [row.work for row in shown], fontsize=8)
    axes.set(xscale="log", xlabel="times faster than the best rival", ymargin=0.01)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.12)
    axes.legend(loc="upper right")
    figure.savefig(path, dpi=110)
