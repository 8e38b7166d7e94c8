"""Draws a ranking that wide.py printed: chart.py < ranking.txt > docs/images/ranking.svg"""

import sys

LEFT, UNIT, ROW = 150, 110, 15
rows = [(line[:20].strip(), line[36:44].strip()) for line in sys.stdin if line[20:28].strip()[:1].isdigit()]
most = 4
print(
    f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {LEFT + most * UNIT + 50} {ROW * len(rows) + 30}"'
)
print(' font-family="sans-serif" font-size="11"><rect width="100%" height="100%" fill="#fff"/>')
for number, (name, shown) in enumerate(rows):
    ratio, y = float(shown.lstrip(">")), 20 + ROW * number
    width, colour = min(ratio, most) * UNIT, "#1f6fc2" if ratio >= 2 else "#b85c00"
    print(f'<text x="{LEFT - 6}" y="{y + 10}" text-anchor="end">{name}</text>', end="")
    print(f'<rect x="{LEFT}" y="{y}" width="{width:.0f}" height="{ROW - 3}" fill="{colour}"/>', end="")
    print(f'<text x="{LEFT + width + 4:.0f}" y="{y + 10}">{shown.replace(">", "over ")}</text>')
for mark in (1, 2):
    x = LEFT + mark * UNIT
    print(f'<path d="M{x} 16V{ROW * len(rows) + 20}" stroke="#000"/><text x="{x - 6}" y="12">{mark}x</text>')
print("</svg>")
