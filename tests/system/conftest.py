import os
import pwd
import tempfile
from pathlib import Path

import pytest
from dockerd import Dockerd, DockerUser
from sshd import Host
from testbed import TESTER, Bed, User


@pytest.fixture(scope="session")
def bed():
    # pytest's own folders are closed to other users, and too long for a socket's name.
    with tempfile.TemporaryDirectory(prefix="wl-", dir="/tmp") as folder:
        os.chmod(folder, 0o755)
        yield Bed(Path(folder))


@pytest.fixture(scope="session")
def users(bed):
    both = {"rootful": User(bed, pwd.getpwuid(0)), "rootless": User(bed, TESTER)}
    yield both
    for user in both.values():
        user.close()


def in_new_folder(user, monkeypatch):
    folder = tempfile.mkdtemp(dir=user.home)
    os.chown(folder, user.uid, user.gid)
    os.chmod(folder, 0o755)
    monkeypatch.chdir(folder)
    return user


@pytest.fixture
def root(users, monkeypatch):
    return in_new_folder(users["rootful"], monkeypatch)


@pytest.fixture
def tester(users, monkeypatch):
    return in_new_folder(users["rootless"], monkeypatch)


@pytest.fixture(params=["rootful", "rootless"])
def user(request, users, monkeypatch):
    return in_new_folder(users[request.param], monkeypatch)


@pytest.fixture(scope="session")
def docker_user(bed):
    dockerd = Dockerd(bed, TESTER.pw_gid)
    try:
        yield DockerUser(dockerd, TESTER)
    finally:
        dockerd.close()


@pytest.fixture
def docker(docker_user, monkeypatch):
    """The tester, who may use Docker's own engine."""
    yield in_new_folder(docker_user, monkeypatch)
    docker_user.remove_containers()


@pytest.fixture
def host(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with tempfile.TemporaryDirectory(
        prefix="wl-", dir="/tmp", ignore_cleanup_errors=True
    ) as folder:
        host = Host(Path(folder))
        yield host
        host.close()
