"""Draw the first table of docs/benchmarks.md: `python -m tests.benchmarks.chart`."""

import math
from html import escape
from itertools import takewhile

from tests.support import ROOT

PAGE, CHART = ROOT / "docs/benchmarks.md", ROOT / "docs/images/benchmarks.svg"
WIDTH, LABELS, LINE = 900, 400, 34
LOWEST, HIGHEST = 0.25, 32


def x(ratio):
    return round(LABELS + (WIDTH - LABELS - 30) * math.log(ratio / LOWEST, HIGHEST / LOWEST), 1)


def text(left, top, words, style=""):
    return f'<text x="{left}" y="{top}" {style}>{escape(words)}</text>'


def draw():
    lines = PAGE.read_text().partition("|---|\n")[2].splitlines()
    rows = [[cell.strip() for cell in line.replace("`", "").split("|")[1:-1]] for line in takewhile(bool, lines)]
    bottom = 50 + LINE * len(rows)
    shapes = [text(16, 24, "Throughput against each peer, on a log scale. The tick is the goal.")]
    for ratio in (0.25, 0.5, 1, 2, 4, 8, 16, 32):
        shapes.append(f'<path d="M{x(ratio)} 42V{bottom}" stroke="{"#555" if ratio == 1 else "#e3e3e3"}"/>')
        shapes.append(text(x(ratio), bottom + 18, f"{ratio}x", 'text-anchor="middle" fill="#666"'))
    for number, (work, _, peer, _, shown, _, goal) in enumerate(rows):
        top, ratio = 50 + LINE * number, float(shown.partition("x")[0])
        left, right = sorted((x(1), x(ratio)))
        tick = x(float(goal.removesuffix("x")))
        shapes += [
            text(16, top + 10, work),
            text(16, top + 24, f"against {peer}", 'fill="#666" font-size="11"'),
            f'<rect x="{left}" y="{top + 3}" width="{right - left:.1f}" height="16" fill="#4650c8"/>',
            f'<path d="M{tick} {top}v22" stroke="#e08a00" stroke-width="2"/>',
            text(max(right, tick) + 6, top + 16, shown),
        ]
    frame = f'viewBox="0 0 {WIDTH} {bottom + 30}" font-family="sans-serif" font-size="13"'
    body = "\n".join(['<rect width="100%" height="100%" fill="#fff"/>', *shapes])
    return f'<svg xmlns="http://www.w3.org/2000/svg" {frame}>\n{body}\n</svg>\n'


if __name__ == "__main__":
    CHART.write_text(draw())
