"""Usage: coverage.py BUILD. Prints the share of lines run in each folder of src/, and fails under 90% in all."""

import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

TARGET = 0.9


def main() -> int:
    ran: dict[tuple[str, int], bool] = defaultdict(bool)
    for notes in Path(sys.argv[1], "src").rglob("*.gcno"):
        output = subprocess.run(["gcov", "--json-format", "--stdout", notes], capture_output=True, check=True).stdout
        for source in json.loads(output)["files"]:
            for line in source["lines"] if source["file"].startswith("src/") else []:
                ran[source["file"], line["line_number"]] |= line["count"] > 0
    folders: dict[str, list[bool]] = defaultdict(list)
    for (name, _), covered in sorted(ran.items()):
        folders[str(Path(*Path(name).parent.parts[:2]))].append(covered)
    for folder, lines in [*folders.items(), ("all", list(ran.values()))]:
        print(f"{folder:<12}{sum(lines):>6} of {len(lines):>6} lines  {sum(lines) / len(lines):6.1%}")
    return int(sum(ran.values()) < TARGET * len(ran))


if __name__ == "__main__":
    sys.exit(main())
