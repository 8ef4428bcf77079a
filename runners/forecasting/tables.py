"""What the topology command prints about a graph, and about a ranking."""

import math
from collections.abc import Callable

from runners.common.formatting import format_bytes, format_seconds
from runners.forecasting.forecast import diameter, peers_a_round
from runners.studies.forecasts import Forecast


def graph_rows(result: Forecast) -> dict[str, str]:
    mixing, peers = result.mixing, peers_a_round(result.mixing)
    hops, is_lower_bound = diameter(mixing)
    degree = f"{peers.min():,}"
    if peers.min() < peers.max():
        degree += f" to {peers.max():,}, mean {peers.mean():.3g}"
    varies = mixing.period > 1 or not mixing.repeats
    return {
        "degree": degree + " in a round" * varies,
        "diameter": "infinite" if math.isinf(hops) else f"{'at least ' * is_lower_bound}{hops:,.0f}",
        "spectral gap": f"{mixing.spectral_gap:.5g}" + f" over {mixing.period} rounds" * (mixing.period > 1),
        "lambda a round": f"{mixing.contraction:.10f}".rstrip("0").rstrip("."),
        "bytes a round": format_bytes(result.bytes_a_round),
        "seconds a round": format_seconds(result.seconds_a_round),
        **{f"{name} to consensus": text for name, text in _totals(result).items()},
    }


def ranking_table(results: list[Forecast]) -> str:
    rows = [
        {
            "topology": result.name,
            **_totals(result),
            "degree": f"{peers_a_round(result.mixing).max():,}",
            "gap": f"{result.mixing.spectral_gap:.3g}",
            "period": str(result.mixing.period),
            "a round": format_seconds(result.seconds_a_round),
        }
        for result in results
    ]
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    return "".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) + "\n" for name, *cells in lines)


def _totals(result: Forecast) -> dict[str, str]:
    def written(value: float, write: Callable[[float], str]) -> str:
        return "never" if math.isinf(value) else "<= " * result.decay.is_upper_bound + write(value)

    return {
        "time": written(result.seconds, format_seconds),
        "rounds": written(result.decay.rounds, "{:,}".format),
        "sent": written(result.bytes, format_bytes),
    }
