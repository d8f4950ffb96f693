"""Which cases each loss-scale rule covers."""

from stepspec.conformance.loss_scale.case import ScalerCase, ScalerSetting

# No default floor is above the first, and no default ceiling below the second.
LOWEST_ORDINARY_SCALE = 1.0
HIGHEST_ORDINARY_SCALE = 2.0**24


def ordinary(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.config.hysteresis == 1 and _unbounded(case) and _stays_in_range(case)


def hysteresis(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.config.hysteresis > 1 and _unbounded(case) and _stays_in_range(case)


def default_bounds(setting: ScalerSetting, case: ScalerCase) -> bool:
    return _unbounded(case)


def configured_floor(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.config.floor is not None and _stays_in_range(case)


def configured_ceiling(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.config.ceiling is not None and _stays_in_range(case)


def overflow_fraction(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.config.overflow_fraction > 0 and _stays_in_range(case)


def abort(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.config.abort_scale is not None


def any_rank(setting: ScalerSetting, case: ScalerCase) -> bool:
    return bool(case.config.placements) and ordinary(setting, case)


def resume(setting: ScalerSetting, case: ScalerCase) -> bool:
    return case.resume_at is not None and case.resume_at < len(case.each_step()) and _stays_in_range(case)


def _unbounded(case: ScalerCase) -> bool:
    return case.config.floor is None and case.config.ceiling is None


def _stays_in_range(case: ScalerCase) -> bool:
    """Whether no default bound can come into play, however the scaler times its growth."""
    config = case.config
    overflows = sum(steps.count for steps in case.history if steps.poison is not None)
    growths = (len(case.each_step()) - overflows) // config.growth_interval
    lowest = config.initial_scale * config.backoff_factor**overflows
    highest = config.initial_scale * config.growth_factor ** min(growths, 100)
    return (config.floor is not None or lowest >= LOWEST_ORDINARY_SCALE) and (
        config.ceiling is not None or highest <= HIGHEST_ORDINARY_SCALE
    )
