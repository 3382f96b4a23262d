"""Flight-recorder dumps for tests. Those of NCCL are model-made, from torch's source."""

import json
import pickle

from tests.support.shared import ROOT

#: What torch 2.13 wrote on gloo. Only rank 0 broadcasts, at line 14, before an all-reduce at 15.
REAL = ROOT / "tests" / "data" / "flight"


def call(name, size=4, *, group="0", done=True, **fields):
    """An entry, which `dump` numbers. A list of them is one coalesced call."""
    return {
        "profiling_name": name if ":" in name else f"nccl:{name}",
        "process_group": (group, "default_pg" if group == "0" else "undefined"),
        "is_p2p": name.startswith(("send", "recv")),
        "input_sizes": [[size]],
        "output_sizes": [[size]],
        "input_dtypes": ["Float"],
        "output_dtypes": ["Float"],
        "state": "completed" if done else "scheduled",
        "retired": done,
        **fields,
    }


def batch(*names, done=True, size=4, **closing):
    parts = [call(name, size, done=False) for name in names]
    return [*parts, call("coalesced", done=done, **{"is_p2p": parts[0]["is_p2p"], **closing})]


def dump(*calls, lost=0, groups=None):
    """The ring has overwritten the first `lost` entries."""
    entries, counts = [], {}
    for each in calls:
        parts = each if isinstance(each, list) else [each]
        key = (parts[0]["process_group"], parts[0]["profiling_name"][:4])
        count = counts.setdefault(key, {"collective_seq_id": 0, "p2p_seq_id": 0})
        count["p2p_seq_id" if parts[0]["is_p2p"] else "collective_seq_id"] += 1
        for part in parts:
            entries.append({"record_id": len(entries), **count, **part})
    config = {name: {"ranks": str(ranks)} for name, ranks in (groups or {}).items()}
    return {"version": "2.10", "pg_config": config, "entries": entries[lost:]}


def pickled(value):
    return pickle.dumps(value, 2)


def saved(folder, *dumps):
    """None stands for a rank that left no dump."""
    for rank, each in enumerate(dumps):
        if each is not None:
            (folder / f"rank_{rank}.json").write_text(json.dumps(each))
    return folder
