"""Key files wrapped by moto's AWS KMS and by a real Vault."""

import base64
import json
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock

import boto3
import hvac
import pytest

from sealpoint import ConfigError, KeyFile, Keyring, protect
from sealpoint.errors import UnavailableError
from sealpoint.keys import kms

import refund_app
from tests.support import servers
from tests.support.cli import sealpoint, start, succeeds
from tests.support.graphs import DATA
from tests.support.keys import eventually, locals_that_show
from tests.support.stores import thread


@pytest.fixture
def path(tmp_path):
    return tmp_path / "keys.json"


@pytest.fixture
def aws(moto_url, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_url)
    return boto3.client("kms", region_name="eu-west-2", endpoint_url=moto_url)


@pytest.fixture
def aws_key(aws):
    return lambda: f"aws-kms://{aws.create_key()['KeyMetadata']['Arn']}"


@pytest.fixture
def transit(vault, monkeypatch):
    """A root client, whose `mount` is a transit engine of this test's own."""
    monkeypatch.setenv("VAULT_ADDR", vault.url)
    monkeypatch.setenv("VAULT_TOKEN", vault.token)
    client = hvac.Client(vault.url, vault.token)
    client.mount = f"teams/{uuid.uuid4().hex}"
    client.sys.enable_secrets_engine("transit", path=client.mount)
    return client


@pytest.fixture
def vault_key(transit, vault):
    def make(name=None, **options):
        name = name or uuid.uuid4().hex
        transit.secrets.transit.create_key(name, mount_point=transit.mount, **options)
        return f"{vault.url.replace('http', 'hcvault')}/{transit.mount}/keys/{name}"

    return make


def refused(call, *arguments):
    with pytest.raises(ConfigError) as caught:
        call(*arguments)
    return str(caught.value)


@pytest.mark.parametrize("service", ["aws_key", "vault_key"])
def test_a_whole_life(service, request, store, path, monkeypatch):
    succeeds("keys", "new", path, "--kms", request.getfixturevalue(service)())
    keys = Keyring.load(path)
    assert base64.b64encode(keys.writing._secret).decode() not in path.read_text()
    monkeypatch.setenv("SEALPOINT_KEYS", path.read_text())
    assert Keyring.from_env() == keys
    graph = protect(refund_app.build(store.saver()), keys=Keyring.from_env())
    with mock.patch.object(kms, "connect", side_effect=AssertionError):
        refund_app.ask(graph, "a")
    followed = KeyFile(path)
    succeeds("keys", "add", path)
    succeeds("keys", "promote", path)
    succeeds("rotate", store.location, "--keys", path)
    succeeds("keys", "retire", path, "--store", store.location)
    succeeds("verify", store.location, "--keys", path)
    rotated = Keyring.load(path)
    assert (rotated.kms, keys.writing in rotated.keys) == (keys.kms, False)
    eventually(lambda: followed.writing_key() == rotated.writing)


def test_a_file_moves_between_services_and_no_record_changes(aws_key, vault_key, store, keys, path):
    keys.save(path)
    refund_app.ask(protect(refund_app.build(store.saver()), keys=keys), "a")
    before = store.snapshot()
    for uri in aws_key(), aws_key(), vault_key(), vault_key(key_type="chacha20-poly1305"):
        succeeds("keys", "wrap", path, "--kms", uri)
        assert json.loads(path.read_text())["kms"] == uri
        graph = protect(refund_app.build(store.saver()), keys=Keyring.load(path))
        assert graph.get_state(thread("a")).next == ("pay",)
    assert store.snapshot() == before


@pytest.mark.parametrize("service", ["aws_key", "vault_key"])
def test_a_wrapped_key_is_bound_to_its_id(service, request):
    client = kms.connect(request.getfixturevalue(service)())
    wrapped = client.wrap(b"s" * 32, "01")
    assert client.unwrap(wrapped, "01") == b"s" * 32
    for arguments in (wrapped, "02"), (wrapped[:-3], "01"), (b"\xff", "01"):
        assert "Cannot use the KMS key" in refused(client.unwrap, *arguments)


@pytest.mark.parametrize(
    ("service", "variable"), [("aws_key", "AWS_ENDPOINT_URL"), ("vault_key", "VAULT_ADDR")]
)
def test_an_unreachable_service(service, variable, request, keys, path, closed_url, monkeypatch):
    uri = request.getfixturevalue(service)()
    uri = uri if service == "aws_key" else f"hcvault:///{uri.split('/', 3)[3]}"
    keys.wrap(uri).save(path)
    monkeypatch.setenv(variable, closed_url)
    status, _, err = sealpoint("keys", "list", path)
    assert (status, "unreachable" in err) == (2, True)
    for attempt in lambda: Keyring.load(path), lambda: keys.wrap(uri).save(path):
        with pytest.raises(UnavailableError) as caught:
            attempt()
        assert not locals_that_show(caught.value, keys.writing._secret)


@pytest.mark.parametrize(
    ("service", "module", "extra"),
    [("aws_key", "boto3", "[aws]"), ("vault_key", "hvac", "[vault]")],
)
def test_a_missing_extra(service, module, extra, request, keys, path, monkeypatch):
    wrapped = keys.wrap(request.getfixturevalue(service)())
    monkeypatch.setitem(sys.modules, module, None)
    assert extra in refused(wrapped.save, path)


def test_aws_keeps_the_documented_context_and_takes_an_alias(aws, aws_key, keys, path):
    arn = aws_key().removeprefix("aws-kms://")
    aws.create_alias(AliasName=(alias := f"alias/{uuid.uuid4().hex}"), TargetKeyId=arn)
    keys.wrap(f"aws-kms://{arn.partition('key/')[0]}{alias}").save(path)
    (entry,) = json.loads(path.read_text())["keys"]
    answer = aws.decrypt(
        CiphertextBlob=base64.b64decode(entry["wrapped"]),
        EncryptionContext={"sealpoint_key": entry["id"]},
    )
    assert answer["Plaintext"] == keys.writing._secret
    assert Keyring.load(path) == keys


def test_aws_without_the_key_or_credentials(aws_key, keys, path, monkeypatch):
    uri = aws_key()
    assert "does not exist" in refused(keys.wrap(f"{uri[:-36]}{uuid.uuid4()}").save, path)
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    assert "NoCredentialsError" in refused(keys.wrap(uri).save, path)
    assert not path.exists()


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("AccessDeniedException", "access is denied"),
        ("DisabledException", "it is disabled"),
        ("KMSInvalidStateException", "pending deletion"),
        ("ExpiredTokenException", "ExpiredTokenException"),
    ],
)
def test_aws_refusals_that_moto_does_not_make(aws_key, keys, path, monkeypatch, code, cause):
    class Refusing(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(400)
            self.end_headers()
            self.wfile.write(json.dumps({"__type": code, "message": "no"}).encode())

    keys.wrap(aws_key()).save(path)
    with HTTPServer(("127.0.0.1", 0), Refusing) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        assert cause in refused(Keyring.load, path)


def test_vault_with_the_least_rights(transit, vault_key, keys, path, monkeypatch):
    def allow(*operations):
        paths = {f"{transit.mount}/{name}/app": {"capabilities": ["update"]} for name in operations}
        transit.sys.create_or_update_policy(policy := uuid.uuid4().hex, {"path": paths})
        token = transit.auth.token.create(policies=[policy])["auth"]["client_token"]
        monkeypatch.setenv("VAULT_TOKEN", token)
        return token

    wrapped = keys.wrap(vault_key("app"))
    token = allow("encrypt")
    message = refused(wrapped.save, path)
    assert ("denied" in message, token in message, path.exists()) == (True, False, False)
    allow("encrypt", "decrypt")
    wrapped.save(path)
    allow("decrypt")
    assert Keyring.load(path) == keys
    monkeypatch.setenv("VAULT_TOKEN", "expired")
    assert "denied" in refused(Keyring.load, path)


def test_vault_is_not_left_to_make_a_mistyped_key(transit, vault_key, keys, path):
    assert "does not exist" in refused(keys.wrap(vault_key("app") + "p").save, path)
    assert transit.secrets.transit.list_keys(transit.mount)["data"]["keys"] == ["app"]


def test_vaults_own_rotation_and_deletion(transit, vault_key, keys, path):
    uri, engine, where = vault_key("app"), transit.secrets.transit, {"mount_point": transit.mount}
    keys.wrap(uri).save(path)
    earlier = path.read_text()
    engine.rotate_key("app", **where)
    succeeds("keys", "wrap", path, "--kms", uri)
    engine.update_key_configuration("app", min_decryption_version=2, deletion_allowed=True, **where)
    assert Keyring.load(path) == keys
    assert "too old" in refused(Keyring.parse, earlier)
    engine.delete_key("app", **where)
    assert "not found" in refused(Keyring.load, path)


def test_a_key_file_cannot_send_the_token_to_another_server(vault_key, keys, path, closed_url):
    uri = f"{closed_url.replace('http', 'hcvault')}/{vault_key().split('/', 3)[3]}"
    assert "VAULT_ADDR names another server" in refused(keys.wrap(uri).save, path)


def test_vault_over_tls_from_the_uri_alone_and_then_sealed(tmp_path, path, monkeypatch):
    port, authority = servers.free_port(), tmp_path / "vault-ca.pem"
    command = [servers.find_vault(), "server", "-dev-tls", f"-dev-tls-cert-dir={tmp_path}"]
    command += [f"-dev-listen-address=127.0.0.1:{port}", "-dev-root-token-id=root"]

    def run(*arguments):  # hvac reads VAULT_CACERT once, when it is imported.
        return start("-m", "sealpoint", "keys", *arguments).communicate()

    with servers.listening([*command, "-dev-no-store-token"], port):
        client = hvac.Client(
            f"https://127.0.0.1:{port}", "root", verify=str(authority), timeout=180
        )
        client.sys.enable_secrets_engine("transit")
        client.secrets.transit.create_key("app")
        monkeypatch.delenv("VAULT_ADDR")
        monkeypatch.setenv("VAULT_TOKEN", "root")
        uri = f"hcvault://127.0.0.1:{port}/transit/keys/app"
        assert "TLS" in refused(Keyring.generate().wrap(uri).save, path)
        monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
        monkeypatch.setenv("VAULT_CACERT", str(authority))
        assert "writes" in run("new", path, "--kms", uri)[0]
        client.sys.seal()
        assert "sealed" in run("list", path)[1]


def test_a_real_vault_opens_the_frozen_key_file(transit):
    folder = DATA / "keys-2"
    transit.sys.enable_secrets_engine("transit", path="frozen")
    backup = json.loads((folder / "transit-key.json").read_text())["backup"]
    transit.secrets.transit.restore_key(backup, name="fixture", mount_point="frozen")
    assert Keyring.load(folder / "keys.json") == Keyring.load(folder / "bare-keys.json")
