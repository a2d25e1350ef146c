"""Run the benchmarks, and print each suite as a Markdown table."""

import argparse
import os
import subprocess
import sys
import warnings

from polars_regstats import RowLossWarning

# Some machines set these, and they keep OpenBLAS from its best kernel.
SLOWING = {"OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}
TARGETS = ["real_tables", "clean_tables", "groups", "selection", "expressions", "models"]
SUITES = [
    *TARGETS,
    "cliffs",
    "interfaces",
    "shapes",
    "layouts",
    "choices",
    "simulations",
    "memory",
    "limits",
    "states",
    "imports",
    "accuracy",
]


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "suites", nargs="*", metavar="SUITE", help=f"of {', '.join(SUITES)}; default: all"
    )
    parser.add_argument(
        "--quick", action="store_true", help="the targets on a twentieth of the rows"
    )
    parser.add_argument("--only", default="", metavar="PATTERN", help="match 'work @ shape'")
    parser.add_argument("--chart", metavar="PNG", help="draw the targets")
    options = parser.parse_args()
    if unknown := set(options.suites) - set(SUITES):
        parser.error(f"unknown suite {unknown.pop()!r}")
    if SLOWING & os.environ.keys():
        clean = {name: value for name, value in os.environ.items() if name not in SLOWING}
        sys.exit(subprocess.call(sys.orig_argv, executable=sys.executable, env=clean))

    from benchmarks import accuracy, cases, choices, limits, memory, report, simulations, speed

    scale = 20 if options.quick else 1
    suites = {
        name: lambda name=name: speed.run(getattr(cases, name)(scale), options.only)
        for name in [*TARGETS, "cliffs", "interfaces", "shapes", "layouts"]
    } | {
        "choices": lambda: choices.run(options.only),
        "simulations": lambda: simulations.run(options.only),
        "memory": lambda: memory.memory(scale, options.only),
        "limits": lambda: limits.limits(options.only),
        "states": memory.states,
        "imports": memory.imports,
        "accuracy": accuracy.accuracy,
    }
    warnings.simplefilter("ignore", RowLossWarning)
    print(report.setting())
    doubts, aimed = 0, []
    for name in options.suites or ([*TARGETS, "imports"] if options.quick else SUITES):
        print(f"\n## {name}\n")
        rows = []
        for row in suites[name]():
            if not rows:
                print(report.line(row), report.line(["---"] * len(row)), sep="\n")
            print(report.line(row.values()), flush=True)
            rows.append(row)
            doubts += speed.UNCONFIRMED in str(row)
        aimed += rows if name in TARGETS else []
    if options.chart:
        report.chart(aimed).save(options.chart, scale_factor=1.5)
    if doubts:
        sys.exit(f"no peer confirms our answer in {doubts} rows")


if __name__ == "__main__":
    main()
