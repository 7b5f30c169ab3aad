"""Exact percentiles from groups that can be stored and joined, as sums can.

Values are put in narrow bins. Counts tell which bins hold a percentile, and only those are sorted.
"""

from collections.abc import Mapping, Sequence

from nodewise.query.relation import Relation

BINS_PER_DOUBLING = 16
# What `binned` gives for each bin. It lists `each_value` only if they differ.
BIN_COLUMNS = ("bin", "amount", "total", "least_value", "most_value", "each_value")
MEAN = "sum(total) / nullif(sum(amount), 0)"


def binned(rows: object, keys: Sequence[str], value: str, *sums: str) -> str:
    """Returns a query that groups rows by `keys` and by the bin of a value, which may be null."""
    place = f"""CASE WHEN value > 1 THEN ceil(log2(value) * {BINS_PER_DOUBLING})
        WHEN value > 0 THEN 0 WHEN value <= 0 THEN -1 END"""
    valued = Relation.of("unbinned", rows).adding("valued", value=value)
    return f"""
        SELECT {", ".join([*keys, "bin", *sums])}, count(value) AS amount, sum(value) AS total,
            min(value) AS least_value, max(value) AS most_value,
            CASE WHEN min(value) < max(value) THEN list_sort(array_agg(value)) END AS each_value
        FROM {valued.adding("in_bins", bin=f"CAST({place} AS INTEGER)")} j
        GROUP BY {", ".join([*keys, "bin"])}"""


def percentiles(bins: str, keys: Sequence[str], shares: Mapping[str, float], *sums: str) -> str:
    """Returns a query with named percentiles and other `sums` for each group of `binned` rows."""
    group = ", ".join(keys)
    same = " AND ".join(f"b.{key} IS NOT DISTINCT FROM w.{key}" for key in keys)
    places = {name: f"last_place * CAST({share} AS DOUBLE)" for name, share in shares.items()}
    is_wanted = " OR ".join(
        f"(floor({at}) < below + amount AND ceil({at}) >= below)" for at in places.values()
    )

    def between(at: str) -> str:
        low, high = (
            f"max(CASE WHEN place <= {side}({at}) THEN value END)" for side in ("floor", "ceil")
        )
        return f"{low} + ({high} - {low}) * max({at} - floor({at}))"

    return f"""
        WITH counted AS (
            SELECT *, sum(amount) OVER (PARTITION BY {group} ORDER BY bin) - amount AS below,
                sum(amount) OVER (PARTITION BY {group}) - 1 AS last_place
            FROM (SELECT {group}, bin, CAST(sum(amount) AS DOUBLE) AS amount FROM {bins} b
                  WHERE bin IS NOT NULL GROUP BY {group}, bin) b
        ), each_one AS (
            SELECT {", ".join(f"w.{key}" for key in keys)}, below, last_place,
                unnest(coalesce(each_value, [least_value])) AS value,
                CASE WHEN each_value IS NULL THEN b.amount ELSE 1 END AS amount
            FROM {bins} b JOIN (SELECT * FROM counted WHERE {is_wanted}) w
                ON b.bin = w.bin AND {same}
        ), placed AS (
            SELECT *, below - amount
                + sum(amount) OVER (PARTITION BY {group}, below ORDER BY value) AS place
            FROM (SELECT {group}, below, last_place, value, CAST(sum(amount) AS DOUBLE) AS amount
                  FROM each_one GROUP BY {group}, below, last_place, value) v
        )
        SELECT b.*, {", ".join(shares)}
        FROM (SELECT {", ".join([group, *sums])} FROM {bins} b GROUP BY {group}) b
        LEFT JOIN (SELECT {group}, {", ".join(f"{between(at)} AS {n}" for n, at in places.items())}
                   FROM placed GROUP BY {group}) w ON {same}"""
