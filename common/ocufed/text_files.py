"""Reading the small text files that people type or export."""

from pathlib import Path

from bs4.dammit import UnicodeDammit

from ocufed.errors import UserError


def read_limited(path: Path, max_megabytes: int) -> bytes:
    """The content of `path`, unless there is too much of it."""
    with path.open("rb") as file:
        content = file.read(max_megabytes * 2**20 + 1)
    if len(content) > max_megabytes * 2**20:
        raise UserError(f"{path} is over the limit of {max_megabytes} MB. Is it the right file?")
    return content


def read_text(path: Path, max_megabytes: int) -> str:
    """The text of a file: as its byte-order mark says, else UTF-8, else Windows-1252."""
    content = read_limited(path, max_megabytes)
    return str(UnicodeDammit(content, user_encodings=["utf-8", "windows-1252"]).unicode_markup)
