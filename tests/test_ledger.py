"""Spool, ledger, attempts and host lists, without a network."""

import sqlite3
import subprocess
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from infrabench.agent.spool import Spool
from infrabench.collectors import ledger
from infrabench.collectors.store import Store
from infrabench.core.errors import InputError
from infrabench.core.hostlist import expand, fold
from infrabench.core.metrics import H2D, NANS
from infrabench.core.records import Outcome, encode
from infrabench.judge.retest import merge
from infrabench.judge.verdict import judge
from infrabench.wire import infrabench_pb2 as wire
from tests.fleet import Node, healthy_run, reading, run_on
from tests.support import criteria, need


def result(task, sequence, event=None):
    return wire.Result(task=task, sequence=sequence, event=encode(event or H2D.reading(sequence)))


def test_spool_survives_a_restart_and_is_bounded(tmp_path):
    with closing(Spool(tmp_path / "spool.db", limit=400)) as spool:
        taken = [spool.add(result("t", number), last=False) for number in range(9)]
        assert taken == [True] * 5 + [False] * 4
        assert spool.add(result("t", 5, Outcome(status="error")), last=True)
        spool.drop(2)
    with closing(Spool(tmp_path / "spool.db")) as spool:
        assert [each.sequence for each in spool.after(0)] == [2, 3, 4, 5]
        assert spool.tasks(ended=True) == {"t"}


def test_spool_on_a_full_disk_keeps_results_in_memory(tmp_path, caplog):
    with closing(Spool(tmp_path / "spool.db")) as spool:
        spool._db.execute("PRAGMA max_page_count = 2")
        assert all(spool.add(result("t", number), last=False) for number in range(500))
        assert len(list(spool.after(0))) == 500
    assert "disk is full" in caplog.text


@pytest.mark.parametrize("kind", [Spool, Store])
def test_newer_database_is_refused(tmp_path, kind):
    with closing(sqlite3.connect(tmp_path / "db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(InputError, match="newer"):
        kind(tmp_path / "db")


def fresh_ledger():
    run, store = healthy_run(gpus=1).header(), Store(":memory:")
    return ledger.Ledger(store, run), store, f"{run.id}/transfer/0/gpu0"


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.booleans()), max_size=8))
def test_each_result_is_stored_once_however_often_it_is_sent_again(replays):
    book, store, task = fresh_ledger()
    sent = 0
    for start, length, restart in [*replays, (0, 10, False)]:
        for sequence in range(min(start, sent), min(start + length, 10)):
            book.receive("n1", result(task, sequence), 0)
            sent = max(sent, sequence + 1)
        if restart:
            store.flush()
            book = ledger.Ledger(store, book.run)
    assert [row[3] for page in store.pages(book.run.id) for row in page] == list(range(10))


def test_agent_cannot_report_for_another_node():
    book, store, task = fresh_ledger()
    forged = H2D.reading(1)
    forged.node = "n2"
    book.receive("n1", result(task, 0, forged), 0)
    assert [b'"node":"n1"' in row[4] for page in store.pages(book.run.id) for row in page] == [True]


@pytest.mark.parametrize(
    ("sequence", "event", "reason"),
    [(3, b"{}", "went missing"), (0, b"{", "unreadable"), (0, b'{"kind":"shell"}', "unreadable")],
)
def test_gap_or_junk_ends_the_task_without_a_pass(sequence, event, reason):
    book, _, task = fresh_ledger()
    assert book.receive("n1", wire.Result(task=task, sequence=sequence, event=event), 0)
    book.receive("n1", result(task, 0, Outcome(status="done")), 0)
    assert reason in book.outcome("n1", task).reason


def test_flood_of_results_is_cut_off(monkeypatch):
    monkeypatch.setattr(ledger, "MAX_RESULTS_PER_NODE", 5)
    book, store, task = fresh_ledger()
    for sequence in range(50):
        book.receive("n1", result(task, sequence), 0)
    assert "too many" in book.outcome("n1", task).reason
    assert sum(map(len, store.pages(book.run.id))) == 6


def test_later_attempt_replaces_a_speed_but_never_a_wrong_result():
    run, again = healthy_run(gpus=1), healthy_run(gpus=1)
    reading(run, "memory.copy", "gpu0").value = 1
    for event in (*again.measurements, *again.outcomes):
        event.attempt = 1
        run.add(event)
    assert judge(run, criteria()).verdict == "pass"
    reading(run, NANS.name, "gpu0").value = 1
    assert judge(run, criteria()).verdict == "fail"


@pytest.mark.parametrize(("same_gpus", "verdict"), [(True, "fail"), (False, "pass")])
def test_gpu_that_corrupted_data_is_followed_by_uuid_into_another_node(same_gpus, verdict):
    earlier, new = healthy_run(2), Node("n9")
    reading(earlier, NANS.name).value = 1
    if same_gpus:
        new.gpu = Node("n1").gpu
    later = run_on(new)
    later.replaces = ["n1"]
    certificate = judge(merge(earlier, later), criteria())
    assert (certificate.verdict, len(certificate.history)) == (verdict, 1)
    assert [finding.place for finding in certificate.findings] == ["n9 gpu3"] * same_gpus


@pytest.mark.parametrize("text", ["gpu[001-003,010]", "a1,b[9-11],c", "r[1-2]n[01-02]"])
def test_host_lists_expand_as_slurm_does(text, tmp_path):
    need("scontrol")
    (tmp_path / "slurm.conf").write_text("ClusterName=t\nSlurmctldHost=localhost\n")
    command = ["env", f"SLURM_CONF={tmp_path}/slurm.conf", "scontrol", "show", "hostnames"]
    assert expand(text) == subprocess.check_output([*command, text], text=True).split()
    assert sorted(expand(fold(expand(text)))) == sorted(expand(text))


@given(st.text("ab01-,[] @!;$", max_size=12))
def test_any_host_list_gives_plain_names_or_a_clear_error(text):
    try:
        names = expand(text)
    except InputError:
        assert set(text) - set("ab01, ")
    else:
        assert all(name[0].isalnum() and not set(name) & set("[]@!;$ ,") for name in names)


def test_enormous_host_list_is_refused_before_it_is_built():
    with pytest.raises(InputError, match="more than 20,000"):
        expand("r[1-99999]n[1-99999]")
