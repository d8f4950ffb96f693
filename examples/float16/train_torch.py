"""Trains in float16 through a burst of overflows, with the drop-ins and then with PyTorch's own scaler."""

import torch
from common import HELD_OUT, HIDDEN, PEAK, STEPS, WARMUP, History, show, windows

from stepspec.safe.torch import GradScaler, NoiseScaleMeter, WarmupDecayLR, clip_grad_norm_

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def train(scaler: torch.amp.GradScaler) -> History:
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, HIDDEN), torch.nn.GELU(), torch.nn.Linear(HIDDEN, 10)).to(DEVICE)
    optimizer = torch.optim.AdamW(model.parameters(), PEAK)
    scheduler = WarmupDecayLR(optimizer, WARMUP, STEPS - WARMUP, end_factor=0.1)
    meter, history = NoiseScaleMeter(model.parameters(), decay=0.95), History()
    test_pixels, test_labels = (torch.tensor(each, device=DEVICE) for each in HELD_OUT)

    for window in windows():
        for pixels, labels in window:
            with torch.autocast(DEVICE, torch.float16):
                logits = model(torch.tensor(pixels, device=DEVICE))
            loss = torch.nn.functional.cross_entropy(logits.float(), torch.tensor(labels, device=DEVICE))
            scaler.scale(loss).backward()
            meter.add(len(labels))
        reading = meter.finish(scaler.get_scale())
        scaler.unscale_(optimizer)
        clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        # PyTorch's own scaler does not say whether it skipped.
        if not getattr(scaler, "skipped", reading.status == "nonfinite"):
            scheduler.step()
        optimizer.zero_grad()

        history.accuracy.append(float((model(test_pixels).argmax(1) == test_labels).float().mean()))
        history.loss_scale.append(scaler.get_scale())
        history.noise_scale.append(float(reading.scale))
    history.finite = all(parameter.isfinite().all() for parameter in model.parameters())
    return history


if __name__ == "__main__":
    show({"stepspec.safe": train(GradScaler(DEVICE)), "torch.amp.GradScaler": train(torch.amp.GradScaler(DEVICE))})
