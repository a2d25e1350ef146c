"""Every tolerance, and the reason for its value."""

# The spacing of Float64 near 1.
EPSILON = 2.0**-52

# The promised accuracy of r and R². A fast method that cannot prove this much leaves it to QR.
ACCURACY = 1e-9

# As a share of SST: calling a fit exact must not change the promised digits of R².
MOST_EXACT_SSE = ACCURACY / 10

# What our own arithmetic may leave of a dependent column. Rounding errors add as a random walk,
# so 256 of them cover some 65,000 merges.
ARITHMETIC_NOISE = 256 * EPSILON

# Correlations, or shares of the target's norm or variance, that are this close count as equal:
# well above the arithmetic noise, and well below the promised accuracy.
TIE = 1e-12

# A residual above this share of a term's norm is never put down to rounding.
CLEARLY_NEW = 1e-3

# Cross-products lose the digits of the largest variance inflation, and centring those that the
# mean cancels of a sum of squares. Four digits may go to each, which leaves eleven.
MOST_INFLATION = 1e4
MOST_CANCELLED = 1 / MOST_INFLATION

# What rounding may leave of the inner products of indicators, as a share of the total weight. A
# level that the others do not determine keeps about the weight of a row.
LEAST_PIVOT = 1e-12

# The terms of `select_features` are factored from their inner products. What other terms leave of
# one counts only above this share of its norm.
SHAPE_NOISE = 1e-4
# Its fits with keys iterate until no term would lower SSE by more than this share of SST.
CONVERGED = 1e-10

# Sums of squares outside this range have overflowed, or lost digits to underflow.
SMALLEST_SQUARES, LARGEST_SQUARES = 1e-280, 1e280

# Leaves Float64 the headroom for the norm of a column, and for a reflection of it.
LARGEST_VALUE = 1e304
