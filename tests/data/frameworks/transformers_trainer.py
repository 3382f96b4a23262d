"""Trains, evaluates and saves a tiny Llama with transformers' Trainer, under each strategy."""

import argparse

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("strategies", nargs="+", choices=["ddp", "fsdp2"])
parser.add_argument("--precision", choices=["bf16", "fp16"])
parser.add_argument("--workers", type=int, default=0)
parser.add_argument("--compile", action="store_true")
parser.add_argument("--steps", type=int, default=2)
options = parser.parse_args()

torch.manual_seed(0)
config = LlamaConfig(
    vocab_size=64, hidden_size=16, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2
)
rows = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(64, (26, 8))]
for strategy in options.strategies:
    sharding = {"fsdp": True, "fsdp_config": {"version": 2}} if strategy == "fsdp2" else {}
    arguments = TrainingArguments(
        strategy,
        max_steps=options.steps,
        per_device_train_batch_size=2,
        per_device_eval_batch_size=4,
        gradient_accumulation_steps=2,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=2,
        save_steps=2,
        bf16=options.precision == "bf16",
        fp16=options.precision == "fp16",
        dataloader_num_workers=options.workers,
        torch_compile=options.compile,
        report_to="none",
        disable_tqdm=True,
        **sharding,
    )
    model = LlamaForCausalLM(config)
    trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:11])
    assert arguments.device.type == "cuda"
    trainer.train()
    trainer.save_model(f"{strategy}/final")
