"""Formatting of durations and counts for messages and reports."""


def format_duration(seconds: float, show_tenths: bool = True) -> str:
    """Return m:ss.t, or h:mm:ss.t from one hour on. Rounds down, as players do."""
    whole_seconds, tenths = divmod(int(10 * max(0, seconds) + 1e-5), 10)
    minutes, remainder = divmod(whole_seconds, 60)
    hours, minutes = divmod(minutes, 60)
    text = f"{hours}:{minutes:02}:{remainder:02}" if hours else f"{minutes}:{remainder:02}"
    return f"{text}.{tenths}" if show_tenths else text


def format_count(count: int, noun: str) -> str:
    """Return the count and the noun, in the plural unless `count` is 1: "1,500 frames"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
