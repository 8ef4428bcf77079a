"""Measured values as a scenario writes them, to three or four digits."""


def write_seconds(seconds: float) -> str:
    return _write(seconds, {"s": 1, "ms": 1e-3, "us": 1e-6})


def write_bandwidth(bytes_per_s: float, unit: str = "bit/s") -> str:
    return write_rate(bytes_per_s * (8 if unit == "bit/s" else 1), unit)


def write_size(size: float) -> str:
    return write_rate(size, "B")


def write_rate(per_second: float, unit: str) -> str:
    return _write(per_second, {f"T{unit}": 1e12, f"G{unit}": 1e9, f"M{unit}": 1e6, f"k{unit}": 1e3, unit: 1})


def _write(value: float, units: dict[str, float]) -> str:
    unit = next((unit for unit, size in units.items() if value >= size), list(units)[-1])
    return f"{value / units[unit]:.4g} {unit}"
