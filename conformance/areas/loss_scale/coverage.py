"""Which cases each loss-scale rule covers."""

from collections.abc import Iterator

from stepspec.conformance.areas.loss_scale.case import ScalerCase, ScalerSetting

# No default floor is above the first, and no default ceiling below the second.
LOWEST_ORDINARY_SCALE = 1.0
HIGHEST_ORDINARY_SCALE = 2.0**24


def ordinary(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.config.hysteresis == 1 and _unbounded(case) and stays_in_range(setting, case)


def hysteresis(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.config.hysteresis > 1 and _unbounded(case) and stays_in_range(setting, case)


def default_bounds(setting: ScalerSetting, case: ScalerCase) -> bool:
    return _unbounded(case)


def any_floor(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.config.ceiling is None


def configured_floor(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.config.floor is not None and stays_in_range(setting, case)


def configured_ceiling(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.config.ceiling is not None and stays_in_range(setting, case)


def overflow_fraction(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.config.overflow_fraction > 0 and stays_in_range(setting, case)


def abort(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.config.abort_scale is not None


def any_rank(setting: ScalerSetting, case: ScalerCase) -> bool:
    return bool(case.config.placements) and ordinary(setting, case)


def resume(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.resume_at is not None and case.resume_at < len(case.each_step()) and stays_in_range(setting, case)


def _unbounded(case: ScalerCase) -> bool:
    return case.config.floor is None and case.config.ceiling is None


def stays_in_range(setting: ScalerSetting, case: ScalerCase) -> bool:
    """Whether no default bound can come into play, however the scaler times its growth."""
    config = case.config
    lowest = min(_scales(case, config.growth_interval + 1, config.backoff_factor))
    lenient = config.hysteresis > 1 or config.overflow_fraction > 0
    highest = max(_scales(case, config.growth_interval, 1.0 if lenient else config.backoff_factor))
    return (config.floor is not None or lowest >= LOWEST_ORDINARY_SCALE) and (
        config.ceiling is not None or highest <= HIGHEST_ORDINARY_SCALE
    )


def _scales(case: ScalerCase, interval: int, backoff_factor: float) -> Iterator[float]:
    scale, streak = case.config.initial_scale, 0
    yield scale
    for steps in case.each_step():
        streak = streak + 1 if steps.poison is None else 0
        if streak % interval == 0:
            scale = scale * case.config.growth_factor if streak else max(scale * backoff_factor, case.config.floor or 0)
            yield scale
