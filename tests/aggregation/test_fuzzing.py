import pickle
import runpy
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from support import Deployment

fuzzing = runpy.run_path(Path(__file__).with_name("fuzzing.py"))
SETUPS = st.sampled_from([0, 0, 0, 1, 1, 2, 2, 3])  # the last has proofs, which are slow


@settings(max_examples=300)
@given(SETUPS, st.integers(0, len(fuzzing["KINDS"]) - 1), st.binary(max_size=200) | st.binary(min_size=3, max_size=3))
def test_no_message_does_more_than_get_refused(setup, kind, body):
    fuzzing["feed"](bytes([setup, kind]) + body)


def test_a_task_keeps_its_id_on_its_way_to_a_worker():
    task = Deployment(min_interval=1).task
    assert pickle.loads(pickle.dumps(task)).id == task.id
