import numpy as np
import pytest

from jobs.train.folder import Checkpoint, ModelFolder
from jobs.train.layout import Layout
from pipeline.errors import Failure


def checkpoint(examples):
    return Checkpoint(
        Layout(False, [], [], True, False), b"at %d" % examples, examples, [np.full(3, examples)]
    )


def test_save_that_fails_leaves_the_earlier_model_with_its_own_position(tmp_path, monkeypatch):
    def full_disk(descriptor):
        raise OSError("No space left on device")

    with ModelFolder(tmp_path) as folder:
        folder.save(checkpoint(1))
        monkeypatch.setattr("os.fsync", full_disk)
        with pytest.raises(OSError, match="No space"):
            folder.save(checkpoint(2))
        loaded = folder.load()
    assert (loaded.position, loaded.state[0].tolist()) == (b"at 1", [1, 1, 1])


@pytest.mark.parametrize("kept_bytes", [0, 3, 200])
def test_damaged_checkpoint_is_named(tmp_path, kept_bytes):
    with ModelFolder(tmp_path) as folder:
        folder.save(checkpoint(1))
        path = tmp_path / "checkpoint.npz"
        path.write_bytes(path.read_bytes()[:kept_bytes])
        with pytest.raises(Failure, match=r"checkpoint\.npz is damaged"):
            folder.load()


def test_second_trainer_in_one_folder_is_refused(tmp_path):
    with ModelFolder(tmp_path), pytest.raises(Failure, match="Another trainer"), ModelFolder(tmp_path):
        pass


def test_only_the_newest_exports_are_kept(tmp_path):
    with ModelFolder(tmp_path) as folder:
        for _ in range(11):
            folder.export(lambda path: path.mkdir())
    assert {path.name for path in (tmp_path / "export").iterdir()} == {"9", "10", "11"}
