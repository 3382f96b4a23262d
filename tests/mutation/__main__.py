"""`python -m tests.mutation GROUP`: mutates a part of our code, and counts what the tests miss.

`GROUP.toml` names the functions and the tests, and gives the reason for each surviving mutant. One
with no reason fails the run: it needs a test, unless it is equivalent or harmless. Harmless means
that it cannot turn a wrong schedule into a proved one.

A mutant with a reason cannot fail the run, and trying it takes every test that reaches it. So it is
tried only with `--reviewed`, which finds the reasons that a newer test has made needless.
"""

import argparse
import json
import os
import sys
import tomllib
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import Phase, settings

from schedproof.proofs.plan import check
from schedproof.proofs.values import second_engine
from schedproof.pytest_plugin import register_profiles
from tests.mutation.mutants import mutants_of
from tests.mutation.trial import Trial

FOLDER = Path(__file__).parent
_REVIEWS = ("equivalent", "harmless")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("group", help="a TOML file of this folder, without its suffix")
    parser.add_argument("--only", default="", help="mutants whose file or key contains this")
    parser.add_argument("--again", action="store_true", help="skip those that were killed before")
    parser.add_argument("--reviewed", action="store_true", help="also try those with a reason")
    options = parser.parse_args()
    file = FOLDER / f"{options.group}.toml"
    group = tomllib.loads(file.read_text())
    reviews = {
        key: kind for kind in _REVIEWS for entry in group.get(kind, ()) for key in entry["mutants"]
    }
    memory = Path(".pytest_cache", f"mutation-{file.stem}.json")
    memory.parent.mkdir(exist_ok=True)
    killers = json.loads(memory.read_text()) if memory.exists() else {}
    every = mutants_of(group["targets"])
    chosen = [
        mutant
        for mutant in every
        if options.only in mutant.name and not (options.again and killers.get(mutant.name))
    ]
    tried = [mutant for mutant in chosen if options.reviewed or mutant.key not in reviews]

    def survived(mutant):
        memory.write_text(json.dumps(killers))
        if mutant.key not in reviews:
            key = json.dumps(mutant.key, ensure_ascii=False)
            print(f"survived: {mutant.path}:{mutant.lines[0]}  {key}", flush=True)

    survivors = _survivors(tried, group["tests"], killers, survived) if tried else []
    memory.write_text(json.dumps(killers))
    killed = {mutant.key for mutant in tried} - {mutant.key for mutant in survivors}
    for key in sorted(set(reviews) - ({mutant.key for mutant in every} - killed)):
        print(f"needs no review any more: {key}")
    counts = Counter(reviews.get(m.key, "unreviewed") for m in chosen if m.key not in killed)
    kinds = ", ".join(f"{counts[kind]} {kind}" for kind in (*_REVIEWS, "unreviewed"))
    print(f"{file.stem}: {len(chosen)} mutants, {len(killed)} killed, {kinds}")
    return int(counts["unreviewed"] > 0)


def _survivors(chosen, tests, killers, survived):
    os.environ["HYPOTHESIS_PROFILE"] = "mutation"
    if any(mutant.path.is_relative_to("proofs/checker") for mutant in chosen):
        os.environ["NUMBA_DISABLE_JIT"] = "1"  # or it runs the code in its cache, not the mutant
    # Large plans get no second opinion from Z3, so it must not be what catches a mutant.
    check.AUTO_Z3_SIZE = second_engine.AUTO_Z3_STEPS = -1
    register_profiles()
    phases = [Phase.explicit, Phase.generate]
    settings.register_profile("mutation", settings.get_profile("schedproof-ci"), phases=phases)
    trial = Trial(chosen, killers, survived)
    unused = [f"-pno:{plugin}" for plugin in ("hypothesispytest", "cacheprovider", "logging")]
    pytest.main(["-qq", "--tb=no", "--assert=plain", *unused, *tests], [trial])
    if trial.survivors is None:
        sys.exit(2)
    return trial.survivors


if __name__ == "__main__":
    sys.exit(main())
