"""Time a suite of cases."""

import re
from functools import cache

import polars as pl

from benchmarks.timing import fastest, measure, wants

UNCONFIRMED = " (no peer agrees)"


def _touch(numbers):
    return numbers.select(pl.all().to_physical().max()).width


def decode(path):
    pl.scan_parquet(path).select(pl.selectors.numeric().sum()).collect()


def _load(path):
    return pl.read_parquet(path).width


def run(suite, only):
    """Yield a row for each case whose name matches `only`."""
    for shape, make, cases in suite:
        if cases := [case for case in cases if re.search(only, f"{case.work} @ {shape}")]:
            yield from _on_one_table(shape, make(), cases)


def _verdict(ours, peer, everyone):
    if peer.answer is None or ours.agrees(peer):
        return ""
    return " (differs)" if any(map(ours.agrees, everyone)) else UNCONFIRMED


def _on_one_table(shape, data, cases):
    timed = cache(lambda contestant: measure(contestant, data))
    ranked = cache(lambda peers: fastest(dict(peers), data))
    for case in cases:
        ours, runs = timed(case.ours), ranked(tuple(case.peers.items()))
        from_file = "path" in wants(case.ours)
        row = {"work": case.work, "shape": shape, "ours, ms": 1000 * ours.seconds}
        row |= dict.fromkeys(["fastest peer", "peer, ms", "ratio"])
        if runs:
            name, peer = next(iter(runs.items()))
            must_load = from_file and "path" not in wants(case.peers[name])
            seconds = peer.seconds + (timed(_load).seconds if must_load else 0)
            row["fastest peer"] = name + _verdict(ours, peer, runs.values())
            row |= {"peer, ms": 1000 * seconds, "ratio": seconds / ours.seconds}
        floor = timed(decode if from_file else _touch).seconds
        yield row | {
            "target": case.target,
            "floor, ms": 1000 * floor,
            "extra MiB": round(ours.mebibytes),
        }
