import json
import pickle
import zipfile

import pytest
import torch

from examples.models import fsdp_graph
from schedproof import InputError, verify
from schedproof.core.overlap import AutoOverlapPass, PassConfig
from schedproof.discovery import load
from schedproof.specs.fx.live import read_graph
from tests.support.cli import run
from tests.support.fx import c10d, outcome


class Model(torch.nn.Module):
    def __init__(self, scale=1.0):
        super().__init__()
        self.register_buffer("count", torch.zeros(4))
        self.scale = torch.full((4,), scale)

    def forward(self, x, flag):
        total = c10d.wait_tensor(c10d.all_reduce(x * self.scale, "sum", "0"))
        left, right = total.split(2, 1)
        top = total.max(0).values.to(torch.float16)
        copy = x.clone()
        copy[0].add_(float("inf"))
        copy[1].neg_()
        self.count.add_(flag)
        return left * right, top, copy.view(x.shape[0] * 4), self.count * 2


def exported(model=None, **options):
    return torch.export.export(model or Model(), (torch.ones(3, 4), 3), **options)


@pytest.fixture(scope="module")
def before(tmp_path_factory):
    path = tmp_path_factory.mktemp("pt2") / "before.pt2"
    torch.export.save(exported(), path)
    return path


def edited(source, target, edit):
    """A copy of an archive, with `edit` applied to the graph's JSON."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            if name.endswith("models/model.json"):
                program = json.loads(content)
                content = edit(program, program["graph_module"]["graph"]["nodes"])
                content = content if isinstance(content, bytes) else json.dumps(program)
            new.writestr(name, content)
    return target


def move(name, above):
    def edit(program, nodes):
        names = [node["name"] for node in nodes]
        nodes.insert(names.index(above), nodes.pop(names.index(name)))

    return edit


@pytest.mark.parametrize("dynamic", [None, ({0: torch.export.Dim.AUTO}, None)])
def test_an_archive_gives_the_nodes_of_the_live_graph(tmp_path, dynamic):
    program = exported(dynamic_shapes=dynamic)
    torch.export.save(program, tmp_path / "m.pt2")

    def outline(records):
        return {(r.name, r.target, r.inputs) for r in records if r.kind == "call_function"}

    read = load(tmp_path / "m.pt2", max_bytes=10**7).records
    assert outline(read_graph(program.graph_module)) <= outline(read)
    assert verify(tmp_path / "m.pt2").verdict == "proved"


def test_an_overlapped_llama_is_proved_from_its_archives_with_nothing_unpickled(
    tmp_path, monkeypatch
):
    program = fsdp_graph("llama", layers=1, via="export").ep
    torch.export.save(program, tmp_path / "before.pt2")
    code = program.graph_module.code
    AutoOverlapPass().run(program.graph_module, PassConfig(max_memory_growth=None))
    assert program.graph_module.code != code
    torch.export.save(program, tmp_path / "after.pt2")
    for module, name in ((pickle, "loads"), (pickle, "Unpickler"), (torch, "load")):
        monkeypatch.setattr(module, name, None)
    done = run("verify", tmp_path / "after.pt2", "--against", tmp_path / "before.pt2")
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_read_moved_above_a_write_is_refuted_with_its_source_line(before, tmp_path):
    report = verify(edited(before, tmp_path / "a.pt2", move("mul_2", "add__1")), before)
    assert outcome(report) == "broken-dependency"
    assert "test_exported.py:" in report.findings[0].where["mul_2"]


def test_writes_to_different_rows_may_swap(before, tmp_path):
    def swap(program, nodes):
        for name in ("select_1", "neg_"):
            move(name, "add_")(program, nodes)

    assert verify(edited(before, tmp_path / "a.pt2", swap), before).verdict == "proved"


def test_a_changed_constant_is_a_changed_task(before, tmp_path):
    torch.export.save(exported(Model(scale=2.0)), tmp_path / "a.pt2")
    report = verify(tmp_path / "a.pt2", before)
    assert (outcome(report), report.findings[0].tasks) == ("changed-task", ["c_scale"])


class Shifted(torch.nn.Module):
    def __init__(self, shift, persistent=None):
        super().__init__()
        if persistent is None:
            self.shift = shift
        else:
            self.register_buffer("shift", shift, persistent=persistent)

    def forward(self, x):
        return x + self.shift


def compared(folder, *models):
    """The outcome for two archives, and whether they give the same when torch loads them."""
    x, paths = torch.ones(2, 2), [folder / "a.pt2", folder / "b.pt2"]
    for model, path in zip(models, paths, strict=True):
        torch.export.save(torch.export.export(model, (x,)), path)
    results = [torch.export.load(path).module()(x) for path in paths]
    return outcome(verify(*paths)), torch.equal(*results)


@pytest.mark.filterwarnings("ignore:No complete tensor", "ignore:The given buffer is not writable")
@pytest.mark.parametrize("persistent", [None, False])
@pytest.mark.parametrize(
    ("other", "expected"),
    [
        (lambda table: table[:2], ("proved", True)),
        (lambda table: table[2:], ("changed-task", False)),
        (lambda table: table[:2].t(), ("changed-task", False)),
        (lambda table: table[:1], ("changed-task", False)),
        (lambda table: table[:2].view(torch.int32), ("changed-task", False)),
        (lambda table: (table + 1)[:2], ("changed-task", False)),
    ],
)
def test_a_constant_is_known_by_its_place_in_its_storage(tmp_path, persistent, other, expected):
    table = torch.arange(8.0).view(4, 2)
    models = [Shifted(shift, persistent) for shift in (table[:2], other(table))]
    assert compared(tmp_path, *models) == expected


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
def test_a_buffer_in_the_state_dict_is_an_input(tmp_path):
    models = [Shifted(torch.full((2,), shift), persistent=True) for shift in (1.0, 2.0)]
    assert compared(tmp_path, *models) == ("proved", False)


class Keyed(torch.nn.Module):
    def __init__(self, keys):
        super().__init__()
        self.keys = keys

    def forward(self, x):
        return dict(zip(self.keys, (x + 1, x * 3), strict=True))


@pytest.mark.parametrize(("keys", "expected"), [("uv", ("proved", 2)), ("vu", ("changed-task", 3))])
def test_results_keep_their_keys(tmp_path, keys, expected):
    x, after, before = torch.ones(()), tmp_path / "a.pt2", tmp_path / "b.pt2"
    for model, path in ((Keyed(keys), after), (Keyed("uv"), before)):
        torch.export.save(torch.export.export(model, (x,)), path)
    assert (outcome(verify(after, before)), torch.export.load(after).module()(x)["u"]) == expected


def test_a_list_of_archives_is_the_ranks(before, tmp_path):
    def other_reduction(program, nodes):
        launch = next(node for node in nodes if node["name"] == "all_reduce")
        launch["inputs"][1]["arg"] = {"as_string": "max"}

    assert verify([before, before]).verdict == "proved"
    other = edited(before, tmp_path / "a.pt2", other_reduction)
    assert outcome(verify([before, other])) == "mismatched-message"


def with_a_list_for_a_device(program, nodes):
    for tensor in program["graph_module"]["graph"]["tensor_values"].values():
        tensor["device"]["type"] = []


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda program, nodes: b'{"graph_module": ', "models/model.json: .*cut short"),
        (lambda program, nodes: program["schema_version"].update(major=9), "version 9"),
        (lambda program, nodes: nodes[1].pop("inputs"), "node 1 does not fit"),
        (lambda program, nodes: nodes.append(nodes[0]), "two values are named"),
        (lambda program, nodes: nodes[0]["inputs"][0].update(arg={"as_new": 1}), "'as_new'"),
        (with_a_list_for_a_device, r"input 0: \[\] is no name"),
    ],
)
def test_a_faulty_archive_is_refused(before, tmp_path, edit, message):
    with pytest.raises(InputError, match=f"a.pt2: .*{message}"):
        verify(edited(before, tmp_path / "a.pt2", edit))


def test_the_limit_is_on_the_inflated_json(before):
    with pytest.raises(InputError, match="inflates to more than 100 bytes"):
        verify(before, max_bytes=100)


def test_a_folder_finds_archives_by_content_and_fails_on_a_cut_one(before, tmp_path):
    (tmp_path / "program.zip").write_bytes(before.read_bytes())
    torch.save({"weights": torch.ones(1)}, tmp_path / "checkpoint.pt")
    assert "passed over 1 file" in run("verify", tmp_path).stdout
    (tmp_path / "cut.pt2").write_bytes(before.read_bytes()[:900])
    done = run("verify", tmp_path)
    assert (done.returncode, "cut.pt2: the archive is cut short" in done.stderr) == (2, True)


def test_a_result_that_is_now_written_back_into_a_buffer_is_a_change(before, tmp_path):
    def write_back(program, nodes):
        specs = program["graph_module"]["signature"]["output_specs"]
        result = specs[-1]["user_output"]["arg"]["as_tensor"]
        specs[-1] = {"buffer_mutation": {"arg": result, "buffer_name": "count"}}

    [finding] = verify(edited(before, tmp_path / "a.pt2", write_back), before).findings
    assert finding.code == "changed-task"
    assert finding.message.endswith('user_output, buffer_mutation "count"]')


@pytest.fixture(scope="module")
def region(tmp_path_factory):
    class Region(torch.nn.Module):
        def forward(self, x):
            with torch.autocast("cpu"):
                return x.sin().to(torch.float16), x.cos()

    path = tmp_path_factory.mktemp("pt2") / "region.pt2"
    torch.export.save(torch.export.export(Region(), (torch.ones(2),)), path)
    return path


def body_of(nodes):
    return next(i["arg"]["as_graph"] for i in nodes[0]["inputs"] if "as_graph" in i["arg"])


def test_a_changed_type_in_a_body_is_spelt_out(region, tmp_path):
    def retype(program, nodes):
        cast = next(node for node in body_of(nodes)["graph"]["nodes"] if node["name"] == "to")
        cast["inputs"][1]["arg"]["as_scalar_type"] += 1

    [finding] = verify(edited(region, tmp_path / "a.pt2", retype), region, "graph").findings
    assert finding.tasks == ["submod_1.to"]
    assert finding.message.endswith("torch.float16), and is now aten.to.dtype(%sin, torch.float32)")


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda body: body["nodes"][0].pop("inputs"), "node 0 in the body of node 0 does not fit"),
        (
            lambda body: body["tensor_values"]["sin"]["sizes"][0].update(as_int=2**50),
            "node 0: the tensor sin spans more than",
        ),
    ],
)
def test_a_faulty_body_is_refused_with_its_place(region, tmp_path, edit, message):
    faulty = edited(region, tmp_path / "a.pt2", lambda _, nodes: edit(body_of(nodes)["graph"]))
    with pytest.raises(InputError, match=message):
        verify(faulty)


def test_two_bodies_of_one_name_must_be_one_graph(region, tmp_path):
    def twice(*, differing):
        def edit(program, nodes):
            nodes.append(json.loads(json.dumps(nodes[0])) | {"name": "again", "outputs": []})
            if differing:
                body_of(nodes[-1:])["graph"]["nodes"][0]["target"] = "torch.ops.aten.tan.default"

        return edited(region, tmp_path / "a.pt2", edit)

    assert verify(twice(differing=False), engine="graph").verdict == "proved"
    with pytest.raises(InputError, match="two values are named 'submod_1'"):
        verify(twice(differing=True))
