"""Condense TensorFlow Lite's public schema.fbs into the facts that the model reader needs.

python scripts/write_schema.py path/to/schema.fbs runtime/format/schema.json
"""

import json
import re
import sys
from pathlib import Path
from typing import Any

FIELD = re.compile(r"(\w+)\s*:\s*(\[?\w+\]?)\s*(?:=\s*([-\w.]+))?\s*(\([^)]*\))?\s*;")
ALIASES = {"int32": "int", "uint32": "uint"}


def members(body: str, first: int) -> dict[int, str]:
    """Number the members of an enum or a union."""
    numbered, number = {}, first
    for name, explicit in re.findall(r"(\w+)\s*(?:=\s*(\d+))?\s*(?:\([^)]*\))?\s*(?:,|$)", body.strip()):
        number = int(explicit) if explicit else number
        numbered[number] = name
        number += 1
    return numbered


def condense(source: str) -> dict[str, dict[str, Any]]:
    source = re.sub(r"//.*", "", source)
    enums = {
        name: {
            "type": ALIASES.get(storage, storage),
            "names": members(body.lower() if name == "TensorType" else body, 0),
        }
        for name, storage, body in re.findall(r"enum\s+(\w+)\s*:\s*(\w+)\s*{([^}]*)}", source)
    }
    unions = {name: members(body, 1) for name, body in re.findall(r"union\s+(\w+)\s*{([^}]*)}", source)}

    def default(kind: str, text: str) -> Any:
        if kind in enums:
            return text.lower() if text and kind == "TensorType" else text or enums[kind]["names"][0]
        return json.loads(text) if text else None

    tables = {
        name: [[field, ALIASES.get(kind, kind), default(kind, text)] for field, kind, text, _ in FIELD.findall(body)]
        for name, body in re.findall(r"table\s+(\w+)\s*(?:\([^)]*\))?\s*{([^}]*)}", source)
    }
    return {"enums": enums, "unions": unions, "tables": tables}


def one_entry_a_line(schema: dict[str, dict[str, Any]]) -> str:
    sections = (
        f'"{section}": {{\n' + ",\n".join(f'"{name}": {json.dumps(entry)}' for name, entry in entries.items()) + "\n}"
        for section, entries in schema.items()
    )
    return "{\n" + ",\n".join(sections) + "\n}\n"


if __name__ == "__main__":
    Path(sys.argv[2]).write_text(one_entry_a_line(condense(Path(sys.argv[1]).read_text())))
