"""Every kind of URL, and where credentials come from."""

import json
import ssl
import sys

import pytest
import trustme
from azure.storage.blob import ContainerClient

import forebay
from commands import command
from forebay.bench.servers import free_port
from images import assert_same, encode, load, photo, write
from simulated import Simulated

ODD_NAMES = ["a b", "é+ü", "100%", "q?x=1&y#z", "%41", "it's"]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("served")
    write(
        root,
        {
            f"images/c {n % 2}/{name}.jpg": encode(photo(20, 20, n))
            for n, name in enumerate(ODD_NAMES + list("uvwxyz"))
        },
    )
    command("pack", root / "images", root / "pack", "--shard-size", "10kB")
    return root


@pytest.fixture(scope="module")
def expected(root):
    return load(forebay.Dataset(root / "images"))


@pytest.fixture(scope="module")
def bucket(root, upload):
    return upload(root)


@pytest.fixture(scope="module")
def public(root, upload, minio):
    name = upload(root).removeprefix("s3://")
    resources = [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"]
    rule = {
        "Effect": "Allow",
        "Principal": "*",
        "Action": ["s3:GetObject", "s3:ListBucket"],
        "Resource": resources,
    }
    minio.client().put_bucket_policy(
        Bucket=name, Policy=json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    )
    return name


@pytest.fixture
def simulated(root, configure):
    with Simulated(root) as server:
        yield server


@pytest.fixture
def no_keys(relay, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


def assert_reads(base, expected):
    for source in ("images", "pack"):
        assert_same(load(forebay.Dataset(f"{base}/{source}")), expected)


def assert_writes(base, expected):
    command("pack", f"{base}/images", f"{base}/written", "--shard-size", "10kB")
    forebay.Dataset(f"{base}/written").save_index(f"{base}/pinned.parquet")
    assert_same(load(forebay.Dataset(f"{base}/pinned.parquet")), expected)


def test_s3(bucket, relay, expected):
    assert_reads(bucket, expected)
    assert_writes(bucket, expected)


def test_azure(root, azurite, expected, configure, monkeypatch):
    with ContainerClient.from_connection_string(azurite, "data") as container:
        container.create_container()
        for path in filter(lambda it: it.is_file(), root.rglob("*")):
            container.upload_blob(str(path.relative_to(root)), path.read_bytes())
        monkeypatch.setenv("AZURE_STORAGE_CONNECTION_STRING", azurite)
        assert_reads("az://data", expected)
        assert_writes("az://data", expected)
        dataset = forebay.Dataset("az://data/images", cache=False)
        container.upload_blob(
            "images/c 0/u.jpg", (root / "images/c 0/u.jpg").read_bytes(), overwrite=True
        )
    with pytest.raises(forebay.SampleError, match=r"u\.jpg: it has changed"):
        load(dataset)


def test_simulated_gcs(simulated, expected, monkeypatch):
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", simulated.url)
    assert_reads("gs://bucket", expected)


def test_simulated_webhdfs(simulated, expected):
    assert_reads(f"webhdfs://me@127.0.0.1:{simulated.server_port}", expected)
    assert all("user.name=me" in request.path for request in simulated.requests)


def test_simulated_hub(simulated, expected, monkeypatch):
    monkeypatch.setenv("HF_ENDPOINT", simulated.url)
    monkeypatch.setenv("HF_TOKEN", "dummy")
    assert_reads("hf://datasets/owner/name", expected)
    assert {request.headers["Authorization"] for request in simulated.requests} == {"Bearer dummy"}


def test_oss_simulated_by_a_public_s3_bucket(public, relay, expected, configure):
    configure(f'[volumes.v]\nurl = "oss://{public}"\nendpoint = "{relay.url}"\nanonymous = true')
    assert_reads("vol://v", expected)


def test_a_web_server(simulated, expected):
    for source in ("pack", "pack/pack-{000000..000002}.tar?signature=1"):
        assert_same(load(forebay.Dataset(f"{simulated.url}/web/{source}")), expected)
    assert simulated.requests[-1].path.endswith("?signature=1")
    with pytest.raises(FileNotFoundError, match="cannot be listed"):
        forebay.Dataset(f"{simulated.url}/web/images")
    simulated.honours_ranges = False
    with pytest.raises(ValueError, match="does not serve byte ranges"):
        load(forebay.Dataset(f"{simulated.url}/web/pack", cache=False).select([1]))


def test_https_needs_a_trusted_certificate(root, configure, tmp_path, monkeypatch):
    configure("[network]\nretry_for = 0.1")
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    with Simulated(root, tls) as server:
        assert "certificate" in command("check", f"{server.url}/web/pack", status=2)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        assert command("check", f"{server.url}/web/pack") == {"samples": 12, "bad": []}


def test_a_web_server_that_ignores_conditions_gives_no_mixed_bytes(tmp_path, configure):
    with Simulated(write(tmp_path, {"a.jpg": b"old", "list.csv": b"path\na.jpg"})) as server:
        server.honours_conditions = False
        dataset = forebay.Dataset(f"{server.url}/web/list.csv")
        write(tmp_path, {"a.jpg": b"new"})
        with pytest.raises(forebay.SampleError, match="has changed"):
            load(dataset)


def test_volumes(root, bucket, relay, expected, configure, monkeypatch):
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    configure(
        f'[volumes.far]\nurl = "{bucket}"\nendpoint = "{relay.url}"\n[volumes.near]\nurl = "{root}"'
    )
    for base in ("vol://far", "vol://near", f"file://{root}"):
        assert_reads(base, expected)
    with pytest.raises(ValueError, match=r'no volume "other".*"far", "near"'):
        forebay.Dataset("vol://other/images")


@pytest.mark.usefixtures("no_keys")
def test_without_credentials_only_public_buckets_open(public, bucket, expected):
    assert_reads(f"s3://{public}", expected)
    with pytest.raises(PermissionError, match=rf"{bucket}/images.*no usable credentials"):
        forebay.Dataset(f"{bucket}/images")


@pytest.mark.usefixtures("no_keys")
@pytest.mark.parametrize("kind", ["keys", "process"])
def test_aws_profiles(bucket, minio, expected, tmp_path, monkeypatch, kind):
    answer = json.dumps({"Version": 1, "AccessKeyId": minio.key, "SecretAccessKey": minio.secret})
    lines = {
        "keys": f"aws_access_key_id = {minio.key}\naws_secret_access_key = {minio.secret}",
        "process": f"credential_process = {sys.executable} {tmp_path}/keys.py",
    }
    write(
        tmp_path,
        {
            "config": f"[profile work]\n{lines[kind]}".encode(),
            "keys.py": f"print({answer!r})".encode(),
        },
    )
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    monkeypatch.setenv("AWS_PROFILE", "work")
    assert_reads(bucket, expected)
    monkeypatch.setenv("AWS_PROFILE", "wrok")
    with pytest.raises(ValueError, match='profile "wrok"'):
        forebay.Dataset(bucket)


def test_errors_name_the_url_and_no_secret(bucket, relay, configure, monkeypatch):
    configure("[network]\nretry_for = 0.1")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hush")
    closed = f"127.0.0.1:{free_port()}"
    for url, error, message in [
        (f"{bucket}/images", PermissionError, f"{bucket}/images.*SignatureDoesNotMatch"),
        (f"http://me:hush@{closed}/a.tar?key=hush", forebay.StoreError, f"{closed}/a.tar.*refused"),
        ("s3://me:hush@bucket/a", ValueError, "credentials come from the environment"),
        ("s4://bucket/a", ValueError, "starts with s3://"),
        ("s3://", ValueError, "no bucket"),
        ("az://data/a", ValueError, "AZURE_STORAGE_CONNECTION_STRING"),
    ]:
        with pytest.raises(error, match=message) as raised:
            forebay.Dataset(url)
        assert "hush" not in str(raised.value)


def test_a_missing_bucket_is_named(relay):
    with pytest.raises((ValueError, FileNotFoundError), match=r"s3://absent/a.*no such bucket"):
        forebay.Dataset("s3://absent/a")


@pytest.mark.parametrize(
    ("text", "cause"), [("[tier]", "line 3.*unknown field"), ("[network]\ntimeout = -1", "line 4")]
)
def test_a_wrong_configuration_is_named(root, configure, text, cause):
    configure(text)
    with pytest.raises(ValueError, match=rf"forebay\.toml: {cause}"):
        forebay.Dataset(root / "images")
