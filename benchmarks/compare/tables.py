"""The command line of a script whose sections each measure one Markdown table."""

import argparse
from collections.abc import Callable, Iterator
from typing import Any

Table = Iterator[tuple[Any, ...]]


def print_tables(description: str | None, *sections: Callable[[int], Table]) -> None:
    """Run the sections that were asked for. Each takes a seed, and yields its header first."""
    named = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(named)}; default: all")
    parser.add_argument("--seed", type=int, default=2000)
    arguments = parser.parse_args()
    for name in arguments.sections or named:
        table = named[name](arguments.seed)
        header = next(table)
        print(f"\n{name}\n\n| {' | '.join(header)} |\n{'|---' * len(header)}|")
        for row in table:
            cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
            print(f"| {' | '.join(cells)} |", flush=True)
