"""Draw a positive, a negative and an absent correlation in New York's weather."""

import argparse

import new_york

import polars_regstats  # noqa: F401

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("output", nargs="?", default="correlations.html", help="an HTML or PNG file")
output = parser.parse_args().output

new_york.weather().regstats.plot.scatter("temp", ["dewp", "day", "pressure"]).save(output)
print(f"wrote {output}")
