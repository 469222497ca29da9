"""Where the expert data is: our own recordings in benchmarks/data, and other people's files under ``--demos``."""

from pathlib import Path

_OURS = Path(__file__).parent / "data"


def locate(file, demos):
    """The path of "recorded/NAME" or "public/NAME", or ``None`` if it is missing. A copy under ``demos`` wins."""
    places = [] if demos is None else [demos / file]
    if file.startswith("recorded/"):
        places.append(_OURS / file.removeprefix("recorded/"))
    return next(filter(Path.exists, places), None)
