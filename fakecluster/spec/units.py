"""Durations, sizes and resources, as people write and read them."""

from __future__ import annotations

import math
import re

from fakecluster.spec.text import escaped

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_CLOCK = re.compile(r"(?:(\d{1,6})(?:-| ?d(?:ays?)?,? ?))?(\d{1,6}):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_SECONDS_PER = {
    spelling: seconds
    for seconds, spellings in {
        0.001: "ms",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
    }.items()
    for spelling in spellings.split()
}
_BYTES_PER = {"": 1, "b": 1} | {
    prefix + binary + suffix: (1024 if binary else 1000) ** power
    for power, prefix in enumerate("kmgtp", start=1)
    for binary in ("", "i")
    for suffix in ("", "b")
}
RAY_NAMES = {"cpu": "CPU", "cpus": "CPU", "gpu": "GPU", "gpus": "GPU", "memory": "memory"}
_SMALLEST_AMOUNT = 0.0001  # Ray's fixed point
_LARGEST_AMOUNT = 2**63


def is_amount(value: object) -> bool:
    """Whether `value` is a finite number that is not negative."""
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def number_or_nan(value: object) -> float:
    """A finite number, or its text. Anything else gives NaN, which lies in no range."""
    try:
        number = math.nan if isinstance(value, bool) else float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return math.nan
    return number if math.isfinite(number) else math.nan


def parse_amount(text: str) -> float:
    if not is_amount(amount := number_or_nan(text)):
        raise ValueError(f"{text!r} is not a number of 0 or more")
    return amount


def parse_count(text: str) -> int:
    if not text.strip().isdecimal():
        raise ValueError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def parse_duration_s(value: object) -> float:
    """Seconds from a number or from text such as `90`, `1h30m` or `01:30:00`."""
    text = str(value).strip().lower()
    seconds = math.nan
    if re.fullmatch(_NUMBER, text):
        seconds = float(text)
    elif clock := _CLOCK.fullmatch(text):
        days, hours, minutes, rest_s = map(float, clock.groups("0"))
        seconds = 86400 * days + 3600 * hours + 60 * minutes + rest_s
    elif re.fullmatch(r"\d+:\d\d", text):
        raise ValueError(f"{text!r} could be {text}:00 or 0:{text}")
    else:
        term = rf"({_NUMBER})\s*([a-z]+)\s*"
        terms = re.findall(term, text)
        if terms and not re.sub(term, "", text) and all(unit in _SECONDS_PER for _, unit in terms):
            seconds = sum(float(number) * _SECONDS_PER[unit] for number, unit in terms)
    if not is_amount(seconds):
        raise ValueError(f"{value!r} is not a duration such as 90, 8m, 1h30m or 01:30:00")
    return seconds


def parse_bytes(value: object) -> int:
    """Bytes from a number or from text such as `1GB` (10^9) or `1GiB` (2^30)."""
    match = re.fullmatch(rf"({_NUMBER})\s*([a-z]*)", str(value).strip().lower())
    size = float(match[1]) * _BYTES_PER.get(match[2], math.nan) if match else math.nan
    if not is_amount(size):
        raise ValueError(f"{value!r} is not a size such as 1000000, 500MB or 8GiB")
    return round(size)


def parse_resources(text: str) -> dict[str, float]:
    """Amounts by Ray's names, from text such as `cpus=4,GPU=1,memory=8GiB`."""
    if not text.isprintable():
        raise ValueError(f'"{escaped(text)}" holds a control character')
    resources: dict[str, float] = {}
    for pair in text.split(","):
        name, _, given = (part.strip() for part in pair.rpartition("="))
        if not name:
            raise ValueError(f'"{pair}" is not NAME=AMOUNT, as in CPU=4,GPU=1,memory=8GiB')
        name = RAY_NAMES.get(name.lower(), name)
        if name in resources:
            raise ValueError(f'"{name}" is given twice')
        is_size = name in ("memory", "object_store_memory")
        amount = parse_bytes(given) if is_size else number_or_nan(given)
        if amount != 0 and not _SMALLEST_AMOUNT <= amount < _LARGEST_AMOUNT:
            raise ValueError(f'{name} is "{given}"; write 0, or a number from 0.0001 up')
        resources[name] = int(amount) if amount % 1 == 0 else amount
    return resources


def format_clock(seconds: float) -> str:
    """`01:02:03`, with as many hours as it takes."""
    minutes, second = divmod(int(seconds), 60)
    hour, minute = divmod(minutes, 60)
    return f"{hour:02}:{minute:02}:{second:02}"
