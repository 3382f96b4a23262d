"""Runs deepspeed_zero.py on a DeepSpeed that cannot be imported beside a GPU without `nvcc`."""

import os
import runpy
from pathlib import Path
from unittest import mock

os.environ["DS_ACCELERATOR"] = "cuda"
with mock.patch("torch.cuda.is_available", return_value=False):
    import deepspeed  # noqa: F401

runpy.run_path(str(Path(__file__).with_name("deepspeed_zero.py")), run_name="__main__")
