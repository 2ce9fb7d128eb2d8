"""The board's heat and clocks."""

from pathlib import Path


def _highest(paths: list[Path]) -> float | None:
    """In thousands of the files' unit."""
    readings = []
    for path in paths:
        try:
            readings.append(int(path.read_bytes()) / 1000)
        except (OSError, TypeError, ValueError):  # a powered-down zone refuses to be read
            continue
    return max(readings, default=None)


def temperature_c(sensors: Path = Path("/sys/class/thermal")) -> float | None:
    return _highest(list(sensors.glob("thermal_zone*/temp")))


def cpu_mhz() -> float | None:
    return _highest(list(Path("/sys/devices/system/cpu/cpufreq").glob("policy*/scaling_cur_freq")))
