"""Trains six linear layers under DeepSpeed's ZeRO, in bf16 and with overlapped communication."""

import argparse

import deepspeed
import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("stage", type=int)
parser.add_argument("--scattered", action="store_true", help="no contiguous gradients")
parser.add_argument("--large", action="store_true", help="a weight exceeds a bucket")
parser.add_argument("--no-bias", action="store_true")
parser.add_argument("--persist", action="store_true", help="stage 3 keeps the biases whole")
parser.add_argument("--untimed", action="store_true", help="no throughput timer")
options = parser.parse_args()

model = nn.Sequential(*(nn.Linear(16, 16, bias=not options.no_bias) for _ in range(6)))
zero = {
    "stage": options.stage,
    "overlap_comm": True,
    "contiguous_gradients": not options.scattered,
    "reduce_bucket_size": 200 if options.large else 300,
}
if options.stage == 3:
    zero["stage3_param_persistence_threshold"] = 100 if options.persist else 0
config = {
    "train_micro_batch_size_per_gpu": 4,
    "gradient_accumulation_steps": 2,
    "gradient_clipping": 1.0,
    "zero_optimization": zero,
    "bf16": {"enabled": True},
    "optimizer": {"type": "AdamW", "params": {"torch_adam": True}},
    "timers": {"throughput": {"enabled": not options.untimed}},
}
engine, *_ = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=config)
assert engine.device.type == "cuda"
for _ in range(6):
    x = torch.randn(4, 16, device=engine.device, dtype=torch.bfloat16)
    engine.backward(engine(x).float().square().mean())
    engine.step()
