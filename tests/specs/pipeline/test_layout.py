from schedproof.specs.pipeline.layout import Layout
from tests.support.pipelines import table


def test_a_copy_with_another_row_is_read_as_the_original_was():
    layout = Layout(table("0F0,0F1 / 1F0,1F1 / 2F0,2F1"), loaded=True, fsdp={2}, inference=True)
    copy = layout.with_row(1, layout.rows[1][::-1])
    assert copy.rows == table("0F0,0F1 / 1F1,1F0 / 2F0,2F1").actions()
    assert (copy.communicates, copy.sharded, copy.inference) == (True, {2}, True)
    assert copy.where(0, 0) is None
