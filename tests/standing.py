"""A standing collector and its agents, as processes that a test may kill and restart."""

import json
import random
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

from tests.support import COMMAND, certified, environment, free_port, infrabench, wait_until


class Cluster:
    def __init__(self, directory):
        self.directory, self.state, self.port = directory, directory / "collector", free_port()
        self.metrics_port = free_port()
        self.admin = "--join", self.state / "admin.join"
        self.processes, self._commands = {}, {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in self.processes:
            self.kill(name)

    def start(self, name, *command, **variables):
        """With no command, as it was started before."""
        self._commands[name] = (command, variables) if command else self._commands[name]
        command, variables = self._commands[name]
        with (self.directory / f"{name}.log").open("ab") as log:
            self.processes[name] = subprocess.Popen(
                list(map(str, command)),
                env=environment(**variables),
                stderr=log,
                cwd=self.directory,
            )

    def kill(self, name):
        self.processes[name].kill()
        self.processes[name].wait()

    def log(self, name):
        return (self.directory / f"{name}.log").read_text()

    def collector(self, *flags, prefix=()):
        listen = f"--listen=127.0.0.1:{self.port}", f"--metrics=:{self.metrics_port}"
        self.start(
            "collector", *prefix, *COMMAND, "collector", "--state", self.state, *listen, *flags
        )
        wait_until(lambda: "listening" in self.log("collector"))

    def simulate(self, nodes, seconds=0, join=None, state="agents", prefix=(), **variables):
        program = *prefix, sys.executable, "-m", "tests.simulated_agents"
        self.start(
            nodes, *program, join or self.state / "agent.join", nodes, state, seconds, **variables
        )

    def real_agent(self, name, *flags, state=None, **variables):
        join = "--join", self.state / "agent.join", "--state", state or f"agents/{name}"
        self.start(state or name, *COMMAND, "agent", *join, "--node", name, *flags, **variables)

    def ask(self, *arguments):
        return infrabench(*arguments, *self.admin, cwd=self.directory)

    def listed(self, what):
        return json.loads(wait_until(lambda: self.ask(what, "--json").stdout))

    def await_nodes(self, count):
        wait_until(lambda: sum(node["connected"] for node in self.listed("nodes")) == count)

    def certified(self, *arguments):
        return certified(*arguments, *self.admin, cwd=self.directory)

    def detached(self, *arguments):
        done = self.ask("certify", "--detach", *arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def rows(self, run=""):
        with closing(sqlite3.connect(self.state / "runs.db", timeout=30)) as database:
            query = "SELECT node, task, sequence, event FROM events WHERE run LIKE ?"
            return database.execute(query, (f"{run}%",)).fetchall()

    def finished(self, run):
        wait_until(
            lambda: {r["id"]: r["state"] for r in self.listed("runs")}[run] != "running", 120
        )
        return self.certified("report", run)


def survive_kills(cluster, kills, seed):
    """Kill -9 the collector and agents at random while runs go on. Returns the certificates, and
    how many results were acknowledged, lost and doubled."""
    chance, nodes, certificates = random.Random(seed), ["n1", "n2", "n3"], []
    cluster.collector()
    for node in nodes:
        cluster.simulate(node, seconds=0.25)
    while kills:
        run = cluster.detached("--nodes", "n[1-3]")
        for _ in range(min(kills, 5)):
            time.sleep(chance.uniform(0.2, 0.9))
            victim, kills = chance.choice(["collector", "collector", *nodes]), kills - 1
            cluster.kill(victim)
            cluster.start(victim)
        wait_until(lambda: cluster.ask("runs").returncode == 0)
        certificates.append(cluster.finished(run))

    stored = {row[:3]: json.loads(row[3]) for row in cluster.rows()}
    acknowledged = lost = doubled = 0
    for node in nodes:
        for line in set(
            (cluster.directory / "agents" / node / "acknowledged").read_text().splitlines()
        ):
            task, sequence, event = line.split(" ", 2)
            kept, sent = stored.get((node, task, int(sequence)), {}), json.loads(event)
            acknowledged += 1
            lost += not sent.items() <= (kept | {"clock_error": sent.get("clock_error")}).items()
    for certificate in certificates:
        keys = [
            (m["node"], m["device"], m["step"], m["metric"], m.get("case"))
            for m in certificate["measurements"]
            if m["step"] not in ("pairs", "fabric")  # These have a reading for each round.
        ]
        doubled += len(keys) - len(set(keys))
    return certificates, acknowledged, lost, doubled
