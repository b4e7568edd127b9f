import pytest

from common.config.site import ServerConfig
from common.errors import InputError
from viewfuse.demo.crowd import mill
from viewfuse.demo.prepare import DemoFolder, Playlist, prepare
from viewfuse.demo.render import write_pets_sequence
from viewfuse.offline.progress import Progress


def test_keys_are_kept_and_the_model_is_trained_again_only_for_other_footage(tmp_path, capsys):
    view = (
        write_pets_sequence(tmp_path / "t", mill(13, seed=1), views=1, size=(320, 180)) / "View_001"
    )
    folder = DemoFolder(tmp_path / "demo")

    def trains():
        prepare(folder, Playlist([[str(view)]], [[f"{view}@0-20"]], []), ServerConfig(), Progress())
        return "Learned from" in capsys.readouterr().out

    assert trains()
    key = folder.site.server_key.read_bytes()
    assert not trains()
    (view / "frame_0090.jpg").unlink()
    assert trains()
    folder.model.write_bytes(b"damaged")
    assert trains()
    assert folder.site.server_key.read_bytes() == key
    assert folder.site.read_config().scenes["demo"].replay.take_seconds == (3,)


def test_the_demo_keeps_out_of_a_real_site(tmp_path):
    (tmp_path / "site").mkdir()
    with pytest.raises(InputError, match="would overwrite"), DemoFolder(tmp_path).claimed():
        pass


def test_two_demos_do_not_share_a_folder(tmp_path):
    folder = DemoFolder(tmp_path)
    with folder.claimed(), pytest.raises(InputError, match="already"), folder.claimed():
        pass
