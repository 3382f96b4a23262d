import gzip
import hashlib
import struct
from pathlib import Path

import pytest

from schedproof import InputError
from schedproof.core.megakernel import plan_moe
from schedproof.specs.megakernel.image import decode_image, encode_image
from schedproof.specs.megakernel.image_folder import image_name, replacing_images
from tests.support.megakernel import TINY, reference_layer, tiny
from tests.support.shared import DATA, megakernel_figures

#: Where the queue lengths of the tiny forward layer lie.
LENGTHS = 64 + 20 * 1024 + 576 * 32


def patched(offset, value):
    image = bytearray(encode_image(plan_moe(TINY)[0]))
    struct.pack_into("<I", image, offset, value)
    return image


def test_the_sections_are_where_the_device_expects_them():
    image = encode_image(plan_moe(TINY)[1])
    assert len(image) == 43_520
    assert struct.unpack_from("<16I", image) == (20, 4, 32, 1024, 14, *[0] * 11)
    assert struct.unpack_from("<8i", image, LENGTHS) == (8, 13, 0, 0, 4, 5, 6, 7)
    assert struct.unpack_from("<4i", image, LENGTHS + 16 + 4 * 32) == (2, 0, 3, 1)
    assert struct.unpack_from("<4i", image, LENGTHS + 16 + 12 * 32) == (101, 6, 2, -1)
    assert struct.unpack("<8i", image[-32:]) == (1, 0, 0, 0, 0, 0, 0, 0)


@pytest.mark.parametrize("changes", [{"mode": "pull"}, {"cube_cores": 40, "experts": 40}])
def test_an_image_reads_back(changes):
    image = encode_image(plan_moe(tiny(backward=True, **changes))[1])
    assert encode_image(decode_image(image)) == image


@pytest.mark.parametrize("name", ["fwd_default", "bwd_pull_asym", "bwd_ep1"])
def test_images_have_the_reference_hashes(name):
    reference = megakernel_figures(f"moe_{name}")
    configs = plan_moe(reference_layer(reference["config"]))
    for rank, expected in reference["ranks"].items():
        image = encode_image(configs[int(rank)])
        assert hashlib.sha256(image).hexdigest() == expected["image_sha256"]


def test_the_reference_mhc_image_reads_back():
    image = gzip.decompress((DATA / "megakernel/mhc_grad_T128_t32_c20.bin.gz").read_bytes())
    assert encode_image(decode_image(image)) == image


@pytest.mark.parametrize("length", [0, 63, 64, 5000, LENGTHS + 8, 43_519])
def test_a_cut_image_is_refused(length):
    with pytest.raises(InputError, match=f"cut short: it has {length:,} bytes"):
        decode_image(encode_image(plan_moe(TINY)[0])[:length])


def test_trailing_bytes_are_refused():
    with pytest.raises(InputError, match=r"43,521 bytes, but .* only 43,520"):
        decode_image(encode_image(plan_moe(TINY)[0]) + b"\n")


@pytest.mark.parametrize(
    ("offset", "value", "cause"),
    [
        (4, 2**32 - 2, "cut short"),
        (8, 2**32 - 16, "4,294,967,280 tasks"),
        (8, 33, "task_capacity is 33"),
        (12, 2**32 - 16, "4,294,967,280 events"),
        (20, 3, "diagnostic_mode is 3"),
        (36, 4, "protocol_version is 4"),
        (40, 1, "queue_layout is 1"),
        (40, 2, "cut short.* and 6 workers need"),
        (44, 64, "worker_queue_offset is 64"),
        (60, 7, "unknown header word: the one at byte 60 is 7"),
        (LENGTHS, 33, "cube queue's length is 33"),
        (LENGTHS + 4, 2**32 - 1, "vector queue's length is -1"),
        (LENGTHS + 12, 1, "fourth queue length"),
    ],
)
def test_an_unknown_word_is_refused_by_name(offset, value, cause):
    with pytest.raises(InputError, match=cause):
        decode_image(patched(offset, value))


@pytest.mark.parametrize("offset", [20, 24, 28, 43_000])
def test_profiling_words_and_scratch_are_dropped(offset):
    assert encode_image(decode_image(patched(offset, 1))) == encode_image(plan_moe(TINY)[0])


def test_a_failed_move_puts_the_old_images_back(tmp_path, monkeypatch):
    old = {image_name(rank): b"old" for rank in range(3)}
    for name, content in old.items():
        (tmp_path / name).write_bytes(content)
    rename = Path.replace

    def failing(source, target):
        if source.name == target.name == image_name(1):
            raise OSError(28, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", failing)
    with pytest.raises(InputError, match="No space"), replacing_images(tmp_path, plan_moe(TINY)):
        pass
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == old
