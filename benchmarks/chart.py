"""The chart of docs/performance.md, as SVG."""

_LEFT, _UNIT, _ROW = 110, 80, 46
_COLOURS = {"save": "#1f6fb2", "load": "#e08a1e"}


def bars(speedups):
    """One pair of bars for each workload, from `{(workload, action): times faster}`."""
    names = list(dict.fromkeys(workload for workload, _ in speedups))
    width, height = _LEFT + _UNIT * max(speedups.values()) + 90, 66 + _ROW * len(names)
    parts = [
        '<rect width="100%" height="100%" fill="white"/>',
        '<text x="12" y="22" font-weight="bold">Times faster than the stock serializer</text>',
        f'<path d="M{_LEFT + _UNIT} 32V{height - 24}" stroke="#555" stroke-dasharray="3"/>',
        f'<text x="{_LEFT + _UNIT}" y="{height - 8}" text-anchor="middle">stock</text>',
    ]
    for (workload, action), ratio in speedups.items():
        top = 38 + _ROW * names.index(workload) + (18 if action == "load" else 0)
        length = round(_UNIT * ratio)
        label = _LEFT + max(length, _UNIT) + 6
        parts += [
            f'<rect x="{_LEFT}" y="{top}" width="{length}" height="16" fill="{_COLOURS[action]}"/>',
            f'<text x="{label}" y="{top + 13}">{action} {ratio:.1f}</text>',
        ]
        if action == "save":
            parts.append(
                f'<text x="{_LEFT - 8}" y="{top + 22}" text-anchor="end">{workload}</text>'
            )
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        'font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, *parts, "</svg>\n"])
