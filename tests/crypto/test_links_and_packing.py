import pytest
from hypothesis import given
from hypothesis import strategies as st

from cora.crypto.errors import BadSeal, InvalidKey, OutOfRange
from cora.crypto.links import Identity
from cora.crypto.packing import Flags, Layout, Slot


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
def test_extreme_sums_survive_beside_a_blotted_block(blocks, half, data):
    blocks = [[Flags(3), *block] for block in blocks]
    layout = Layout(blocks, 2 * half, capacity=256)
    values = [[2, *(data.draw(st.sampled_from([slot.low, slot.high])) for slot in block[1:])] for block in blocks]
    readable = tuple(data.draw(st.sets(st.integers(0, len(blocks) - 1), min_size=1)))
    packed = layout.pack(dict(enumerate(values)))
    first, second = ({number: packed[number] * half for number in layout.touched(readable)} for _ in range(2))
    layout.mask(first, second, readable)
    total = {number: first[number] + second[number] for number in first}
    assert not layout.has_stray_bits(total, readable)
    assert max(total.values()).bit_length() <= 256
    for number in readable:
        block, sums = layout.blocks[number], [value * half for value in values[number][1:]]
        halves = block.halves(block.read(total), block.read(first), (half, half))
        assert halves == ([[0, 0, 2 * half], *sums], [[0, 0, 0], *sums])


def test_a_mask_is_64_bits_wider_than_its_slots():
    layout, masks = Layout([[Slot(0, 255)], [Slot(0, 1)]], senders=1, capacity=256), [{0: 0} for _ in range(64)]
    for first in masks:
        layout.mask(first, {0: 0}, readable=(1,))
    assert max(first[0] for first in masks).bit_length() == 8 + 64


@pytest.mark.parametrize("values", [[6, 0, [0, 0]], [0, 2, [0, 0]], [0, -1, [0, 0]], [0, 0, [0]], [0, 0, [0, 2]], []])
def test_values_beyond_their_slots_are_refused(values):
    layout = Layout([[Slot(-5, 5), Flags(2), Slot(0, 1, length=2)]], senders=10, capacity=256)
    assert layout.pack({0: [-5, None, [0, 0]]}) == [0]
    with pytest.raises(OutOfRange):
        layout.pack({0: values})
