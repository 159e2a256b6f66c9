"""Turns samples into leads, and those into Markdown. A figure that is missing is None."""

import math
import platform
import re
import statistics
from pathlib import Path
from typing import Any

from contenders import OURS, PATTERNS, TABLES, Condition
from rounds import RUNS, Cell, Runner

Json = dict[str, Any]

TITLES = {name: f"{name}, per task" for name in PATTERNS} | {
    "metg": "shortest stencil task for 80% efficiency",
    "round_trip_p50": "round trip, median",
    "round_trip_p99": "round trip, 99th percentile",
}
# For each of TABLES: its title, and what its rows and figures are.
HEADINGS = {
    "spin": ("Uneven graphs of steps that compute", "graph: milliseconds"),
    "sleep": ("Uneven graphs of steps that sleep, 16 at a time", "graph: time over lower bound"),
    "eager": ("A new object for each output", "operators between waits: ns for each"),
    "cholesky": ("Tiled Cholesky factorisation", "side of a tile: milliseconds"),
}


def _finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _processor() -> str:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return model[1] if model else platform.machine()


def _best_peer(cells: dict[str, Cell]) -> str | None:
    peers = {name: cell for name, cell in cells.items() if name not in OURS}
    finished = [name for name, cell in peers.items() if math.isfinite(cell.median())]
    best = min(finished, key=lambda name: peers[name].median(), default=None)
    for name in finished:  # One with a worse median may yet win most rounds.
        if best and peers[name].lead_over(peers[best]) > 1:
            best = name
    return best


def _row(cells: dict[str, Cell]) -> Json:
    medians = {name: _finite(cell.median()) for name, cell in cells.items()}
    best = _best_peer(cells)

    def lead(our: str) -> float | None:
        if best is None or not medians.get(our):
            return None
        ratio = cells[our].lead_over(cells[best])
        return ratio if 0 < ratio < math.inf else None  # Failed runs make it 0, infinite or NaN.

    return {
        "median_ns": medians,
        "best_peer": best,
        "lead": {our: lead(our) for our in OURS},
        "samples_ns": {
            name: list(map(_finite, cell.samples.values())) for name, cell in cells.items()
        },
        "problems": {name: cell.problem for name, cell in cells.items() if cell.problem},
    }


def _mean_lead(rows: Json, our: str) -> float | None:
    leads = [row["lead"][our] for figure, row in rows.items() if figure in PATTERNS]
    return statistics.geometric_mean(leads) if leads and all(leads) else None


def summarize(runner: Runner, conditions: list[Condition], notes: list[str]) -> Json:
    tables = {}
    for condition in conditions:
        rows = {name: _row(cells) for name, cells in runner.cells.get(condition.name, {}).items()}
        if rows:
            means = {our: _mean_lead(rows, our) for our in OURS}
            tables[condition.name] = {"title": condition.title, "rows": rows, "mean_lead": means}
    trips = runner.core_to_core
    return {
        "processor": _processor(),
        "core_to_core_ns": statistics.median(trips) if trips else None,
        "tasks": runner.tasks,
        "rounds": runner.rounds,
        "notes": notes,
        "conditions": tables,
    }


def format_ns(ns: float | None) -> str:
    return "-" if ns is None else f"{ns:,.0f}"


def _format_lead(lead: float | None) -> str:
    return "-" if lead is None else f"{lead:.{3 if lead < 0.1 else 2 if lead < 2 else 1}f}"


def _table(header: list[str], body: list[list[str]]) -> list[str]:
    return ["| " + " | ".join(cells) + " |" for cells in (header, ["---"] * len(header), *body)]


def _leads(table: Json, rows: Json) -> list[str]:
    body = []
    for figure, row in rows.items():
        best, medians = row["best_peer"], row["median_ns"]
        cells = [TITLES[figure], f"{format_ns(medians[best])} ({best})" if best else "-"]
        for our in OURS:
            cells += [format_ns(medians[our]), _format_lead(row["lead"][our])]
        body.append(cells)
    header, means = ["nanoseconds", "best peer"], ["geometric mean of the patterns", ""]
    for our in OURS:
        header += [our, "lead"]
        means += ["", _format_lead(table["mean_lead"][our])]
    return _table(header, [*body, means])


def _format_figure(value: float | None) -> str:
    return format_ns(value) if value is None or value >= 100 else f"{value:.2f}"


def _ratios(rows: Json, heading: str) -> list[str]:
    """Every contender's figures, and for ours, the time over the best peer's."""
    names = list(next(iter(rows.values()))["median_ns"])
    header, mean, worst = [heading], ["geometric mean"], ["worst"]
    body = [[figure.partition("/")[2]] for figure in rows]
    for name in names:
        columns = [[_format_figure(row["median_ns"][name]) for row in rows.values()]]
        header, mean, worst = [*header, name], [*mean, ""], [*worst, ""]
        if name in OURS:
            ratios = [lead and 1 / lead for lead in (row["lead"][name] for row in rows.values())]
            columns.append([_format_figure(ratio) for ratio in ratios])
            header.append("over best peer")
            mean.append(_format_figure(statistics.geometric_mean(ratios) if all(ratios) else None))
            worst.append(_format_figure(max(ratios) if all(ratios) else None))
        for line, *cells in zip(body, *columns):
            line.extend(cells)
    return _table(header, [*body, mean, worst])


def _peers(rows: Json) -> list[str]:
    names = [name for row in rows.values() for name in row["median_ns"] if name not in OURS]
    body = [
        [name, *(format_ns(row["median_ns"].get(name)) for row in rows.values())]
        for name in dict.fromkeys(names)
    ]
    return ["", *_table(["every peer, ns", *rows], body)] if body else []


def _problems(rows: Json) -> list[str]:
    places: dict[str, list[str]] = {}
    for figure, row in rows.items():
        for name, problem in row["problems"].items():
            samples = row["samples_ns"][name]
            place = f"{figure} ({samples.count(None)} of {len(samples)} runs)"
            places.setdefault(f"{name} {problem}", []).append(place)
    lines = [f"- {problem}: {', '.join(where)}." for problem, where in places.items()]
    return ["", *lines] if lines else []


def markdown(results: Json) -> str:
    lines = [
        f"Processor: {results['processor']}. Tasks in a run: {results['tasks']:,}."
        f" Full rounds: {results['rounds']}."
    ]
    if trip := results["core_to_core_ns"]:
        lines.append(f"A cache line takes {format_ns(trip)} ns from core to core and back.")
    lines.append("A lead is the best peer's time over ours, so below 1 the peer wins.")
    lines.append("Times are medians. So are leads, of ratios that are taken round by round.")
    lines.append("A pool places tasks itself, as the peers do. Our other columns name streams.")
    if results["notes"]:
        lines += ["", *(f"- {note}" for note in results["notes"])]
    for table in results["conditions"].values():
        if rows := {figure: row for figure, row in table["rows"].items() if figure in TITLES}:
            lines += ["", f"### {table['title']}", "", *_leads(table, rows)]
            lines += _peers(rows) + _problems(rows)
        for run in TABLES:
            title, heading = HEADINGS[run]
            if rows := {name: row for name, row in table["rows"].items() if name in RUNS[run]}:
                lines += ["", f"### {title}", "", *_ratios(rows, heading), *_problems(rows)]
    return "\n".join(lines)
