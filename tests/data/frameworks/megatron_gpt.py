"""Trains a tiny GPT with megatron-core's pipeline schedules, DDP and optimizer."""

import argparse
import itertools
import os

import torch
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.enums import ModelType
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.tensor_parallel import model_parallel_cuda_manual_seed
from megatron.core.transformer import TransformerConfig

parser = argparse.ArgumentParser()
parser.add_argument("--tensor", type=int, default=1, help="ranks that share a layer")
parser.add_argument("--pipeline", type=int, default=1, help="ranks in a pipeline")
parser.add_argument("--chunks", type=int, default=1, help="virtual stages of a rank")
parser.add_argument("--overlap", action="store_true", help="distributed optimizer, overlapped")
parser.add_argument("--unbatched", action="store_true", help="no batch_isend_irecv")
options = parser.parse_args()
stages = options.pipeline * options.chunks
virtual = options.chunks if options.chunks > 1 else None

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
torch.distributed.init_process_group("nccl")
parallel_state.initialize_model_parallel(options.tensor, options.pipeline, virtual)
model_parallel_cuda_manual_seed(0)
config = TransformerConfig(
    num_layers=max(2, stages),
    hidden_size=16,
    num_attention_heads=2,
    pipeline_dtype=torch.float32,
    tensor_model_parallel_size=options.tensor,
    pipeline_model_parallel_size=options.pipeline,
    virtual_pipeline_model_parallel_size=virtual,
    batch_p2p_comm=not options.unbatched,
    overlap_p2p_comm=options.unbatched and virtual is not None,
    finalize_model_grads_func=finalize_model_grads,
)
ddp = DistributedDataParallelConfig(
    overlap_grad_reduce=options.overlap,
    overlap_param_gather=options.overlap,
    use_distributed_optimizer=options.overlap,
    bucket_size=1000,
)
models = []
for chunk in range(options.chunks):
    stage = chunk * options.pipeline + parallel_state.get_pipeline_model_parallel_rank()
    gpt = GPTModel(
        config,
        get_gpt_layer_local_spec(),
        vocab_size=64,
        max_sequence_length=8,
        pre_process=stage == 0,
        post_process=stage == stages - 1,
        vp_stage=chunk if virtual else None,
    ).cuda()
    gpt.model_type = ModelType.encoder_or_decoder
    models.append(DistributedDataParallel(config, ddp, gpt))
if options.overlap:
    config.no_sync_func = [model.no_sync for model in models] if virtual else models[0].no_sync
optimizer = get_megatron_optimizer(
    OptimizerConfig(lr=1e-3, use_distributed_optimizer=options.overlap), models
)
tokens = torch.arange(16, device="cuda").view(2, 8)


def forward(batches, model):
    x = next(batches)
    return model(x, x % 8, None, labels=x), lambda losses: (losses.mean(), {})


for _ in range(3):
    for model in models:
        model.zero_grad_buffer()
    optimizer.zero_grad()
    batches = [itertools.repeat(tokens) for _ in models]
    get_forward_backward_func()(
        forward_step_func=forward,
        data_iterator=batches if virtual else batches[0],
        model=models,
        num_microbatches=2 * options.pipeline,
        seq_length=8,
        micro_batch_size=2,
        forward_only=False,
    )
    _, norm, _ = optimizer.step()
    print(f"gradient norm: {norm:.2f}")
