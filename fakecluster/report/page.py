"""One HTML page of figures and tables that needs no network."""

from __future__ import annotations

import html
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import plotly.io
import plotly.offline

from fakecluster.report.files import write_atomically

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#555555")

_PLOT_SETTINGS = {"displaylogo": False, "responsive": True, "showSendToCloud": False}
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; img-src data: blob:"
)
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2430; background: #fff;
       max-width: 1150px; margin: 24px auto; padding: 0 20px; }
h1 { font-size: 24px; margin: 0 0 4px; overflow-wrap: anywhere; }
h2 { font-size: 17px; margin: 28px 0 8px; }
p { color: #4a5565; margin: 4px 0; }
pre { background: #f3f5f8; padding: 12px; overflow-x: auto; }
dl { display: flex; flex-wrap: wrap; gap: 10px; margin: 16px 0; }
dl div { background: #f3f5f8; border-radius: 6px; padding: 8px 16px; }
dt { color: #4a5565; font-size: 13px; }
dd { font-size: 20px; font-weight: 600; margin: 0; }
.table { max-height: 440px; overflow: auto; margin: 14px 0; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { text-align: left; vertical-align: top; padding: 4px 20px 4px 0;
         border-bottom: 1px solid #e3e7ed; }
th { position: sticky; top: 0; background: #fff; }
"""


def label(text: object) -> str:
    """Users' text for a figure, where plotly would otherwise read tags and templates."""
    return html.escape(str(text), quote=False).replace("%{", "&#37;{")


class Page:
    """Sections in the order that they are added. All text is escaped, except in figures."""

    def __init__(self, title: str) -> None:
        self._title = title
        self._parts = [_element("h1", title)]

    def heading(self, text: str) -> None:
        self._parts.append(_element("h2", text))

    def paragraph(self, text: str) -> None:
        self._parts.append(_element("p", text))

    def preformatted(self, text: str) -> None:
        self._parts.append(_element("pre", text))

    def facts(self, values: Mapping[str, object]) -> None:
        """A row of headline figures."""
        cards = (
            f"<div>{_element('dt', name)}{_element('dd', value)}</div>"
            for name, value in values.items()
        )
        self._parts.append(f"<dl>{''.join(cards)}</dl>")

    def table(self, headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        head = "".join(_element("th", heading) for heading in headings)
        body = "\n".join(
            f"<tr>{''.join(_element('td', cell) for cell in row)}</tr>" for row in rows
        )
        self._parts.append(
            f'<div class="table"><table><thead><tr>{head}</tr></thead>'
            f"<tbody>{body}</tbody></table></div>"
        )

    def figure(self, figure: Any) -> None:
        """Add a plotly Figure. Pass users' text through `label` on its way into the figure."""
        figure.update_layout(template="plotly_white", colorway=COLOURS, font_family="system-ui")
        self._parts.append(
            plotly.io.to_html(
                figure,
                config=_PLOT_SETTINGS,
                include_plotlyjs=False,
                full_html=False,
                default_height=f"{figure.layout.height or 450}px",
                div_id=f"figure-{len(self._parts)}",
            )
        )

    def html(self) -> str:
        body = "\n".join(self._parts)
        return (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
            f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            f"{_element('title', self._title)}\n<style>{_STYLE}</style>\n"
            f"<script>{plotly.offline.get_plotlyjs()}</script>\n"
            f"</head><body>\n{body}\n</body></html>\n"
        )

    def write(self, path: str | Path) -> None:
        write_atomically(path, self.html())


def _element(tag: str, text: object) -> str:
    return f"<{tag}>{html.escape(str(text))}</{tag}>"
