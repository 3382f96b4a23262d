import json
import zipfile

import pytest

from schedproof import InputError
from schedproof.specs.fx.pt2 import SCHEMA_MAJOR, read_archive


def read(path, sizes, strides, offset=0):
    def stated(size):
        return {"as_int": size} if isinstance(size, int) else {"as_expr": {"expr_str": size}}

    tensor = {"sizes": [*map(stated, sizes)], "strides": [*map(stated, strides)]}
    graph = {"tensor_values": {"x": tensor | {"storage_offset": stated(offset)}}}
    program = {"schema_version": {"major": SCHEMA_MAJOR}, "graph_module": {"graph": graph}}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("m/models/model.json", json.dumps(program))
    return read_archive(path, max_bytes=1000)


@pytest.mark.parametrize("layout", [([2**24, 2**24], [2**24, 1]), ([2**60, "s0"], [0, 1])])
def test_a_tensor_may_be_as_large_as_any_real_one(tmp_path, layout):
    assert list(read(tmp_path / "m.pt2", *layout).module["graph"]["tensor_values"]) == ["x"]


@pytest.mark.parametrize("layout", [([2**61], [1]), ([2], [2**61]), ([2**48], [1], 1)])
def test_a_tensor_past_the_limit_is_refused(tmp_path, layout):
    with pytest.raises(InputError, match=r"model.json: the tensor x spans more than 2\^48"):
        read(tmp_path / "m.pt2", *layout)


def test_a_missing_archive_is_not_called_damaged(tmp_path):
    with pytest.raises(InputError, match="cannot read it: No such file"):
        read_archive(tmp_path / "m.pt2", max_bytes=1000)
