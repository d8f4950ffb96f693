"""A `GradScaler` with a floor and a ceiling."""

import copy
from typing import Any

import torch

from stepspec.safe.shared.arguments import require_count, require_factors, scale_limits
from stepspec.safe.shared.operations import Tensor
from stepspec.safe.torch.shards import for_collective


class GradScaler(torch.amp.GradScaler):  # type: ignore[misc]
    """`torch.amp.GradScaler`, with its scale held from `min_scale` to `max_scale`: by default 1 and 2**24.

    With a `group`, an overflow on any of its ranks skips the step on all. That is needed where ranks hold different
    gradients, as in a pipeline; under DDP and FSDP2 it is not. Checkpoints of either class load into the other.
    """

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
        *,
        min_scale: float | None = None,
        max_scale: float | None = None,
        group: Any = None,
    ):
        require_factors(growth_factor, backoff_factor)
        require_count("growth_interval", growth_interval, 1)
        init_scale, self.min_scale, self.max_scale = scale_limits(init_scale, min_scale, max_scale)
        super().__init__(device, init_scale, growth_factor, backoff_factor, growth_interval, enabled)
        self._group = group
        self._last_overflows: list[Tensor] = []

    @property
    def skipped(self) -> bool:
        """Whether an optimizer skipped its step before the last `update()`. Reading it waits for the device."""
        return any(map(bool, self._last_overflows))

    def unscale_(self, optimizer: Any) -> None:
        self._start_without_a_loss(optimizer)
        super().unscale_(optimizer)

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        self._start_without_a_loss(optimizer)
        if self.is_enabled() and getattr(optimizer, "_step_supports_amp_scaling", False) and _lacks_state(optimizer):
            # A fused optimizer makes its state even on a step that it skips, and fused SGD leaves that uninitialised.
            state = self._per_optimizer_states[id(optimizer)]
            if state["stage"] is type(state["stage"]).READY:
                self.unscale_(optimizer)
            if any(map(bool, state["found_inf_per_device"].values())):
                state["stage"] = type(state["stage"]).STEPPED
                return None
        return super().step(optimizer, *args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        if self.is_enabled():
            states = self._per_optimizer_states.values()
            self._last_overflows = [found for state in states for found in state["found_inf_per_device"].values()]
            super().update(new_scale)
            self._scale.clamp_(self.min_scale, self.max_scale)

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """The limits are this scaler's own, so a saved scale that had collapsed comes back at the floor."""
        if "scale" in state_dict:
            state_dict = {**state_dict, "scale": min(max(state_dict["scale"], self.min_scale), self.max_scale)}
        super().load_state_dict(state_dict)

    def __deepcopy__(self, memo: dict[int, Any]) -> "GradScaler":
        memo[id(self._group)] = self._group
        copied = object.__new__(type(self))
        copied.__setstate__(copy.deepcopy(self.__getstate__(), memo))
        return copied

    def _start_without_a_loss(self, optimizer: Any) -> None:
        """Only the last stage of a pipeline calls `scale()`, which is where the scale is made."""
        if self.is_enabled() and self._group is not None and self._scale is None:
            devices = (parameter.device for group in optimizer.param_groups for parameter in group["params"])
            self._lazy_init_scale_growth_tracker(next(devices, torch.device(self._device)))

    def _unscale_grads_(self, optimizer: Any, inv_scale: Tensor, found_inf: Tensor, allow_fp16: bool) -> Any:
        found = super()._unscale_grads_(optimizer, inv_scale, found_inf, allow_fp16)
        if self.min_scale < 1:
            # The kernel looks before it multiplies, and dividing by less than 1 can overflow.
            found = super()._unscale_grads_(optimizer, torch.ones_like(inv_scale), found_inf, allow_fp16)
        if self._group is None:
            return found
        anywhere = sum((each.to(found_inf.device) for each in found.values()), found_inf)
        anywhere = for_collective(anywhere.clone(), self._group)
        torch.distributed.all_reduce(anywhere, group=self._group)
        return {found_inf.device: anywhere.clamp(max=1.0).to(found_inf.device)}


def _lacks_state(optimizer: Any) -> bool:
    parameters = (parameter for group in optimizer.param_groups for parameter in group["params"])
    return any(parameter.grad is not None and not optimizer.state.get(parameter) for parameter in parameters)
