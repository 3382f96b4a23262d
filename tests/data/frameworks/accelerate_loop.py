"""A training loop under accelerate, which gathers metrics, saves its state and loads it again."""

import argparse

import torch
from accelerate import Accelerator, DataLoaderConfiguration, FullyShardedDataParallelPlugin
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("--fsdp2", action="store_true")
parser.add_argument("--precision", default="no")
parser.add_argument("--dispatch", action="store_true", help="rank 0 loads every batch")
options = parser.parse_args()

accelerator = Accelerator(
    mixed_precision=options.precision,
    gradient_accumulation_steps=2,
    fsdp_plugin=FullyShardedDataParallelPlugin(fsdp_version=2) if options.fsdp2 else None,
    dataloader_config=DataLoaderConfiguration(dispatch_batches=options.dispatch, non_blocking=True),
)
assert accelerator.device.type == "cuda"
model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), nn.Linear(16, 1))
rows = TensorDataset(torch.randn(22, 8), torch.randn(22, 1))
loader = DataLoader(rows, batch_size=3, shuffle=True, pin_memory=True)
model, optimizer, loader = accelerator.prepare(model, torch.optim.AdamW(model.parameters()), loader)
for x, y in loader:
    with accelerator.accumulate(model):
        accelerator.backward(nn.functional.mse_loss(model(x), y))
        if accelerator.sync_gradients:
            accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
with torch.no_grad():
    assert sum(len(accelerator.gather_for_metrics(model(x))) for x, _ in loader) == len(rows)
accelerator.save_state("state")
accelerator.wait_for_everyone()
accelerator.load_state("state")
accelerator.end_training()
