"""Real Slurm, sshd and Kubernetes control planes, each in a network namespace of its own."""

import base64
import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support import environment, need, running, wait_until


class Rig:
    """Commands run through `prefix` see only the namespace's loopback."""

    def __init__(self, directory, stack):
        need("unshare", "nsenter", "ip")
        if os.geteuid():
            pytest.skip("needs root")
        self.directory, self.stack, self.env = directory, stack, environment()
        script = "ip link set lo up; ip addr add 127.0.0.2/8 dev lo; echo; exec sleep 3600"
        holder = stack.enter_context(
            running("unshare", "-n", "sh", "-c", script, stdout=subprocess.PIPE)
        )
        holder.stdout.readline()
        self.pid = holder.pid
        self.prefix = ["nsenter", f"--target={holder.pid}", "--net"]

    def daemon(self, *command, **how):
        log = self.stack.enter_context((self.directory / f"{Path(command[0]).name}.log").open("a"))
        how = {"stdout": log, "stderr": log, "env": self.env, "cwd": self.directory} | how
        return self.stack.enter_context(running(*self.prefix, *command, **how))

    def output(self, *command, stdin=None, check=True):
        done = subprocess.run(
            [*self.prefix, *map(str, command)],
            input=stdin,
            env=self.env,
            cwd=self.directory,
            capture_output=True,
            text=True,
            check=False,
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout

    @property
    def how(self):
        return {"prefix": self.prefix, "env": self.env, "cwd": self.directory}

    def agents(self):
        """The agent processes in this namespace."""
        ours = os.readlink(f"/proc/{self.pid}/ns/net")
        found = []
        for process in psutil.process_iter(["cmdline"]):
            if (process.info["cmdline"] or [])[1:4] == ["-m", "infrabench", "agent"]:
                with suppress(OSError):
                    found += [process] * (os.readlink(f"/proc/{process.pid}/ns/net") == ours)
        return found


@contextmanager
def slurm(directory):
    """Nodes n1 to n3."""
    need("slurmctld", "slurmd", "srun", "munged")
    with ExitStack() as stack:
        rig, host = Rig(directory, stack), socket.gethostname().partition(".")[0]
        for name in ("state", "n1", "n2", "n3"):
            (directory / name).mkdir()
        (directory / "slurm.conf").write_text(f"""
ClusterName=t
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={directory}/munge.sock
StateSaveLocation={directory}/state
SlurmdSpoolDir={directory}/%n
SlurmctldPidFile={directory}/ctld.pid
SlurmdPidFile={directory}/%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
ReturnToService=2
NodeName=n[1-3] NodeHostname={host} NodeAddr=127.0.0.1 Port=[17001-17003] CPUs=1
PartitionName=p Nodes=ALL Default=YES State=UP
""")
        rig.env["SLURM_CONF"] = str(directory / "slurm.conf")
        rig.output("mungekey", "-c", "-k", "munge.key")
        files = (f"--{x}-file={directory}/munge.{x}" for x in ("key", "pid", "seed"))
        rig.daemon("munged", "-F", "--force", f"--socket={directory}/munge.sock", *files)
        wait_until((directory / "munge.sock").exists)
        rig.daemon("slurmctld", "-D", "-c")
        for node in ("n1", "n2", "n3"):
            rig.daemon("slurmd", "-D", "-N", node)
        wait_until(
            lambda: rig.output("sinfo", "-h", "-o", "%T %D", check=False).split() == ["idle", "3"]
        )
        yield rig


@contextmanager
def sshd(directory):
    """With the config `ssh_config`, hosts n1 and n2 answer and any other is refused."""
    need("sshd", "ssh", "ssh-keygen")
    with ExitStack() as stack:
        rig = Rig(directory, stack)
        Path("/run/sshd").mkdir(exist_ok=True)
        for key in ("host", "user"):
            rig.output("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
        (directory / "ssh_config").write_text(f"""
Host n1 n2
  Port 2222
Host *
  HostName 127.0.0.1
  IdentityFile {directory}/user
  UserKnownHostsFile {directory}/known_hosts
  StrictHostKeyChecking accept-new
  LogLevel ERROR
""")
        options = f"HostKey={directory}/host AuthorizedKeysFile={directory}/user.pub StrictModes=no"
        options += " ListenAddress=127.0.0.1:2222 PidFile=none UsePAM=yes"
        rig.daemon(shutil.which("sshd"), "-De", "-f/dev/null", *(f"-o{o}" for o in options.split()))
        wait_until(lambda: rig.output("ssh", "-F", "ssh_config", "n1", "echo up", check=False))
        yield rig


NODES = {
    "gpu-1": ({"pool": "gpu"}, {"nvidia.com/gpu": "8", "rdma/shared_ib": "63"}),
    "gpu-2": ({"pool": "gpu"}, {"nvidia.com/gpu": "8", "rdma/shared_ib": "63"}),
    "gpu-3": ({"pool": "gpu"}, {"nvidia.com/gpu": "4"}),
    "web-1": ({"pool": "web"}, {}),
}


@contextmanager
def kubernetes(directory):
    """A real API server, job controller and scheduler. A thread stands in for the kubelets."""
    need(
        "etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl", "openssl"
    )
    with ExitStack() as stack:
        rig, token = Rig(directory, stack), secrets.token_hex(16)
        rig.env |= {
            "KUBECONFIG": str(directory / "kubeconfig"),
            "KUBECACHEDIR": str(directory / "cache"),
        }
        rig.output("openssl", "genrsa", "-out", "sa.key", 2048)
        (directory / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
        cluster = {
            "server": "https://127.0.0.1:6443",
            "certificate-authority": "certs/apiserver.crt",
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "t", "cluster": cluster}],
            "users": [{"name": "t", "user": {"token": token}}],
            "contexts": [{"name": "t", "context": {"cluster": "t", "user": "t"}}],
            "current-context": "t",
        }
        (directory / "kubeconfig").write_text(json.dumps(config))
        rig.daemon("etcd", "--data-dir=etcd")
        flags = """etcd-servers=http://127.0.0.1:2379 bind-address=127.0.0.1 cert-dir=certs
            advertise-address=127.0.0.1 endpoint-reconciler-type=none token-auth-file=tokens.csv
            service-account-key-file=sa.key service-account-signing-key-file=sa.key
            authorization-mode=RBAC service-account-issuer=test
            service-cluster-ip-range=10.0.0.0/24"""
        rig.daemon("kube-apiserver", *(f"--{flag}" for flag in flags.split()))
        wait_until(lambda: rig.output("kubectl", "get", "--raw=/readyz", check=False) == "ok")
        for name, (labels, devices) in NODES.items():
            status = {
                "allocatable": {"cpu": "8", "memory": "8Gi", "pods": "10", **devices},
                "conditions": [{"type": "Ready", "status": "True"}],
            }
            metadata = {"name": name, "labels": labels | {"kubernetes.io/hostname": name}}
            node = {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}
            rig.output("kubectl", "create", "-f", "-", stdin=json.dumps(node))
        rig.output("kubectl", "taint", "nodes", "--all", "node.kubernetes.io/not-ready-")
        common = "--kubeconfig=kubeconfig", "--secure-port=0", "--leader-elect=false"
        rig.daemon("kube-controller-manager", *common, "--controllers=job,serviceaccount")
        rig.daemon("kube-scheduler", *common)
        rig.pods, stop = {}, threading.Event()
        kubelet = threading.Thread(target=_run_pods, args=(rig, stop))
        kubelet.start()
        try:
            yield rig
        finally:
            stop.set()
            kubelet.join()


def _run_pods(rig, stop):
    """Runs each bound pod's command here, with its Secret as a file, and ends deleted pods."""
    while not stop.wait(0.3):
        items = json.loads(rig.output("kubectl", "get", "pods,secrets", "-o", "json"))["items"]
        stored = {i["metadata"]["name"]: i["data"] for i in items if i["kind"] == "Secret"}
        for pod in (item for item in items if item["kind"] == "Pod"):
            name, spec = pod["metadata"]["name"], pod["spec"]
            secret = stored.get(spec["volumes"][0]["secret"]["secretName"])
            if "deletionTimestamp" in pod["metadata"]:
                rig.output("kubectl", "delete", "pod", name, "--force", "--wait=false", check=False)
            elif name not in rig.pods and secret and "nodeName" in spec:
                rig.pods[name] = pod
                (rig.directory / name).mkdir()
                (rig.directory / name / "agent.join").write_bytes(
                    base64.b64decode(secret["agent.join"])
                )
                command = [
                    part.replace("$(NODE_NAME)", spec["nodeName"]).replace("/run/infrabench", name)
                    for part in spec["containers"][0]["command"]
                ]
                rig.daemon(sys.executable, *command[1:])


@contextmanager
def switched_hosts(directory, rates):
    """A host on a bridge for each name in `rates`, sending at that many Mbit/s. Gives the rig of
    the switch, at 10.77.0.254, and that of each host."""
    need("tc")
    with ExitStack() as stack:
        switch, hosts = Rig(directory, stack), {}
        script = (
            "ip link add br0 type bridge; ip addr add 10.77.0.254/24 dev br0; ip link set br0 up"
        )
        switch.output("sh", "-ec", script)
        for number, (name, rate) in enumerate(rates.items(), 1):
            host = hosts[name] = Rig(directory, stack)
            script = f"ip link add {name} type veth peer name eth0 netns {host.pid}"
            switch.output("sh", "-ec", f"{script}; ip link set {name} master br0 up")
            script = f"ip addr add 10.77.0.{number}/24 dev eth0; ip link set eth0 up"
            throttle = f"tc qdisc add dev eth0 root tbf rate {rate}mbit burst 128kb latency 100ms"
            host.output("sh", "-ec", f"{script}; {throttle}")
        yield switch, hosts


def as_fixture(make):
    @pytest.fixture(scope="module", name=make.__name__)
    def fixture(tmp_path_factory):
        with make(tmp_path_factory.mktemp(make.__name__)) as rig:
            yield rig

    return fixture
