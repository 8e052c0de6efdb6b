"""Who may do what on a collector."""

import asyncio
import json
import stat

import pytest
import trustme
from grpc_health.v1 import health_pb2, health_pb2_grpc

from infrabench.wire import infrabench_pb2 as wire
from infrabench.wire.join import KEY, NODE, TOKEN, read_join
from infrabench.wire.rpc import AioRpcError, grpc, services
from tests.standing import Cluster
from tests.support import infrabench, wait_until


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.collector()
        yield cluster


def refusal(cluster, name):
    assert cluster.processes[name].wait(30) == 2
    return cluster.log(name)


def status_of(join, call, channel=None):
    async def attempt():
        async with channel() if channel else join.channel(join.addresses[0]) as opened:
            started = call(opened)
            try:
                return await (started.read() if hasattr(started, "read") else started)
            except AioRpcError as error:
                return error.code()

    return asyncio.run(attempt())


def test_secrets_are_private_and_reach_no_log_or_database(cluster):
    cluster.real_agent("n1")
    cluster.await_nodes(1)
    files = [cluster.state / name for name in ("agent.join", "admin.join", "tls.pem")]
    files.append(cluster.directory / "agents/n1/key.json")
    assert {stat.S_IMODE(path.stat().st_mode) for path in files} == {0o600}
    secrets = [json.loads(path.read_text())["token"] for path in files[:2]]
    secrets.append(json.loads(files[3].read_text())["key"])
    public = cluster.log("collector") + cluster.log("n1")
    public += (cluster.state / "runs.db").read_text("latin-1")
    assert [secret for secret in secrets if secret in public] == []


def test_agents_token_opens_no_admin_call(cluster):
    join = read_join(cluster.state / "agent.join", "agent")
    for method in wire.DESCRIPTOR.services_by_name["Admin"].methods:
        request = getattr(wire, method.input_type.name)()

        def call(channel, name=method.name, request=request):
            return getattr(services.AdminStub(channel), name)(
                request, metadata=[(TOKEN, join.token)]
            )

        assert status_of(join, call) == grpc.StatusCode.UNAUTHENTICATED
    done = infrabench("runs", "--join", cluster.state / "agent.join")
    assert (done.returncode, "use admin.join" in done.stderr) == (2, True)


def test_stream_needs_tls_and_the_token_while_health_needs_only_tls(cluster):
    join = read_join(cluster.state / "agent.join", "agent")

    def connect(channel):
        return services.CollectorStub(channel).Connect(metadata=[(NODE, "n1"), (KEY, "k" * 40)])

    def check(channel):
        return health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest())

    assert status_of(join, connect) == grpc.StatusCode.UNAUTHENTICATED
    assert status_of(join, check).status == health_pb2.HealthCheckResponse.SERVING
    plain = lambda: grpc.aio.insecure_channel(join.addresses[0])  # noqa: E731
    assert status_of(join, check, plain) == grpc.StatusCode.UNAVAILABLE


def test_no_agent_can_take_a_bound_name_until_the_admin_frees_it(cluster):
    cluster.real_agent("n1")
    cluster.await_nodes(1)
    cluster.real_agent("n1", state="impostor")
    assert "bound to another key" in refusal(cluster, "impostor")
    cluster.kill("n1")
    cluster.start("impostor")
    refusal(cluster, "impostor")
    assert cluster.ask("nodes", "--forget=n1").returncode == 0
    cluster.start("impostor")
    cluster.await_nodes(1)
    cluster.start("n1")
    assert "bound to another key" in refusal(cluster, "n1")


def test_rotated_credentials_stop_working_and_joined_nodes_stay(cluster):
    cluster.real_agent("n1")
    cluster.await_nodes(1)
    old = {role: (cluster.state / f"{role}.join").read_text() for role in ("agent", "admin")}
    key = cluster.directory / "agents/n1/key.json"
    old_key = key.read_text()
    for credential in ("agent", "admin", "nodes"):
        assert cluster.ask("rotate", credential).returncode == 0
    wait_until(lambda: cluster.log("n1").count("connected as n1") == 2)

    (stale := cluster.directory / "stale.join").write_text(old["admin"])
    assert "current admin.join" in infrabench("nodes", "--join", stale).stderr
    stale.write_text(old["agent"])
    done = infrabench("agent", "--join", stale, "--node=n2", "--one-shot")
    assert (done.returncode, "was rotated" in done.stderr) == (2, True)
    (cluster.directory / "thief").mkdir()
    (cluster.directory / "thief/key.json").write_text(old_key)
    cluster.real_agent("n1", state="thief")
    assert "bound to another key" in refusal(cluster, "thief")
    cluster.await_nodes(1)


def test_join_file_of_another_collector_is_not_trusted(cluster, tmp_path):
    (tmp_path / "other").mkdir()
    with Cluster(tmp_path / "other") as other:
        other.collector()
    join = json.loads((other.state / "admin.join").read_text())
    (tmp_path / "x.join").write_text(
        json.dumps(join | {"addresses": [f"127.0.0.1:{cluster.port}"]})
    )
    done = infrabench("nodes", "--join", tmp_path / "x.join")
    assert (done.returncode, "certificate does not match" in done.stderr) == (2, True)


def test_site_certificate(tmp_path):
    authority = trustme.CA()
    leaf = authority.issue_cert("localhost")
    for name, pem in (
        ("ca", authority.cert_pem),
        ("cert", leaf.cert_chain_pems[0]),
        ("key", leaf.private_key_pem),
    ):
        pem.write_to_path(tmp_path / name)
    with Cluster(tmp_path) as cluster:
        cluster.collector(
            "--tls-cert=cert", "--tls-key=key", "--tls-ca=ca", "--advertise=localhost"
        )
        cluster.real_agent("n1")
        cluster.await_nodes(1)
    assert not (cluster.state / "tls.pem").exists()


def test_second_collector_cannot_share_a_state_directory(cluster):
    done = infrabench("collector", "--state", cluster.state, "--listen=127.0.0.1:0")
    assert (done.returncode, "another infrabench is using" in done.stderr) == (2, True)
