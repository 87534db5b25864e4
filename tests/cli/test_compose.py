"""`warplight compose`. tests/system gives its files to the real Compose tool."""

import json
import shutil
from pathlib import Path

import pytest
from harness import WARPLIGHT, contained, warplight

HEALTHY = "services:\n  app:\n    image: a\n    gpus: all\n  db:\n    image: postgres\n"
OVERRIDE = Path("compose.warplight.yaml")


@pytest.fixture(autouse=True)
def no_compose(monkeypatch, tmp_path_factory):
    """The files are read as on a machine that has neither Compose nor an engine."""
    folder = tmp_path_factory.mktemp("bin")
    for name in ["docker", "docker-compose"]:
        (folder / name).symlink_to(shutil.which("false"))
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    for name in ["COMPOSE_PROJECT_NAME", "COMPOSE_FILE", "COMPOSE_PROFILES"]:
        monkeypatch.delenv(name, raising=False)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(text.encode())


def causes(*flags, status=0):
    found = json.loads(warplight("compose", "--json", *flags, status=status).stdout)["causes"]
    return {cause["id"]: cause["evidence"] for cause in found}


def test_a_healthy_project_gets_an_override_for_its_gpu_service_alone():
    write("compose.yaml", HEALTHY)
    assert causes() == causes() == {}
    text = OVERRIDE.read_text()
    assert '"app":' in text and "CUDA_INJECTION64_PATH" in text
    assert not any(word in text for word in ['"db"', "cap_add", "reservations"])
    assert Path("compose.yaml").read_text() == HEALTHY


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_each_fault_of_a_workbench_project_is_found_with_its_line(saved):
    spec = "meta:\n  name: cuTile\nenvironment:\n  compose_file_path: ops/c.yml\n"
    write(".project/spec.yaml", saved(spec))
    write(
        "ops/c.yml",
        saved(
            "services:\n  app:\n    image: a\n    privileged: true\n    cap_add: [cap_sys_ptrace]\n"
            "volumes:\n  shared:\n    external: true\n    name: oldname-nvwb-shared-volume\n"
        ),
    )
    assert causes("--check", status=1) == {
        "compose-project-name": '`meta.name` at .project/spec.yaml:2 is "cuTile"',
        "compose-missing-volume": 'ops/c.yml:7: the volume "oldname-nvwb-shared-volume" is named '
        'after another project than "cuTile"',
        "gpu-not-visible": "ops/c.yml:2: app has no GPU reservation",
        "compose-needless-privilege": "app has `privileged: true` (ops/c.yml:4), SYS_PTRACE "
        "(ops/c.yml:5)",
    }
    assert [path.name for path in Path("ops").iterdir()] == ["c.yml"]
    assert "compose -p cutile -f ops/c.yml -f ops/" in warplight("compose", status=1).stderr


@pytest.mark.parametrize("volume", ["nvwb-shared-volume", "project-my-app-shared-volume", "data"])
def test_a_projects_own_volume_is_not_stale(volume):
    write(".project/spec.yaml", "meta: {name: my-app}")
    write("deploy/compose.yml", f"{HEALTHY}volumes: {{{volume}: {{external: true}}}}")
    assert causes() == {}


def test_a_name_in_the_dot_env_file_is_checked():
    write("compose.yaml", HEALTHY)
    write(".env", "COMPOSE_PROJECT_NAME='Big'\r\n")
    assert list(causes(status=1)) == ["compose-project-name"]


@pytest.mark.parametrize("text", ["", "- a", "app:\n  image: a", "cap_add: [SYS_PTRACE]"])
def test_a_file_with_no_services_gets_no_override(text):
    write("docker-compose.yml", text)
    assert list(causes(status=1)) == ["compose-no-services"] and not OVERRIDE.exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("services:\n  a:\n    image: x\n  volumes:\n    data: {}\n", "`volumes` is under"),
        ("services:\n  a:\n  image: x\n  gpus: all\n", ":2: `a` is under"),
    ],
)
def test_a_slip_in_the_indentation_is_named_and_gets_no_override(text, expected):
    write("compose.yaml", text)
    assert expected in causes(status=1)["compose-no-services"] and not OVERRIDE.exists()


def test_a_gpu_counts_from_an_anchor_a_base_service_or_the_users_override():
    services = "a: {<<: *gpu}, b: {extends: a}, c: {image: x}"
    write("compose.yaml", f"x-gpu: &gpu {{runtime: nvidia}}\nservices: {{{services}}}")
    write("compose.override.yaml", "services: {c: {gpus: all}}")
    done = warplight("compose", "-s", "a,b,c")
    assert done.stdout == "No problem was found.\n" and "-f compose.override.yaml" in done.stderr


@pytest.mark.parametrize(
    ("base", "override", "has_gpu"),
    [
        ("[{capabilities: [compute, utility]}]", "[]", True),
        ("[{capabilities: [tpu]}]", "[]", False),
        ("[{capabilities: [gpu]}]", "!override [{capabilities: [tpu]}]", False),
        ("[{capabilities: [gpu]}]", "!reset []", False),
        ("[]", "!override [{capabilities: [gpu]}]", True),
    ],
)
def test_a_reservation_is_read_as_compose_merges_it(base, override, has_gpu):
    text = "services: {app: {image: a, deploy: {resources: {reservations: {devices: LIST}}}}}"
    write("compose.yaml", text.replace("LIST", base))
    write("compose.override.yaml", text.replace("LIST", override))
    assert list(causes()) == ([] if has_gpu else ["gpu-not-visible"])
    assert ("reservations" in OVERRIDE.read_text()) != has_gpu


def test_a_capability_that_the_users_override_takes_away_is_no_finding():
    write("compose.yaml", "services: {app: {image: a, gpus: all, cap_add: [SYS_ADMIN]}}")
    write("compose.override.yaml", "services: {app: {cap_add: !override [NET_ADMIN]}}")
    assert causes() == {}


def test_beside_an_include_that_cannot_be_followed_no_service_is_guessed():
    write("compose.yaml", "include: [train.yaml]\nservices: {db: {image: postgres}}")
    assert "only Compose can follow `include`" in warplight("compose", status=1).stderr
    assert not OVERRIDE.exists() and causes("--check") == {}


def test_among_profiles_that_are_off_the_user_chooses_but_a_check_passes():
    models = {name: {"image": name, "gpus": "all", "profiles": [name]} for name in "ab"}
    write("compose.yaml", json.dumps({"services": models}))
    assert "`--service NAME` (a, b)" in warplight("compose", status=1).stderr
    assert not OVERRIDE.exists() and causes("--check") == {}


@pytest.mark.parametrize(
    ("command", "is_idle"),
    [
        ("[sleep, infinity]", True),
        ("tail -f /dev/null", True),
        ("[bash, -c, 'pip install x && sleep infinity']", True),
        ("python train.py", False),
    ],
)
def test_a_service_that_only_waits_is_started_and_then_entered(command, is_idle):
    write("compose.yaml", f"services:\n  app:\n    gpus: all\n    image: a\n    command: {command}")
    lines = warplight("compose").stderr.splitlines()
    endings = [line.split(f"{OVERRIDE} ")[1] for line in lines if line.startswith("    docker ")]
    assert endings == (["up -d", "exec app COMMAND"] if is_idle else ["up"])


def test_a_project_with_only_a_specification_gets_a_compose_file_once():
    write("p/.project/spec.yaml", "meta: {name: demo, image: project-demo}")
    assert causes("p") == {}
    assert 'image: "project-demo"' in Path("p/compose.yaml").read_text()
    write("p/compose.yaml", HEALTHY)
    assert causes("p/.project/spec.yaml") == {} and Path("p/compose.yaml").read_text() == HEALTHY


def test_inside_a_workbench_project_the_nearest_compose_file_counts():
    write(".project/spec.yaml", "meta: {name: demo, image: project-demo}")
    write("service/compose.yaml", HEALTHY)
    write("service/source/main.py", "")
    assert causes("service/source") == {}
    assert '"app":' in ("service" / OVERRIDE).read_text() and not Path("compose.yaml").exists()


def test_a_users_file_with_the_overrides_name_is_kept():
    write("compose.yaml", HEALTHY)
    write(OVERRIDE, "mine")
    assert "is not an override that warplight wrote" in warplight("compose", status=1).stderr
    assert OVERRIDE.read_text() == "mine"


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("services:\n\tapp: {}", "line 2: it is indented with a tab"),
        ("services:\n  a: {}\n  a: {}", "line 3: the key `a` is given twice"),
        ("services:\n  a:\n    image: x\n   b: c", "line 4: did not find expected key"),
        ("a: b\nc: {d: !reset, e: f}", "line 2 or soon after: a tag"),
        ("services: *x", "line 1: no anchor"),
        pytest.param("- " * 100_000, "nested more than 64 deep", id="deep"),
        pytest.param(f"a: &a [{'x,' * 2000}]\nb: [{'*a,' * 2000}]", "aliases stand", id="aliases"),
        pytest.param("#" * (2 << 20), "over 1 MiB", id="large"),
        ("services: {a: {image: x}, b: {image: y}}", "`--service NAME` (a, b)"),
    ],
)
def test_bad_input_gets_its_cause_and_writes_nothing(text, reason):
    write("compose.yaml", text)
    assert reason in warplight("compose", status=1).stderr
    assert len(list(Path().iterdir())) == 1


@pytest.mark.parametrize(
    ("driver", "admin_only", "added"),
    [
        ("550.54.15", 1, ["cap_add: [SYS_ADMIN]"]),
        ("580.82.07", 1, ["cap_add: [PERFMON]"]),
        ("580.82.07", 0, []),
        ("610.12", 1, ['devices: ["/dev/nvidia-caps/nvidia-cap7:/dev/nvidia-caps/nvidia-cap7:r"]']),
    ],
)
def test_counters_get_the_least_that_the_driver_accepts(driver, admin_only, added):
    write("compose.yaml", HEALTHY)
    write("driver/nvidia/version", f"NVRM version: NVIDIA UNIX x86_64 Kernel Module  {driver}  Mon")
    write("driver/nvidia/params", f"RmProfilingAdminOnly: {admin_only}\n")
    write("driver/nvidia-caps/sys-minors", "profiler-device 7\n")
    write("dev/nvidia-caps/nvidia-cap7", "")
    script = 'mount --bind driver /proc/driver; mount --bind dev /dev; exec "$@"'
    contained(script, WARPLIGHT, "compose", "--counters")
    lines = [line.strip() for line in OVERRIDE.read_text().splitlines()]
    assert [line for line in lines if line.startswith(("cap_add", "devices", "priv"))] == added
