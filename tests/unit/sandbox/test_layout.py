import pytest

from tenure.sandbox import state
from tenure.sandbox.masters import lay_out


def uses(count):
    return [[member.name for member in master.uses] for master in lay_out(count)[0]]


@pytest.mark.parametrize("count", [1, 2])
def test_fewer_than_three_masters_share_an_etcd_that_no_freeze_reaches(count):
    assert uses(count) == [["etcd"]] * count
    assert lay_out(count)[0][0].processes == ("master-0",)


def test_the_first_three_masters_use_their_own_member_and_further_ones_use_all():
    assert uses(4) == [["etcd-0"], ["etcd-1"], ["etcd-2"], ["etcd-0", "etcd-1", "etcd-2"]]
    masters, _ = lay_out(4)
    assert [master.processes for master in masters[2:]] == [("master-2", "etcd-2"), ("master-3",)]


def test_a_state_file_of_the_first_release_opens_and_is_removed(tmp_path):
    (tmp_path / state.STATE_FILE).write_text(
        '{"format":1,"id":"a","version":"1.34","servers":["https://127.0.0.1:10301"],'
        '"created_folder":false,"ready":true,"processes":{"etcd":{"pid":1,"started":-1.0}}}'
    )
    (tmp_path / "etcd" / "member").mkdir(parents=True)
    assert state.load(tmp_path).stopped() == ["etcd"]
    assert state.remove(tmp_path)
    assert not list(tmp_path.iterdir())
