import runpy
import struct
from pathlib import Path

import msgspec
from hypothesis import given, settings
from hypothesis import strategies as st

from cora.aggregation.task import Task
from cora.protocols.plan import Plan
from support import Deployment

feed = runpy.run_path(Path(__file__).with_name("fuzzing.py"))["feed"]
parameters = st.lists(st.tuples(st.integers(0, 23), st.floats()), max_size=4).map(
    lambda changes: b"".join(struct.pack("<Bd", *change) for change in changes)
)


@settings(max_examples=500)
@given(st.integers(0, 2), st.integers(0, 5), st.binary(max_size=200) | parameters)
def test_no_message_does_more_than_get_refused(protocol, kind, body):
    feed(bytes([protocol, kind]) + body)


def test_a_task_keeps_its_id_on_a_trip_through_a_file():
    task = Deployment(min_interval=1).task
    assert Plan(msgspec.json.decode(msgspec.json.encode(task), type=Task)).id == Plan(task).id
