"""The environment variables of a rank."""

from collections.abc import Mapping

from schedproof.recorder.job import Job


def rank_environment(job: Job, inherited: Mapping[str, str], *, forked: bool) -> dict[str, str]:
    """What torchrun would set. No one listens at the master's address."""
    # Fixed seeds make a run repeatable. Ranks that one process forks share its hashes.
    hash_seed = str(1 if forked else job.rank + 1)
    if inherited.get("PYTHONHASHSEED", "") not in ("", "random"):
        hash_seed = inherited["PYTHONHASHSEED"]
    defaults = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "29500", "OMP_NUM_THREADS": "1"}
    return {
        **defaults,
        **inherited,
        **job.variables(),
        "PYTHONHASHSEED": hash_seed,
        "ROLE_NAME": "default",
        "TORCHELASTIC_RUN_ID": "none",
        "TORCHELASTIC_RESTART_COUNT": "0",
        "TORCHELASTIC_MAX_RESTARTS": "0",
    }
