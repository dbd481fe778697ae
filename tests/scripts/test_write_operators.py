import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_operator_table_is_current():
    # In a process of its own, where no test has registered a plugin.
    command = [sys.executable, "-m", "scripts.write_operators"]
    table = subprocess.run(command, cwd=ROOT, check=True, capture_output=True, text=True).stdout
    current = table == (ROOT / "docs/operators.md").read_text()
    assert current, "run: python scripts/write_operators.py > docs/operators.md"
