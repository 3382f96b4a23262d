"""Small plans, written as the data of a plan file."""

import json

from schedproof import Plan


def document(tasks=None, queues=None, **more):
    """The given plan, or by default a sound one of a fetch and a matmul."""
    if tasks is None:
        tasks = [
            {"id": "fetch", "writes": [["x", 0, 64]], "signals": ["x_ready"]},
            {
                "id": "matmul",
                "waits": {"x_ready": 1},
                "reads": [["x", 0, 64]],
                "writes": ["y"],
                "needs": ["fetch"],
            },
        ]
        queues = queues or {"dma": ["fetch"], "cube": ["matmul"]}
    if queues is None:
        queues = {f"q{index}": [task["id"]] for index, task in enumerate(tasks)}
    return {"format": "schedproof-plan", "version": 1, "tasks": tasks, "queues": queues, **more}


def racing():
    data = document()
    del data["tasks"][1]["waits"]
    return data


def plan_of(data):
    options = {key: data[key] for key in ("channels", "windows", "blocking") if key in data}
    return Plan.from_tasks(data["tasks"], data["queues"], **options)


def plan(tasks=None, queues=None, **more):
    """With no `queues`, each task has a queue of its own."""
    return plan_of(document(tasks, queues, **more))


def saved(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data, indent=1))
    return path


def verdicts(report):
    return {claim.claim: str(claim.verdict) for claim in report.claims}


def codes(report):
    return sorted({finding.code for finding in report.findings})


def warned():
    """A proved plan with the warning `similar-names`."""
    return document([{"id": "a", "writes": ["kv"]}, {"id": "b", "writes": ["KV"]}])
