import json
import signal
import subprocess
import sys
import unicodedata

import hypothesis
import pytest
from hypothesis import strategies as st

from grounded_lm import terminal

ESCAPES = "a\x1b[2J\x9b1m\r\x07\udce9é"
SPELLED = r"a\x1b[2J\x9b1m\r\x07\udce9é"
COMMAND = """
import errno, os, signal
from grounded_lm import cli
from grounded_lm.errors import UserError

def main(arguments):
    [text] = arguments
    {}

signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job would ignore it.
cli.run(main)
"""


def run(body, *arguments):
    command = [sys.executable, "-c", COMMAND.format(body), *arguments]
    return subprocess.run(command, capture_output=True, text=True)


@hypothesis.settings(derandomize=True, deadline=None)
@hypothesis.given(st.text(st.characters(max_codepoint=0x17F) | st.just("\udce9")))
def test_no_control_character_is_printed_and_json_loses_nothing(text):
    for shown in (terminal.inert(text), terminal.json_line(text)):
        assert not {unicodedata.category(c) for c in shown if c not in "\n\t"} & {"Cc", "Cs"}
    assert json.loads(terminal.json_line(text)) == text


def test_every_way_to_the_terminal_is_inert():
    body = "cli.log(text); cli.show({'a': text}, text + cli.table([[text]], [text]))"
    done = run(f"{body}; raise UserError(text)", ESCAPES)
    assert done.stdout.count(SPELLED) == 3
    assert done.stderr == f"{SPELLED}\nerror: {SPELLED}\n"
    assert json.loads(run(body, ESCAPES, "--json").stdout) == {"a": ESCAPES}


@pytest.mark.parametrize(
    ("body", "argument", "message"),
    [
        ("text.encode()", "caf\udce9", r"the name caf\udce9 is not UTF-8"),
        ("raise OSError(errno.EROFS, 'Read-only', text)", "a", "a cannot be used: Read-only"),
    ],
)
def test_what_a_library_trips_over_gets_one_line(body, argument, message):
    done = run(body, argument)
    assert done.stderr.startswith(f"error: {message}")
    assert done.stderr.count("\n") == 1


def test_a_bug_keeps_its_traceback():
    assert "ZeroDivisionError" in run("1 / 0", "a").stderr


def test_ctrl_c_that_a_library_turns_into_another_error_is_quiet():
    body = """
    with cli.hushed():
        try:
            os.write(2, b"noise")
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError
"""
    done = run(body, "a")
    assert (done.returncode, done.stderr) == (130, "")


@pytest.mark.parametrize("module", ["absl", "tensorflow"])
def test_ctrl_c_during_an_import_is_quiet(module):
    script = f"""
import signal, sys
from grounded_lm.commands import dispatch

def interrupt(event, arguments):
    if event == "import" and arguments[0] == "{module}":
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(interrupt)
dispatch.main()
"""
    done = subprocess.run([sys.executable, "-c", script, "inspect", "a"], capture_output=True)
    assert (done.returncode, done.stderr) == (128 + signal.SIGINT, b"")
