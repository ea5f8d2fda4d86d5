"""Draws the rates as bars, in colours that read on a light page and on a dark one."""

from collections.abc import Iterator
from html import escape

from benchmarks.race.report import thousands
from benchmarks.race.standings import OURS, Standings
from benchmarks.race.systems import SYSTEMS

_WIDTH, _LEFT, _LONGEST_BAR = 760, 200, 490
_LINE, _BAR, _GAP, _TOP = 18, 13, 14, 40
_TITLE = "Thousand tuples a second"
# An image cannot see its page's theme, only the system's, so the greys suit both.
_STYLE = (
    "text { font: 13px system-ui, sans-serif; fill: #78808a } .strong { font-weight: 600 } "
    "rect { fill: #8c959f } rect.ours { fill: #1f8fd6 } text.ours { fill: #1f84c7; font-weight: 600 }"
)


def svg(standings: Standings) -> str:
    height = _TOP + len(standings.jobs) * (len(standings.systems) * _LINE + _GAP)
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}">',
        f"<title>{_TITLE}, by workload and system</title>",
        f"<style>{_STYLE}</style>",
        f'<text class="strong" x="{_LEFT}" y="20">{_TITLE}</text>',
        *_bars(standings),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


def _bars(standings: Standings) -> Iterator[str]:
    rates = {
        (job, name): standings.median(name, job, "rate")
        for job in standings.jobs
        for name in standings.systems
    }
    fastest, top = max(filter(None, rates.values()), default=1), _TOP
    for job in standings.jobs:
        yield f'<text class="strong" x="4" y="{top + 11}">{job.capitalize()}</text>'
        for name in standings.systems:
            rate, kind = rates[job, name], ' class="ours"' if name == OURS else ""
            width, label = (
                (max(1, rate / fastest * _LONGEST_BAR), thousands(rate)) if rate else (0, "no result")
            )
            title = escape(SYSTEMS[name].title)
            yield f'<text{kind} x="{_LEFT - 8}" y="{top + 11}" text-anchor="end">{title}</text>'
            yield f'<rect{kind} x="{_LEFT}" y="{top}" width="{width:.1f}" height="{_BAR}" rx="2"/>'
            yield f'<text{kind} x="{_LEFT + width + 6:.1f}" y="{top + 11}">{label}</text>'
            top += _LINE
        top += _GAP
