"""Time our code against its peers, on the same work. A ratio is reported only if our result is as good."""

import argparse
import json
import sys
from collections.abc import Sequence

from harness.errors import FAILED, run_command, unknown
from ops.bench import cases


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m ops.bench", description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"by default, all: {', '.join(cases.names())}")
    parser.add_argument("--json", action="store_true", help="print one object per case and size, a line each")
    parser.add_argument("--tiny", action="store_true", help="only check that the cases run; the ratios mean nothing")
    options = parser.parse_args(arguments)
    for name in options.cases:
        if name not in cases.names():
            raise unknown("case", name, cases.names())

    from ops.bench.case import Bench
    from ops.bench.runner import measure, table

    bench, rows = Bench(tiny=options.tiny), []
    for name in dict.fromkeys(options.cases or cases.names()):
        print(f"Running {name} ...", file=sys.stderr)
        for row in measure(name, bench):
            rows.append(row)
            if options.json:
                print(json.dumps(row), flush=True)
    if not options.json:
        print(table(rows))
    return 0 if all(row["as_good"] for row in rows) else FAILED


if __name__ == "__main__":
    run_command(main)
