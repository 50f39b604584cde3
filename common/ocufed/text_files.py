"""Reading the small text files that people type or export."""

from pathlib import Path

from charset_normalizer import from_bytes

from ocufed.errors import UserError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_limited(path: Path, max_megabytes: int) -> bytes:
    """The content of `path`, unless there is too much of it."""
    with path.open("rb") as file:
        content = file.read(max_megabytes * 2**20 + 1)
    if len(content) > max_megabytes * 2**20:
        raise UserError(f"{path} is over the limit of {max_megabytes} MB. Is it the right file?")
    return content


def read_text(path: Path, max_megabytes: int) -> str:
    """The text of a file in one of ENCODINGS, without its byte-order mark."""
    content = read_limited(path, max_megabytes)
    text = from_bytes(content, cp_isolation=ENCODINGS, threshold=10).best()
    if text is None:
        raise UserError(f"{path} is not plain text. Save it as UTF-8.")
    return str(text)
