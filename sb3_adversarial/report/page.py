"""The pieces of a self-contained HTML page. Each takes plain text, and escapes it."""

from __future__ import annotations

import base64
import io
import json
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import TYPE_CHECKING

from sb3_adversarial.core.archive import atomic_write

if TYPE_CHECKING:
    from matplotlib.figure import Figure

SIGNATURE = '<meta name="generator" content="sb3_adversarial">'
#: In inches. Every figure is as wide as a phone, so that its text can be read there. A wide screen shows two abreast.
_WIDTH = 4.2
_TALLEST = 3.8
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 56rem; margin: 2rem auto; padding: 0 1rem; color: #1a1a1a;
  background: white; overflow-wrap: anywhere }
h1 { font-size: 1.7rem; line-height: 1.2 } h2 { margin: 2rem 0 .6rem; line-height: 1.25 } li { margin: .4rem 0 }
.verdict { background: #f2f5f8; border-left: 4px solid #0072b2; padding: .1rem 1rem }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(min(20rem, 100%), 1fr)); gap: 1rem 2rem }
.pair { display: grid; grid-template-columns: 1fr 1fr; gap: .5rem } .pair img { border: 1px solid #ccd }
figure { margin: 0 } img { width: 100%; box-sizing: border-box } figcaption, small { font-size: .85rem; color: #555 }
.table { overflow-x: auto; margin: 1rem 0 } table { border-collapse: collapse }
td, th { text-align: left; vertical-align: top; padding: .2rem 1.5rem .2rem 0; border-bottom: 1px solid #e3e6ea }
th { overflow-wrap: normal } .figures td { white-space: nowrap }
@media (max-width: 40rem) {
  table { font-size: .75rem } td, th { padding-right: .4rem } small { display: block; font-size: .65rem } }
"""


def paragraph(text: str) -> str:
    return f"<p>{escape(text)}</p>"


def verdict(text: str, remarks: Iterable[str]) -> str:
    return f'<div class="verdict"><p><strong>{escape(text)}</strong></p>{"".join(map(paragraph, remarks))}</div>'


def image(data: bytes, kind: str, description: str, caption: str = "") -> str:
    source = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return (
        f'<figure><img alt="{escape(description)}" src="{source}"><figcaption>{escape(caption)}</figcaption></figure>'
    )


def picture(figure: Figure, description: str, caption: str = "") -> str:
    """Of a matplotlib figure with one panel."""
    figure.set_size_inches(_WIDTH, min(figure.get_figheight(), _TALLEST))
    figure.savefig(png := io.BytesIO(), format="png", dpi=170, pil_kwargs={"compress_level": 3})
    return image(png.getvalue(), "png", description, caption)


def section(title: str, introduction: str = "", figures: Iterable[str] = (), layout: str = "grid") -> str:
    text = paragraph(introduction) if introduction else ""
    return f'<h2>{escape(title)}</h2>{text}<div class="{layout}">{"".join(figures)}</div>'


def figures_table(rows: Sequence[Sequence[str]]) -> str:
    """The first row and column are headings. A cell's interval, in brackets, is set small."""

    def cell(text: str) -> str:
        figure, bracket, interval = escape(text).partition(" (")
        return f"<td>{figure}<small>{bracket}{interval}</small></td>"

    head = "".join(f"<th>{escape(text)}</th>" for text in rows[0])
    body = "".join(f"<tr><th>{escape(name)}</th>{''.join(map(cell, rest))}</tr>" for name, *rest in rows[1:])
    return f'<div class="table figures"><table><tr>{head}</tr>{body}</table></div>'


def setting_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def settings(values: Mapping[str, object]) -> str:
    shown = {name: setting_text(value) for name, value in values.items() if value not in ({}, None)}
    rows = "".join(f"<tr><th>{escape(name)}</th><td>{escape(text)}</td></tr>" for name, text in shown.items())
    return f'<h2>Settings</h2><div class="table"><table>{rows}</table></div>'


def next_steps(advice: Iterable[str]) -> str:
    return f"<h2>What to try next</h2><ul>{''.join(f'<li>{escape(step)}</li>' for step in advice)}</ul>"


def write(path: Path, title: str, parts: Iterable[str]) -> None:
    head = (
        f'<!doctype html><html lang="en"><meta charset="utf-8">{SIGNATURE}<title>{escape(title)}</title>'
        f'<meta name="viewport" content="width=device-width, initial-scale=1"><style>{_STYLE}</style>'
    )
    with atomic_write(path) as file:
        file.write("\n".join([head, f"<h1>{escape(title)}</h1>", *parts, "</html>"]).encode(errors="replace"))
