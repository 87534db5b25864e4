"""The prolog and the epilog under real Slurm, on two nodes with stand-in drivers of their own."""

import contextlib
import re
import subprocess

import pytest
from granting import ADA, BARE, NODE, OTHER, POLICY, Shell, Site, acl_of
from harness import run, wait_until
from slurm import NODES, Cluster

ASK = ["-C", "gpucounters"]
ALONE = ["--exclusive", *ASK]
TRY = f"cat {NODE} 2>/dev/null && echo opened || echo denied"
PARAMETER = "grep AdminOnly /proc/driver/nvidia/params"
SERVICES = ["nvidia-dcgm", "nvidia-fabricmanager", "nvidia-persistenced"]
REFUSAL = "warplight-grant status | grep ^refused"
STOP_FABRIC = "systemctl stop nvidia-fabricmanager"


class Node(Shell):
    def __init__(self, cluster, name):
        self.cluster, self.name = cluster, name

    def run(self, *command, **options):
        return self.cluster.run(*command, on=self.name, **options)


class Centre:
    def __init__(self, site, cluster):
        self.site, self.cluster = site, cluster
        self.nodes = self.n1, self.n2 = [Node(cluster, name) for name in NODES]

    def srun(self, *flags, script=TRY, user=ADA):
        """The job's output, once its epilog has run."""
        done = self.cluster.run("srun", *flags, "sh", "-c", script, user=user)
        return done.stdout

    def job(self, *flags, user=ADA, first=":"):
        """A job that runs until its input is closed."""
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = ["srun", "-w", "n1", *flags, "sh", "-c", f"{first}; echo $SLURM_JOB_ID; exec cat"]
        job = self.cluster.start(*command, user=user, **pipes)
        job.number = job.stdout.readline().strip()
        assert job.number.isdigit(), job.number
        return job

    def end(self, job):
        job.communicate("")
        listed = ["squeue", "-h", "-o", "%A"]
        wait_until(lambda: job.number not in self.cluster.run(*listed).stdout.split(), 120)


@pytest.fixture(scope="module")
def whole():
    site = Site()
    plan = run(site.grant, "plan", "--route", "perfmon").stdout
    settings = re.findall(r"^#   (\w+=\S+)$", plan, re.MULTILINE)
    settings += ["PartitionName=forced Nodes=ALL OverSubscribe=FORCE"]
    boot = f"{site.boot}; {site.grant} plan --route perfmon | sh"
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir("/")
        with Cluster(settings, node="Features=gpucounters,a100", boot=boot) as cluster:
            yield Centre(site, cluster)
    site.close()


@pytest.fixture
def centre(whole):
    for node in whole.nodes:
        node.sh(STOP_FABRIC)
        node.sh("rm -rf /run/standin/* /run/warplight-grant /sys/module/* /dev/nvidia-caps")
        node.sh(f"modprobe nvidia; chmod 644 {POLICY}")
        node.policy()
    whole.site.audit()
    yield whole
    whole.cluster.run("scancel", "--partition=main")
    # A drained node would never be idle.
    whole.cluster.wait_until_idle()


def test_a_job_has_counters_on_each_node_while_it_runs_and_not_after(centre):
    assert centre.srun("-N2", "--exclusive", "-C", "a100&gpucounters") == "opened\n" * 2
    centre.cluster.wait_until_idle()
    assert all(node.acl() == BARE and not node.opens(ADA) for node in centre.nodes)
    assert [event for event, _ in centre.site.events()] == ["grant"] * 2 + ["release"] * 2
    assert centre.srun("-N2", "--exclusive", "-C", "a100") == "denied\n" * 2
    assert centre.site.audit() == []


def test_nothing_of_ours_runs_where_pyxis_has_already_entered_the_container(centre):
    """Slurm runs a task prolog after that, and cancels the task if the image lacks the script."""
    settings = centre.cluster.run("scontrol", "show", "config").stdout
    assert re.search(r"^TaskProlog += \(null\)$", settings, re.MULTILINE)
    assert centre.n1.sh("ls /etc/warplight").split() == [
        "grant.toml",
        "slurm-epilog",
        "slurm-prolog",
    ]


def test_a_site_s_own_task_prolog_can_still_tell_the_job(centre):
    script = "warplight-grant task-prolog"
    assert "export WARPLIGHT_GRANT=granted\n" in centre.srun("-w", "n1", *ALONE, script=script)
    said = centre.srun("-w", "n1", *ALONE, script=script, user=OTHER)
    assert "export WARPLIGHT_GRANT=refused\n" in said and "not among the policy's users" in said


def test_doctor_knows_from_the_records_that_its_job_was_refused(centre, bed):
    script = f"LD_LIBRARY_PATH={bed.images['cuda']}/usr/lib {bed.warplight} doctor --json"
    assert "says why the job was refused" in centre.srun("-w", "n1", *ASK, script=script)
    assert "--exclusive -C gpucounters" in centre.srun("-w", "n1", script=script)


@contextlib.contextmanager
def epilog_lost(node):
    node.sh("mount --bind /bin/true /etc/warplight/slurm-epilog")
    try:
        yield
    finally:
        node.sh("umount /etc/warplight/slurm-epilog")


def test_a_lease_ends_with_its_job_even_if_the_epilog_never_ran(centre):
    node, job = centre.n1, centre.job(*ALONE)
    node.lease(f"slurm-{job.number}")
    node.grant("reconcile")
    assert node.opens(ADA)
    with epilog_lost(node):
        centre.end(job)
    node.policy('squeue = "/bin/false"', users=(ADA, OTHER))
    node.lease("by-hand", user=OTHER)
    assert "/bin/false" in node.grant("reconcile", status=1).stderr and node.opens(ADA)
    node.policy(users=(ADA, OTHER))
    assert "whose job has gone" in node.grant("reconcile").stdout
    assert node.acl() == acl_of(OTHER)
    assert centre.site.events()[-1] == ("release", f"slurm-{job.number}")


def test_a_grant_reaches_neither_another_user_nor_another_node_and_ends_with_scancel(centre):
    job = centre.job(*ALONE)
    assert centre.n1.opens(ADA) and not centre.n1.opens(OTHER) and not centre.n2.opens(ADA)
    centre.cluster.run("scancel", "--signal=KILL", job.number)
    centre.end(job)
    assert centre.n1.acl() == BARE


def test_apptainer_fakeroot_opens_the_node_in_a_granted_job_only(centre, tester):
    start = f"{tester.bed.bin}/apptainer exec --fakeroot {tester.bed.images['cuda']} /bin/sh -c"
    script = f"HOME={tester.home} PATH={tester.bed.bin}:$PATH {start} '{TRY}'"
    assert centre.srun("-w", "n1", *ALONE, script=script) == "opened\n"
    assert centre.srun("-w", "n1", "--exclusive", script=script) == "denied\n"


@pytest.mark.parametrize(
    ("flags", "user", "change", "reason"),
    [
        (ALONE, OTHER, "true", "not among the policy's users"),
        ([*ASK, "-J", "x OverSubscribe=NO\n1 1 NO"], ADA, "true", "submit it with --exclusive"),
        ([*ALONE, "-p", "forced"], ADA, "true", "submit it with --exclusive"),
        (ALONE, ADA, f"chmod 666 {POLICY}", "can be written by"),
        (ALONE, ADA, f"echo 'squeue = \"/bin/false\"' >>{POLICY}", "/bin/false"),
        (ALONE, ADA, f"mkdir /dev/nvidia-caps; ln -s /absent {NODE}", "symbolic link"),
        (ALONE, ADA, "modprobe -r nvidia", "no NVIDIA driver is loaded"),
    ],
)
def test_a_refused_job_runs_without_counters_can_see_why_and_drains_nothing(
    centre, flags, user, change, reason
):
    centre.n1.sh(change)
    script = f"{REFUSAL}; {TRY}"
    told, answer = centre.srun("-w", "n1", *flags, script=script, user=user).splitlines()
    assert reason in told and answer == "denied"
    centre.cluster.wait_until_idle()
    (record,) = centre.site.audit()
    assert (record["event"], record["user"]) == ("refusal", user.pw_name)
    assert centre.n1.sh("ls /run/warplight-grant/refusals") == ""


@pytest.mark.parametrize(
    ("flags", "policy"), [([], "allow_shared_nodes = true"), (["--exclusive=user"], "")]
)
def test_overlapping_jobs_of_one_user_do_not_revoke_each_other(centre, flags, policy):
    centre.n1.policy(policy)
    first, second = centre.job(*ASK, *flags), centre.job(*ASK, *flags)
    if policy:
        assert centre.srun("-w", "n1", user=OTHER) == "denied\n"
    centre.end(first)
    assert centre.n1.acl() == acl_of(ADA)
    centre.end(second)
    assert centre.n1.acl() == BARE


def test_an_exclusive_job_over_another_users_suspended_one_is_refused(centre):
    other = centre.job(user=OTHER)
    centre.cluster.run("scontrol", "suspend", other.number)
    assert "another user's job is on n1" in centre.srun("-w", "n1", *ALONE, script=REFUSAL)
    centre.cluster.run("scontrol", "resume", other.number)
    centre.end(other)


def test_a_job_can_be_what_lets_its_user_run_the_helper(centre):
    centre.n1.driver("580.82.07")
    centre.n1.policy('perfmon = "leased"')
    script = "warplight-perfmon grep CapAmb /proc/self/status || echo refused"
    assert centre.srun("-w", "n1", *ALONE, script=script) == "CapAmb:\t0000004000000000\n"
    assert centre.srun("-w", "n1", "--exclusive", script=script) == "refused\n"


@pytest.fixture
def old(centre):
    node = centre.n1
    node.driver("550.54.15")
    node.policy("reload_module = true", "allow_shared_nodes = true")
    node.sh("modprobe nvidia_uvm; for name; do systemctl start $name; done", *SERVICES)
    node.calls()
    return node


def state(node):
    return node.sh(f"{PARAMETER}; ls /sys/module; ls /run/standin | sed -n s/^active-//p").split()


RESTORED = ["RmProfilingAdminOnly:", "1", "nvidia", "nvidia_uvm", *SERVICES]


def test_an_old_driver_is_reloaded_for_an_exclusive_job_and_restored_after(centre, old):
    job = centre.job(*ALONE)
    assert old.calls() == [
        "systemctl stop nvidia-dcgm",
        STOP_FABRIC,
        "systemctl stop nvidia-persistenced",
        "modprobe -r nvidia_uvm",
        "modprobe -r nvidia",
        "modprobe nvidia NVreg_RestrictProfilingToAdminUsers=0",
        "modprobe nvidia_uvm",
        "nvidia-modprobe -u -c 0",
        "systemctl start nvidia-persistenced",
        "systemctl start nvidia-fabricmanager",
    ]
    old.grant("reconcile")
    assert old.sh(PARAMETER) == "RmProfilingAdminOnly: 0\n"
    centre.end(job)
    assert state(old) == RESTORED
    assert centre.site.events() == [(it, f"slurm-{job.number}") for it in ["grant", "release"]]


@pytest.mark.parametrize(
    ("flags", "user", "change", "reason"),
    [
        (["--exclusive=user", *ASK], ADA, "true", "submit with --exclusive"),
        (ALONE, OTHER, "true", "not among"),
        (ALONE, ADA, f"sed -i /reload/d {POLICY}", "no per-user grant exists"),
        (ALONE, ADA, "touch /run/standin/busy", "is in use"),
    ],
)
def test_a_reload_that_is_refused_or_fails_leaves_all_as_it_was(
    centre, old, flags, user, change, reason
):
    old.sh(change)
    said = centre.srun("-w", "n1", *flags, script=f"{REFUSAL}; {PARAMETER}", user=user)
    assert reason in said and said.endswith("AdminOnly: 1\n") and state(old) == RESTORED


def test_a_module_that_cannot_be_restricted_again_drains_the_node_until_it_is(centre, old):
    job = centre.job(*ALONE)
    old.sh("touch /run/standin/busy")
    centre.end(job)
    assert centre.cluster.states()["n1"].startswith("drain")
    assert centre.site.audit()[-1]["event"] == "failure"
    old.sh("rm /run/standin/busy; warplight-grant reconcile")
    assert state(old) == RESTORED
    centre.cluster.run("scontrol", "update", "NodeName=n1", "State=RESUME")


def test_reconcile_restores_the_module_after_a_job_whose_epilog_never_ran(centre, old):
    job = centre.job(*ALONE)
    with epilog_lost(old):
        centre.end(job)
    assert old.sh(PARAMETER) == "RmProfilingAdminOnly: 0\n"
    old.grant("reconcile")
    assert state(old) == RESTORED


def hold_gpu(node, script):
    """Runs a script outside any job, with the GPU open."""
    words = ["sh", "-c", f"exec 3</dev/nvidia0; echo; {script}"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    holder = node.cluster.start(*words, on=node.name, **pipes)
    assert holder.stdout.readline() == "\n"
    return holder


@pytest.mark.parametrize("trouble", ["holder", "busy-once", "raced-once"])
def test_a_module_that_is_busy_for_a_moment_costs_neither_the_grant_nor_the_node(
    centre, old, trouble
):
    def disturb():
        old.calls()
        if trouble != "holder":
            old.sh(f"touch /run/standin/{trouble}")
            return None
        return hold_gpu(old, "until grep -q dcgm /run/standin/calls; do sleep 0.1; done; sleep 1")

    holders = [disturb()]
    job = centre.job(*ALONE)
    assert old.sh(PARAMETER) == "RmProfilingAdminOnly: 0\n"
    holders.append(disturb())
    centre.end(job)
    centre.cluster.wait_until_idle()
    assert state(old) == RESTORED
    assert [it.communicate()[0] for it in holders if it] == [""] * 2 * (trouble == "holder")


def test_a_grant_stops_no_fabric_manager_under_a_program_outside_slurm(centre, old):
    holder = hold_gpu(old, "exec cat")
    said = centre.srun("-w", "n1", *ALONE, script=REFUSAL)
    holder.communicate("")
    assert "(cat) of root holds a GPU" in said
    assert STOP_FABRIC not in old.calls() and state(old) == RESTORED


def test_after_a_lost_epilog_the_next_job_starts_on_a_restored_module(centre, old):
    job = centre.job(*ALONE)
    with epilog_lost(old):
        centre.end(job)
    assert centre.srun("-w", "n1", script=PARAMETER, user=OTHER) == "RmProfilingAdminOnly: 1\n"
    assert state(old) == RESTORED


def test_no_service_is_touched_while_another_job_holds_a_gpu_or_may_open_one(centre, old):
    job = centre.job(*ALONE)
    with epilog_lost(old):
        centre.end(job)
    holder = hold_gpu(old, "exec cat")
    old.calls()
    busy = centre.job(user=OTHER, first="exec 3</dev/nvidia0")
    holder.communicate("")
    assert STOP_FABRIC not in old.calls()
    idle = centre.job(user=OTHER)
    for other in (busy, idle):
        assert "cannot be reloaded until job" in old.grant("reconcile", status=1).stderr
        assert old.calls() == []
        centre.end(other)
    old.grant("reconcile")
    assert state(old) == RESTORED


def test_a_job_whose_prolog_could_not_ask_slurm_keeps_its_driver(centre, old):
    job = centre.job(*ALONE)
    with epilog_lost(old):
        centre.end(job)
    old.sh(f"cp {POLICY} /run/policy; echo 'squeue = \"/bin/false\"' >>{POLICY}")
    first = centre.job(user=OTHER)
    old.sh(f"cp /run/policy {POLICY}")
    old.calls()
    second = centre.job(user=OTHER)
    assert old.calls() == []
    for other in (first, second):
        centre.end(other)
    old.grant("reconcile")
    assert state(old) == RESTORED
