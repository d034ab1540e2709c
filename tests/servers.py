"""The real servers that tests need: in containers where a Docker engine answers, else local."""

import os
import secrets
import shutil
import tempfile
from contextlib import asynccontextmanager, closing, contextmanager
from functools import cache
from pathlib import Path

import httpx2
import psycopg
from sqlalchemy import make_url

from handoff_workbench.benchmarks.servers import (
    find_postgresql,
    find_program,
    postgresql_server,
    started,
    until_postgresql_answers,
    until_up,
)
from handoff_workbench.service import temporal_server as local
from handoff_workbench.service.settings import read_settings
from handoff_workbench.service.temporal_binary import VERSION, find_temporal

from .programs import lacking, running


@cache
def docker_answers():
    """Check whether Docker responds. HANDOFF_TEST_DOCKER=no skips the check."""
    if os.environ.get("HANDOFF_TEST_DOCKER") == "no":
        return False
    import docker

    try:
        with closing(docker.from_env(timeout=3)) as engine:
            return engine.ping()
    except docker.errors.DockerException:
        return False


def program(name, *elsewhere):
    return find_program(name, *elsewhere) or lacking(f"{name} is not installed; see .ci/run")


@asynccontextmanager
async def temporal(folder):
    """Run Temporal and yield its address."""
    if not docker_answers():
        async with local.temporal_server(await find_temporal(read_settings()), folder, False) as it:
            yield it.address
        return
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.wait_strategies import LogMessageWaitStrategy

    command = ["server", "start-dev", "--headless", "--ip=0.0.0.0", *local.FLAGS]
    container = DockerContainer(f"temporalio/temporal:{VERSION}", command=command, ports=[7233])
    with container.waiting_for(LogMessageWaitStrategy("Server:")):
        yield f"{container.get_container_host_ip()}:{container.get_exposed_port(7233)}"


@contextmanager
def postgresql():
    """Yields a function that makes an empty database, and returns its address."""
    with (_in_a_container if docker_answers() else _from_binaries)() as address:

        def new_database():
            name = f"ledger_{secrets.token_hex(4)}"
            with psycopg.connect(address, autocommit=True) as admin:
                admin.execute(f"CREATE DATABASE {name}")
            return make_url(address).set(database=name).render_as_string(hide_password=False)

        yield new_database


@contextmanager
def _in_a_container():
    from testcontainers.postgres import PostgresContainer

    with PostgresContainer("postgres:17", driver=None) as container:
        yield container.get_connection_url()


@contextmanager
def _from_binaries():
    with postgresql_server(postgresql_programs(), "-cfsync=off") as (_, address):
        yield address


def postgresql_programs():
    return find_postgresql() or lacking("PostgreSQL is not installed; see .ci/run")


def postgresql_program(name):
    return postgresql_programs() / name


@contextmanager
def pgbouncer(address):
    """Run PgBouncer in transaction mode in front of a database, and yield its address."""
    url, (port,) = make_url(address), local.free_ports((0,))
    as_user = {"user": "nobody"} if os.geteuid() == 0 else {}  # it refuses to run as root
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "users").write_text(f'"{url.username}" "{url.password}"\n')
        Path(scratch, "pgbouncer.ini").write_text(
            f"[databases]\n* = host={url.host} port={url.port}\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            "auth_type = scram-sha-256\nauth_file = users\npool_mode = transaction\n"
            # Few sessions, taken in turn, so that whatever is left in one is soon met by another.
            "default_pool_size = 3\nserver_round_robin = 1\n"
        )
        if as_user:
            shutil.chown(scratch, **as_user)
        command = [program("pgbouncer", "/usr/sbin"), "--quiet", "pgbouncer.ini"]
        pooled = url.set(host="127.0.0.1", port=port).render_as_string(hide_password=False)
        with started(command, cwd=scratch, **as_user):
            until_postgresql_answers(pooled)
            yield pooled


@contextmanager
def opa(*files):
    """Run OPA and yield its address."""
    (port,) = local.free_ports((0,))
    flags = ["--server", f"--addr=127.0.0.1:{port}", "--skip-version-check", "--log-level=error"]
    with started([program("opa"), "run", *flags, *files]):
        until_up(
            lambda: httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False),
            httpx2.TransportError,
        )
        yield f"http://127.0.0.1:{port}"


@contextmanager
def caddy(folder):
    """Run Caddy with the Caddyfile in a folder, where it also keeps its state."""
    own = f"XDG_DATA_HOME={folder} XDG_CONFIG_HOME={folder}"
    with running(f"{own} {program('caddy')} run --config {folder}/Caddyfile") as log:
        assert any("serving initial configuration" in line for line in log)
        yield
