"""Run a suite of cases, and lay its figures out."""

import re

import polars as pl

from benchmarks.timing import fastest, measure


def _sum_all(numbers):
    return numbers.select(pl.all().to_physical().max()).width


def _decode(path):
    return pl.scan_parquet(path).select(pl.all().sum()).collect().width


def _read(path):
    return pl.read_parquet(path).width


def run(suite, only):
    """Yield a row for each case whose name matches; stop if no peer confirms our answer."""
    for shape, make, cases in suite:
        cases = [case for case in cases if re.search(only, f"{case.work} @ {shape}")]
        data, known = make() if cases else None, {}
        for case in cases:
            ours, from_file = measure(case.ours, data), "Parquet" in case.work
            for job, time in (
                (id(case.peers), lambda case=case, data=data: fastest(case.peers, data)),
                (
                    from_file,
                    lambda data=data, f=from_file: measure(_decode if f else _sum_all, data),
                ),
            ):
                known[job] = known[job] if job in known else time()
            runs, floor = known[id(case.peers)], known[from_file]
            if runs and not any(map(ours.agrees, runs.values())):
                raise SystemExit(f"no peer confirms our answer for {case.work} on {shape}")
            row = {"work": case.work, "shape": shape, "ours, ms": 1000 * ours.seconds}
            for name, peer in list(runs.items())[:1]:
                seconds = peer.seconds
                if from_file and not any(
                    "path" in p.__code__.co_varnames for p in case.peers.values()
                ):
                    seconds += measure(_read, data).seconds
                row |= {
                    "fastest peer": name + " (differs)" * (not ours.agrees(peer)),
                    "peer, ms": 1000 * seconds,
                    "ratio": seconds / ours.seconds,
                }
            yield row | {
                "target": case.target,
                "floor, ms": 1000 * floor.seconds,
                "extra MiB": round(ours.mebibytes),
            }
