import subprocess
import sys

import pytest

from grounded_lm.commands.dispatch import COMMANDS

WITHOUT_TENSORFLOW = (
    "import sys; sys.modules['tensorflow'] = None;"
    "from grounded_lm.commands import dispatch; dispatch.main()"
)


def run(line):
    command = [sys.executable, "-c", WITHOUT_TENSORFLOW, *line.split()]
    return subprocess.run(command, capture_output=True, text=True, check=False)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_needs_no_tensorflow(name):
    assert name in run("--help").stdout
    done = run(f"{name} --help")
    assert "--[no]json" in done.stdout
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("trian", "Did you mean train?"),
        ("train --data=d --out=o", "--preset is required"),
        ("train --data=d --out=o --preset=lm_midle", "Did you mean lm_middle?"),
        ("train --data=d --out=o --preset=s2vt --set=dropout=0", "Did you mean model.dropout?"),
        ("train --dat=d", "Unknown command line flag 'dat'"),
        ("evaluate --model=m --data=d --set=model.cell=3", "not a search setting"),
        ("combine --models=a,b --data=d --out=o --weights=x", "--weights takes numbers"),
        ("zoo --data=d --out=o --presets=s2vt_ensemble", "s2vt_ensemble needs --"),
    ],
)
def test_a_mistake_gets_one_line(line, message):
    done = run(line)
    assert done.returncode != 0
    assert done.stderr.startswith("error: ")
    assert message in done.stderr
    assert done.stderr.count("\n") == 1
