"""Draws the time per task as bars: a panel for each condition, each on its own scale."""

from html import escape

from contenders import OURS, PATTERNS
from report import Json, format_ns

# There is no background, and these have about the same contrast with white as with near black.
INK = "#757d87"
# The first two are like for like. In the others the caller names a stream for each task.
SERIES = (
    ("best peer", "#8f969e"),
    ("eagervm, pool", "#2f7fe0"),
    ("named streams, brief", "#e0a96b"),
    ("named streams, workers", "#b8894f"),
)

LEFT = 100  # For the patterns' names.
TOP = 84
WIDTH = 640
LEAST_PANEL = 350
LABEL = 56  # The room for a bar's figure.
BAR = 13
GROUP = len(SERIES) * BAR + 12


def _text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {style}>{escape(words)}</text>'


def _box(x: float, y: float, width: float, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width:.1f}" height="{BAR - 2}" fill="{colour}"/>'


def _times(row: Json) -> list[float | None]:
    return [row["median_ns"].get(name) for name in (row["best_peer"], *OURS)]


def svg(results: Json) -> str:
    tables = list(results["conditions"].values())
    patterns = [name for name in PATTERNS if any(name in table["rows"] for table in tables)]
    times = [[_times(table["rows"][name]) for name in patterns] for table in tables]

    title = "Nanoseconds per task (shorter is better)"
    if lead := tables[0]["mean_lead"]["pool"]:
        title = f"A pool has {lead:.2f} times the best peer's speed ({tables[0]['title'].lower()})"
    parts = [f"<title>{title}</title>", _text(4, 18, title, 'font-size="15" font-weight="bold"')]
    x = 4
    for name, colour in SERIES:
        parts += [_box(x, 33, 14, colour), _text(x + 20, 43, name)]
        x += 36 + 7 * len(name)
    for i, name in enumerate(patterns):
        parts.append(_text(LEFT - 10, TOP + GROUP * i + 2.3 * BAR, name, 'text-anchor="end"'))
    panel_width = max((WIDTH - LEFT) // len(tables), LEAST_PANEL)
    for column, (table, panel) in enumerate(zip(tables, times)):
        x = LEFT + panel_width * column
        slowest = max((ns for group in panel for ns in group if ns), default=1)
        parts.append(_text(x, TOP - 12, f"{table['title']}: ns per task", 'font-weight="bold"'))
        for i, group in enumerate(panel):
            for j, (ns, (_, colour)) in enumerate(zip(group, SERIES)):
                y = TOP + GROUP * i + BAR * j
                length = (panel_width - LABEL) * (ns or 0) / slowest
                label = _text(x + length + 4, y + 10, format_ns(ns), 'font-size="12"')
                parts += [_box(x, y, length, colour), label]

    width = LEFT + panel_width * len(tables)
    height = TOP + GROUP * len(patterns)
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" role="img"'
        f' viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="{INK}">'
    )
    return "\n".join([head, *parts, "</svg>\n"])
