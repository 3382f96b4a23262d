import json

import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from schedproof import InputError
from schedproof.specs.io.json_text import (
    colons_in,
    may_repeat_keys,
    refuse_deep_nesting,
    refuse_repeated_keys,
)

STRINGS = st.sampled_from(['"a"', r'"\u0061"', '":"', r'"\u003a"', r'"\":"', r'"\\"', '"1 a"'])


def objects(values):
    pairs = st.lists(st.builds("{}: {}".format, STRINGS, values), max_size=3)
    return pairs.map(lambda pairs: "{" + ", ".join(pairs) + "}")


@given(objects(STRINGS | objects(STRINGS)))
@example(r'{"a": 1, "a": "\u003A"}')
def test_no_repeat_passes_either_test(text):
    repeats = []
    json.loads(text, object_pairs_hook=lambda pairs: repeats.append(len(dict(pairs)) < len(pairs)))
    suspected = may_repeat_keys(text, colons_in(msgspec.json.decode(text)))
    assert suspected == (any(repeats) or "u003" in text)
    if any(repeats):
        with pytest.raises(InputError, match="is repeated"):
            refuse_repeated_keys(text)
    else:
        refuse_repeated_keys(text)


def test_the_second_of_two_equal_keys_is_blamed():
    text = '{"a b": {"a b": "a b"},\n "ü": ' + "9" * 5000 + ',\n "é": 1, "a\\u0020b": 2}'
    with pytest.raises(InputError, match=r"^line 3, column 10: the key 'a b' is repeated$"):
        refuse_repeated_keys(text)


def test_only_brackets_outside_strings_nest():
    refuse_deep_nesting("[" * 64 + '"\\"[[\\\\"' + "]" * 64)
    with pytest.raises(InputError, match="more than 64 levels"):
        refuse_deep_nesting('["]\\\\",' * 65)
