"""Fine-tunes a bundle for a few steps on the CPU, and saves a model that stock transformers loads.

    schedproof inline HuggingFaceTB/SmolLM2-135M-Instruct --tp 3 -o smol
    schedproof verify smol
    torchrun --nproc-per-node 3 examples/fine_tune.py smol tuned

It teaches the model one answer, and prints the loss and the gradients' norm at each step.
"""

import argparse

import torch
import torch.distributed as dist
from transformers import AutoTokenizer

from schedproof.core.inline import clip_grad_norm_, load

QUESTION = [{"role": "user", "content": "What is the name of our cluster?"}]
ANSWER = "Our cluster is called Blue Heron."


def lesson(tokenizer):
    """The tokens of the exchange, and labels that count only the answer."""
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    answer = tokenizer(ANSWER + tokenizer.eos_token, add_special_tokens=False)["input_ids"]
    return torch.tensor([prompt + answer]), torch.tensor([[-100] * len(prompt) + answer])


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("bundle", help="the folder that `schedproof inline --tp N` wrote")
    parser.add_argument("output", help="a folder for the whole fine-tuned model")
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=5)
    options = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)  # Under TP, all ranks take the same batch and the same dropout.
    tokenizer = AutoTokenizer.from_pretrained(options.tokenizer)
    tokens, labels = lesson(tokenizer)
    model = load(options.bundle).float().train()  # bfloat16 would round small updates away.
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    for step in range(options.steps):
        loss = model(tokens, labels=labels, use_cache=False).loss
        loss.backward()
        norm = clip_grad_norm_(model, 1.0)
        optimizer.step()
        optimizer.zero_grad()
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss.item():.4f}, norm {norm.item():.4f}", flush=True)

    model.save_pretrained(options.output)  # Every rank calls it, and the first writes.
    if dist.get_rank() == 0:
        tokenizer.save_pretrained(options.output)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
