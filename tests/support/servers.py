"""Private servers, started for one test run or benchmark. None listens beyond this machine."""

import glob
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

import psycopg
import pymongo
from langgraph.checkpoint.postgres import PostgresSaver

ROOT = Path(__file__).parents[2]
GET_POSTGRES = "needs Postgres: `apt-get install postgresql` or `brew install postgresql`"
GET_MARIADB = "needs MariaDB: `apt-get install mariadb-server` or `brew install mariadb`"
_FROM_CONDA = "needs {}: `micromamba create -p ./.servers/{} -c conda-forge {}`"
GET_MONGODB = _FROM_CONDA.format("MongoDB", "mongodb", "mongodb")
GET_PGVECTOR = _FROM_CONDA.format("pgvector", "pgvector", "postgresql pgvector")
GET_VALKEY = _FROM_CONDA.format("Valkey", "valkey", "valkey-server")
GET_VAULT = _FROM_CONDA.format("Vault", "vault", "vault")

# With these, client libraries send no telemetry, fetch no price lists, and look for no account.
OFFLINE = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "LANGGRAPH_CLI_NO_ANALYTICS": "1",
    "LANGGRAPH_NO_VERSION_CHECK": "true",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "NO_GCE_CHECK": "true",
}


class Vault(NamedTuple):
    url: str
    token: str


def find_postgres():
    """The folder of Postgres's server programs, or None."""
    found = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")), shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in found if path), None)


def find_pgvector():
    """The folder of the programs of a Postgres that has pgvector, or None."""
    programs = ROOT / ".servers/pgvector/bin"
    return programs.resolve() if programs.exists() else None


def find_mongod():
    return _find("mongod", ROOT / ".servers/mongodb/bin")


def find_valkey():
    return _find("valkey-server", ROOT / ".servers/valkey/bin")


def find_vault():
    return _find("vault", ROOT / ".servers/vault/bin")


def find_mariadb():
    return _find("mariadbd", "/usr/sbin")


def _find(program, folder):
    return shutil.which(program) or shutil.which(program, path=folder)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def listening(command, port, **options):
    """Runs `command`, and yields its process once it accepts connections on loopback's `port`."""
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(command, stdout=log, stderr=log, **options)
        try:
            deadline = time.monotonic() + 180
            while not _accepts(port):
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read()}")
                time.sleep(0.05)
            yield server
        finally:
            server.kill()
            server.wait()


def _accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def postgres_server(programs=None):
    """Yields a URL. Postgres refuses to run as root, so root starts it as `postgres`."""
    programs = programs or find_postgres()
    user = "postgres" if os.geteuid() == 0 else None
    # A socket's path has to be short, so this is not under pytest's folder.
    with tempfile.TemporaryDirectory(prefix="sp-pg-", dir="/tmp") as folder:
        if user:
            shutil.chown(folder, user)

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, capture_output=True)

        run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
        options = f"-k {folder} -c listen_addresses='' -c fsync=off"
        run("pg_ctl", "-w", "-l", f"{folder}/log", "-o", options, "start")
        try:
            yield f"postgresql://postgres@/postgres?host={folder}"
        finally:
            run("pg_ctl", "-w", "-m", "immediate", "stop")


def pgvector_server():
    """Like `postgres_server`, for a Postgres that can `CREATE EXTENSION vector`."""
    return postgres_server(find_pgvector())


def new_postgres_store(server_url):
    """The URL of an empty checkpoint store, in a schema of its own."""
    schema = f"s{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    url = f"{server_url}&options={quote(f'-csearch_path={schema}')}"
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
    return url


def new_postgres_database(server_url):
    """The URL of an empty database. Unlike a schema, it has extensions of its own."""
    name = f"d{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return server_url.replace("/postgres?", f"/{name}?")


@contextmanager
def mongodb_server():
    """Yields a connected client."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="sp-mongo-") as folder:
        command = [find_mongod(), "--dbpath", folder, "--bind_ip", "127.0.0.1", "--port", str(port)]
        command += ["--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"]
        with listening(command, port), pymongo.MongoClient("127.0.0.1", port) as client:
            client.admin.command("ping")
            yield client


@contextmanager
def valkey_server():
    """Yields a URL."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="sp-valkey-") as folder:
        command = [find_valkey(), "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
        with listening(command, port, cwd=folder):
            yield f"valkey://127.0.0.1:{port}"


@contextmanager
def mariadb_server():
    """Yields a URL that names no database."""
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="sp-maria-", dir="/tmp") as folder:
        options = ["--no-defaults", f"--datadir={folder}/data", "--innodb-log-file-size=8M"]
        options += ["--innodb-flush-log-at-trx-commit=0"]
        options += ["--user=root"] if os.geteuid() == 0 else []
        install = ["mariadb-install-db", *options, "--auth-root-authentication-method=normal"]
        subprocess.run([*install, "--skip-test-db"], check=True, capture_output=True)
        command = [find_mariadb(), *options, "--bind-address=127.0.0.1", f"--port={port}"]
        command += [f"--socket={folder}/socket", "--character-set-server=utf8mb4"]
        with listening(command, port):
            yield f"mysql://root@127.0.0.1:{port}"


def new_mariadb_database(server_url):
    """The URL of an empty database."""
    import pymysql  # Only the `integrations` extra has it.

    name, server = f"d{uuid.uuid4().hex}", urlsplit(server_url)
    with pymysql.connect(host=server.hostname, port=server.port, user=server.username) as db:
        db.cursor().execute(f"CREATE DATABASE {name}")
    return f"{server_url}/{name}"


@contextmanager
def moto_server():
    """Yields the endpoint URL of a mock of AWS. It takes the credentials in `OFFLINE`."""
    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with listening(command, port, env={**os.environ, **OFFLINE}):
        yield f"http://127.0.0.1:{port}"


@contextmanager
def vault_server():
    """Yields an unsealed Vault in dev mode, with its root token."""
    port, token = free_port(), uuid.uuid4().hex
    command = [find_vault(), "server", "-dev", f"-dev-listen-address=127.0.0.1:{port}"]
    command += [f"-dev-root-token-id={token}", "-dev-no-store-token"]
    with listening(command, port):
        # Vault opens its port early, and answers this once it is unsealed.
        with closing(HTTPConnection("127.0.0.1", port, timeout=180)) as connection:
            connection.request("GET", "/v1/sys/health")
            assert connection.getresponse().status == 200
        yield Vault(f"http://127.0.0.1:{port}", token)
