#!/usr/bin/env python3
"""Print the built-in table of each CPU's TDP, from codecarbon's.

scripts/make_tdp_table.py > exporter/data/cpu_tdp.tsv
"""

import csv
import re

from wheels import CODECARBON_VERSION, read_from_wheel


def main() -> None:
    """Print a name and its watts on each line, leaving out rows with no sound figure."""
    member = "codecarbon/data/hardware/cpu_power.csv"
    text = read_from_wheel(f"codecarbon=={CODECARBON_VERSION}", member).decode()
    rows = {
        (" ".join(row["Name"].split()), float(row["TDP"]))
        for row in csv.DictReader(text.splitlines())
        if re.fullmatch(r"[1-9]\d*(\.\d+)?", row["TDP"])
    }
    print(f"# Made by scripts/make_tdp_table.py from codecarbon {CODECARBON_VERSION} (MIT).")
    for name, watts in sorted(rows):
        print(f"{name}\t{watts:g}")


if __name__ == "__main__":
    main()
