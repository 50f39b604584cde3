import subprocess
import sys

from ocufed import terminal

COMMAND = """
from ocufed.terminal import run_command

def command():
    import timm
    raise OSError("the disk is full")

run_command(command)
"""


def test_a_command_that_loads_torch_ends_with_its_own_words():
    ended = subprocess.run([sys.executable, "-c", COMMAND], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, "Error: the disk is full\n")


def test_a_log_and_its_listeners_get_the_progress_of_long_work(monkeypatch, capsys):
    heard = []
    monkeypatch.setattr(terminal, "REPORT_SECONDS", 0)
    monkeypatch.setattr(terminal, "progress_listeners", [heard.append])
    assert [*terminal.track(iter("abc"), "Reading", total=3)] == ["a", "b", "c"]
    assert [line.partition(" done")[0] for line in heard] == ["Reading: 1 of 3", "Reading: 2 of 3"]
    assert capsys.readouterr().err.splitlines() == heard and heard[0].endswith(" left.")
