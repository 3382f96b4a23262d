"""Wrong programs that the stand-ins could easily make look right, each with its sound twin.

A program takes `sound`, which adds what the wrong one lacks. The rules for CUDA and NCCL are from
torch's source, and have never been compared with a GPU.
"""

from functools import partial

import torch

from schedproof import record, verify


def ones(size=4):
    return torch.ones(size, device="cuda")


def assert_not_proved(program, fault):
    """`fault` is the code of its finding, or words from the reason why it is `unknown`."""
    report = verify(record(partial(program, False), 2))
    if " " in fault:
        assert report.verdict == "unknown" and fault in report.claim("race-free").reason, report
    else:
        assert {finding.code for finding in report.findings} == {fault}, report


def assert_twins_proved(programs):
    def all_of_them(rank):
        for program in programs:
            program(True, rank)
            torch.cuda.synchronize()

    report = verify(record(all_of_them, 2))
    assert report.verdict == "proved", str(report)
