"""Private Postgres and MongoDB servers, started for one test run or benchmark."""

import glob
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import psycopg
import pymongo
from langgraph.checkpoint.postgres import PostgresSaver

ROOT = Path(__file__).parents[2]
GET_POSTGRES = "needs Postgres: `apt-get install postgresql` or `brew install postgresql`"
GET_MONGODB = "needs MongoDB: `micromamba create -p ./.servers/mongodb -c conda-forge mongodb`"


def find_postgres():
    """The folder of Postgres's server programs, or None."""
    found = [*sorted(glob.glob("/usr/lib/postgresql/*/bin/initdb")), shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in found if path), None)


def find_mongod():
    return shutil.which("mongod") or shutil.which("mongod", path=ROOT / ".servers/mongodb/bin")


@contextmanager
def postgres_server():
    """Yields a URL. Postgres refuses to run as root, so root starts it as `postgres`."""
    programs = find_postgres()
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


def new_postgres_store(server_url):
    """The URL of an empty checkpoint store, in a schema of its own."""
    schema = f"s{uuid.uuid4().hex}"
    with psycopg.connect(server_url, autocommit=True) as connection:
        connection.execute(f"CREATE SCHEMA {schema}")
    url = f"{server_url}&options={quote(f'-csearch_path={schema}')}"
    with PostgresSaver.from_conn_string(url) as saver:
        saver.setup()
    return url


@contextmanager
def mongodb_server():
    """Yields a connected client."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    with tempfile.TemporaryDirectory(prefix="sp-mongo-") as folder:
        command = [find_mongod(), "--dbpath", folder, "--bind_ip", "127.0.0.1", "--port", str(port)]
        command += ["--nounixsocket", "--wiredTigerCacheSizeGB", "0.25"]
        server = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        try:
            with pymongo.MongoClient("127.0.0.1", port, serverSelectionTimeoutMS=60_000) as client:
                client.admin.command("ping")
                yield client
        finally:
            server.kill()
            server.wait()
