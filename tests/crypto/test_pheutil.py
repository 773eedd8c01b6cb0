import pytest
from click.testing import CliRunner
from phe.command_line import cli

from cora.common.errors import CoraError
from cora.crypto import pheutil


def tool(*arguments):
    result = CliRunner().invoke(cli, [str(each) for each in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_pheutil_reads_our_keys_and_numbers(private, tmp_path):
    items = {"private": private, "public": private.public, "a": pheutil.encrypt(private.public, -2.5)}
    for name, item in items.items():
        (tmp_path / name).write_text(pheutil.dumps(item))
    tool("add", tmp_path / "public", tmp_path / "a", 10, "--output", tmp_path / "b")
    assert float(tool("decrypt", tmp_path / "private", tmp_path / "b")) == 7.5
    assert pheutil.load_private_key(pheutil.dumps(private)).public.hs == private.public.hs


def test_we_read_pheutils_keys_and_numbers(tmp_path):
    tool("genpkey", "--keysize", 2048, tmp_path / "private")
    tool("extract", tmp_path / "private", tmp_path / "public")
    tool("encrypt", tmp_path / "public", 21.25, "--output", tmp_path / "a")
    public = pheutil.load_public_key((tmp_path / "public").read_text())
    theirs, ours = pheutil.load_number((tmp_path / "a").read_text(), public), pheutil.encrypt(public, 1)
    total = theirs + ours
    assert pheutil.decrypt(pheutil.load_private_key((tmp_path / "private").read_bytes()), total) == 22.25


def test_numbers_add_whatever_their_scales(public, private, stranger):
    first, second, whole = pheutil.encrypt(public, 2.5), pheutil.encrypt(public, -1), pheutil.Scaled(public.encrypt(7))
    results = [first + second, whole + first, first - whole, sum([first, second, whole]), 2 * first, first + 0.25]
    assert [pheutil.decrypt(private, each) for each in results] == [1.5, 9.5, -4.5, 8.5, 5, 2.75]
    for other in (pheutil.encrypt(stranger.public, 1), pheutil.Scaled(public.encrypt(1), 400)):
        with pytest.raises(CoraError, match=r"another key|overflow"):
            first + other


@pytest.mark.parametrize(
    "text",
    ["", "[]", "[" * 9999, '{"kty": "DAJ", "alg": "PAI-GN1", "n": 5}', '{"v": "0", "e": 0}', '{"v": "2", "e": 1e9}'],
    ids=range(6),
)
def test_anything_else_is_refused(text, public):
    for load in (pheutil.load_public_key, pheutil.load_private_key, lambda text: pheutil.load_number(text, public)):
        with pytest.raises(CoraError):
            load(text)
