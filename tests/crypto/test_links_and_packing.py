import pytest
from hypothesis import given
from hypothesis import strategies as st

from cora.crypto.errors import BadSeal, InvalidKey, OutOfRange
from cora.crypto.links import Identity
from cora.crypto.packing import Layout, Slot


def test_a_link_opens_only_at_its_receiver_in_its_direction_and_context():
    node, aggregator, station = Identity(), Identity(), Identity()
    link = node.link_to(aggregator.public)
    sealed = link.seal(b"report", b"round 1")
    assert aggregator.link_from(node.public).open(sealed, b"round 1") == b"report"
    assert link.seal(b"report", b"round 1") != sealed
    for other, context in [
        (link, b"round 2"),
        (aggregator.link_to(node.public), b"round 1"),
        (station.link_from(node.public), b"round 1"),
    ]:
        with pytest.raises(BadSeal):
            other.open(sealed, context)


def test_a_degenerate_link_key_is_refused():
    with pytest.raises(InvalidKey):
        Identity().link_to(bytes(32))


slots = st.builds(lambda low, span: Slot(low, low + span), st.integers(-(2**70), 2**70), st.integers(0, 2**90))


@given(st.lists(st.lists(slots, min_size=1, max_size=6), min_size=2, max_size=4), st.integers(1, 10**6), st.data())
def test_extreme_sums_survive_beside_a_masked_group(groups, senders, data):
    layout = Layout(groups, senders, capacity=256)
    values = [[data.draw(st.sampled_from([slot.low, slot.high])) for slot in group] for group in groups]
    masked = data.draw(st.integers(0, len(groups) - 1))
    one = [0] * layout.plaintexts
    for block, each in zip(layout.blocks, values, strict=True):
        block.add(one, block.lift(each).items())
    summed = [plaintext * senders + mask for plaintext, mask in zip(one, layout.mask([masked]), strict=True)]
    counts = [None if index == masked else senders for index in range(len(groups))]
    assert layout.unpack(summed, counts) == [
        count and [value * senders for value in each] for count, each in zip(counts, values, strict=True)
    ]


def test_a_mask_is_64_bits_wider_than_its_slots():
    layout = Layout([[Slot(0, 255)], [Slot(0, 1)]], senders=1, capacity=256)
    assert max(layout.mask([0])[0] for _ in range(64)).bit_length() == 8 + 64


def test_values_and_sums_beyond_their_slots_are_refused():
    layout = Layout([[Slot(-5, 5)]], senders=10, capacity=256)
    for impossible in (
        lambda: layout.blocks[0].lift([6]),
        lambda: layout.blocks[0].lift([]),
        lambda: layout.unpack([31], [3]),
    ):
        with pytest.raises(OutOfRange):
            impossible()
