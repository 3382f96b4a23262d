"""Fits a small network with Lightning's Trainer or with Fabric."""

import argparse
import os

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

parser = argparse.ArgumentParser()
parser.add_argument("api", choices=["trainer", "fabric"])
parser.add_argument("strategy")
parser.add_argument("--precision", default="32")
parser.add_argument("--joined", action="store_true", help="wait for the stream that built DDP")
parser.add_argument("--crossed", action="store_true", help="log in each rank's own order")
parser.add_argument("--sync-batchnorm", action="store_true")
options = parser.parse_args()

lightning.seed_everything(0)
rows = TensorDataset(torch.randn(16, 8), torch.randn(16, 1))
loader = DataLoader(rows, batch_size=4, pin_memory=True)
network = nn.Sequential(nn.Linear(8, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 1))
setup = {
    "accelerator": "cuda",
    "devices": int(os.environ["WORLD_SIZE"]),
    "strategy": options.strategy,
    "precision": options.precision,
}


class Regression(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.network = network

    def on_fit_start(self):
        if options.joined:
            torch.cuda.synchronize()

    def training_step(self, batch, index):
        loss = nn.functional.mse_loss(self.network(batch[0]), batch[1])
        self.log("train", loss, sync_dist=True)
        return loss

    def validation_step(self, batch, index):
        error = self.network(batch[0]) - batch[1]
        metrics = {"mse": error.square().mean(), "mae": error.abs().mean()}
        for name in sorted(metrics, reverse=options.crossed and self.global_rank == 1):
            self.log(name, metrics[name], sync_dist=True)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


if options.api == "trainer":
    trainer = lightning.Trainer(
        **setup,
        max_epochs=2,
        logger=CSVLogger("logs"),
        log_every_n_steps=1,
        enable_progress_bar=False,
        sync_batchnorm=options.sync_batchnorm,
    )
    trainer.fit(Regression(), loader, loader)
else:
    fabric = lightning.Fabric(**setup)
    fabric.launch()
    model = fabric.setup_module(network)
    if options.joined:
        torch.cuda.synchronize()
    optimizer = fabric.setup_optimizers(torch.optim.AdamW(model.parameters()))
    for x, y in fabric.setup_dataloaders(loader):
        loss = nn.functional.mse_loss(model(x), y)
        fabric.backward(loss)
        optimizer.step()
        optimizer.zero_grad()
        fabric.print(fabric.all_reduce(loss.detach()).item())
    fabric.save("fabric.ckpt", {"model": model, "optimizer": optimizer})
    fabric.load("fabric.ckpt", {"model": model, "optimizer": optimizer})
