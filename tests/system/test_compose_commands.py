"""The commands that `warplight compose` prints, run as printed on Docker's own engine."""

import json
import shlex
from pathlib import Path

import pytest
from harness import Report
from testbed import WORK

# This engine has no GPU to give, and starts a service that names one in this way.
GPU = {"devices": ["/dev/null:/dev/nvidia0"]}


def service(docker, **settings):
    return {"image": docker.image(), "network_mode": "none", "command": ["true"]} | settings


def write(docker, path, text="", **keys):
    docker.run("mkdir", "-p", Path(path).parent)
    Path(path).write_text(text or json.dumps(keys))


def printed(docker, *flags, **options):
    said = docker.run("warplight", "compose", *flags, **options).stderr
    return [shlex.split(line) for line in said.splitlines() if line.startswith("    docker ")]


def containers(docker):
    """The project and the service of each."""
    labels = '{{.Label "com.docker.compose.project"}}/{{.Label "com.docker.compose.service"}}'
    return sorted(docker.run("docker", "ps", "--all", "--format", labels).stdout.split())


def resolved(docker, command):
    flags = command[: command.index("up")]
    return json.loads(docker.run(*flags, "config", "--format", "json").stdout)["services"]


def recorded(docker, name="compose"):
    docker.run("warplight", "env", "--finish", "-o", name)
    return Report(name).counts("kernels")


def test_an_idle_workbench_service_is_started_under_its_name_and_then_entered(docker):
    write(docker, ".project/spec.yaml", "meta: {name: cutile}")
    idle = service(docker, command="sleep infinity", **GPU)
    write(docker, "deploy/compose.yaml", services={"dev": idle})
    up, enter = printed(docker)
    docker.run(*up)
    assert containers(docker) == ["cutile/dev"] and enter[-1] == "COMMAND"
    docker.run(*enter[:-1], *WORK)
    assert recorded(docker, "deploy/compose") == {"saxpy": 30}


def test_no_profile_is_enabled_that_the_user_did_not_ask_for(docker):
    models = {name: service(docker, profiles=[name], command=WORK, **GPU) for name in "abc"}
    write(docker, "compose.yaml", name="p", services=models | {"web": service(docker)})
    assert "`--service NAME` (a, b, c)" in docker.run("warplight", "compose", status=1).stderr
    chosen = {"COMPOSE_PROFILES": "b"}
    (up,) = printed(docker, env=chosen)
    docker.run(*up, env=chosen)
    assert containers(docker) == ["p/b", "p/web"] and recorded(docker) == {"saxpy": 30}
    docker.remove_containers()
    (up,) = printed(docker, "--service", "c")
    docker.run(*up)
    assert containers(docker) == ["p/c"]


def test_an_included_service_records_and_the_database_beside_it_gets_no_gpu(docker):
    write(docker, "parts/train.yaml", services={"train": service(docker, command=WORK, **GPU)})
    services = {"db": service(docker)}
    write(docker, "compose.yaml", name="p", include=["parts/train.yaml"], services=services)
    (up,) = printed(docker)
    assert not {"deploy", "environment"} & set(resolved(docker, up)["db"])
    docker.run(*up)
    assert recorded(docker) == {"saxpy": 30}


@pytest.mark.parametrize(
    "files",
    [
        "compose.yaml compose.override.yaml",
        "compose.yaml compose.override.yml",
        "compose.yml docker-compose.override.yaml",
        "docker-compose.yml docker-compose.override.yml",
        "compose.yaml compose.yml docker-compose.yaml docker-compose.yml",
        "docker-compose.yaml docker-compose.yml",
        "compose.yaml compose.override.yaml compose.override.yml docker-compose.override.yml",
        "compose.yaml docker-compose.override.yaml docker-compose.override.yml",
    ],
)
def test_from_a_folder_below_the_command_reads_the_files_that_compose_would(
    docker, files, monkeypatch
):
    for name in files.split():
        write(
            docker, name, name="p", services={"app": service(docker, labels={name: "read"}, **GPU)}
        )
    docker.run("mkdir", "-p", "src/model")
    monkeypatch.chdir("src/model")
    (up,) = printed(docker)
    theirs = resolved(docker, ["docker", "compose", "up"])
    assert resolved(docker, up)["app"]["labels"] == theirs["app"]["labels"]


@pytest.mark.parametrize("source", ["variable", ".env"])
def test_the_files_of_compose_file_are_read(docker, source):
    write(docker, "compose.yaml", name="wrong", services={"wrong": service(docker, **GPU)})
    write(docker, "ops/a.yml", name="p", services={"app": service(docker, **GPU)})
    write(docker, "ops/b.yml", services={"app": {"command": WORK, "labels": {"tag": "${TAG}"}}})
    settings = {"COMPOSE_FILE": "ops/a.yml:ops/b.yml", "TAG": "mine"}
    if source == ".env":
        write(docker, ".env", "\ufeff" + "".join(f"{k}={v}\r\n" for k, v in settings.items()))
        settings = {}
    (up,) = printed(docker, env=settings)
    docker.run(*up, env=settings)
    assert containers(docker) == ["p/app"] and recorded(docker, "ops/compose") == {"saxpy": 30}
    assert docker.run("docker", "ps", "-aq", "--filter", "label=tag=mine").stdout


def test_a_gpu_that_only_a_variable_names_is_seen(docker):
    write(docker, ".env", "RUNTIME=nvidia\n")
    services = {"app": service(docker, runtime="${RUNTIME}"), "db": service(docker)}
    write(docker, "compose.yaml", name="p", services=services)
    (up,) = printed(docker)
    app = resolved(docker, up)["app"]
    assert "deploy" not in app and "WARPLIGHT_REPORT" in app["environment"]
