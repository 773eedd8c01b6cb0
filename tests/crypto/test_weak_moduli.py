import json
from types import SimpleNamespace

import pytest
from gmpy2 import is_prime, next_prime

from cora.aggregation.wire import Refused
from cora.crypto import InvalidKey, PublicKey, generate_keypair, pheutil, raw
from support import Deployment

LOW = 3 << 2046
WEAK = {
    "is prime": lambda: next_prime(LOW),
    "small factor": lambda: 65521 * next_prime(LOW // 65521),
    "perfect power": lambda: next_prime(3 << 1022) ** 2,
}


@pytest.fixture(scope="module", params=WEAK)
def weak(request):
    return int(WEAK[request.param]()), request.param


def test_a_weak_modulus_is_refused_in_every_format(weak, public):
    n, cause = weak
    as_json = json.dumps(json.loads(pheutil.dumps(PublicKey(public.n))) | {"n": pheutil._encoded(n)})
    for load in (
        lambda: PublicKey(n),
        lambda: PublicKey.from_bytes(n.to_bytes(256) + bytes(512)),
        lambda: PublicKey.from_phe(SimpleNamespace(n=n)),
        lambda: pheutil.load_public_key(as_json),
    ):
        with pytest.raises(InvalidKey, match=cause):
            load()


def test_a_node_refuses_to_have_a_weak_modulus_announced(weak, monkeypatch):
    n, cause = weak
    net = Deployment(engine="fast")
    with monkeypatch.context() as dishonest:
        dishonest.setattr(type(net.plan), "_pose", lambda _, announcement, *__: announcement)
        parameters = [each.announce() for each in net.station.estimators]
        announcement = net.plan.announce(net.signer, 0, n.to_bytes(256) + bytes(512), parameters)
    with pytest.raises(Refused, match=cause):
        net.nodes[0].plan.read(announcement)


def test_a_modulus_is_tested_once(monkeypatch):
    tested = []
    monkeypatch.setattr(raw, "is_prime", lambda n: tested.append(n) or is_prime(n))
    public, _ = generate_keypair(2048)
    assert PublicKey.from_bytes(bytes(public)) == public
    assert tested == [public.n]
