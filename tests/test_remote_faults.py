"""MinIO behind a relay that fails as networks and clouds do."""

import collections
import random
import signal
import threading

import pytest

import forebay
from commands import command
from images import assert_same, encode, load, photo, write

QUICK = "[network]\ntimeout = 0.5\nretry_for = {}"


@pytest.fixture(scope="module")
def bucket(photos_folder, upload):
    return upload(photos_folder)


def is_sample(request):
    return request.path.endswith(".jpg")


@pytest.mark.parametrize("fault", [503, 500, 429, "reset", "cut", "stall", "silence"])
def test_passing_faults_are_retried(bucket, relay, configure, photos, fault):
    configure(QUICK.format(30))
    attempts = collections.Counter()

    def fail_twice(request):
        attempts[request.command, request.path] += 1
        return (
            fault
            if attempts[request.command, request.path] <= 2
            and (request.body or request.command == "GET")
            else None
        )

    relay.fault = fail_twice
    assert_same(load(forebay.Dataset(bucket)), load(photos))
    assert min(attempts.values()) >= 3


def test_a_pack_is_written_through_faults(bucket, relay, configure, photos, upload, tmp_path):
    configure(QUICK.format(30))
    target, dice = upload(tmp_path), random.Random(0)
    relay.fault = lambda _: dice.choice([503, "reset", None, None, None])
    command("pack", bucket, target, "--shard-size", "100kB")
    assert_same(load(forebay.Dataset(target)), load(photos))


def test_an_upload_whose_last_reply_is_lost_is_made_again(relay, upload, tmp_path):
    target, lost = upload(tmp_path), []
    source = forebay.Dataset(write(tmp_path, {"a/large.bmp": encode(photo(2000, 1500), "BMP")}))

    def lose_first_completion(request):
        if request.command == "POST" and "uploadId" in request.path and not lost:
            lost.append(request.path)
            return "reset"
        return None

    relay.fault = lose_first_completion
    command("pack", tmp_path, target)
    assert lost
    assert_same(load(forebay.Dataset(target)), load(source))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(503, "503 Service Unavailable"), ("stall", "no data came"), ("reset", "reset")],
)
@pytest.mark.parametrize("on_error", ["raise", "skip"])
def test_a_lasting_fault_is_an_error_with_url_and_cause(
    bucket, relay, configure, fault, cause, on_error
):
    configure(QUICK.format(0.5))
    dataset = forebay.Dataset(bucket)
    relay.fault = lambda request: fault if request.path.endswith("/07.jpg") else None
    with pytest.raises(forebay.StoreError, match=rf"{bucket}/class1/07\.jpg: .*{cause}.*attempts"):
        load(dataset, on_error=on_error)
    relay.fault = lambda _: None
    assert len(load(dataset)) == 30


def test_listings_of_several_pages(tmp_path, upload, relay):
    file, seen = encode(photo(8, 8)), set()
    bucket = upload(write(tmp_path, {f"one/{n:04}.jpg": file for n in range(2100)}))

    def fail_each_page_once(request):
        is_new = "continuation-token" in request.path and request.path not in seen
        seen.add(request.path)
        return 503 if is_new else None

    relay.fault = fail_each_page_once
    assert forebay.Dataset(bucket).index == forebay.Dataset(tmp_path).index
    assert sum("continuation-token" in path for path in seen) == 2


def test_expired_credentials_are_read_anew(
    bucket, relay, minio, configure, photos, tmp_path, monkeypatch
):
    def log_in():
        role = {"RoleArn": "arn:aws:iam::000000000000:role/test", "RoleSessionName": "test"}
        keys = minio.client("sts").assume_role(**role)["Credentials"]
        (tmp_path / "new").write_text(
            f"[default]\naws_access_key_id = {keys['AccessKeyId']}\n"
            f"aws_secret_access_key = {keys['SecretAccessKey']}\n"
            f"aws_session_token = {keys['SessionToken']}\n"
        )
        (tmp_path / "new").replace(tmp_path / "credentials")
        return keys["SessionToken"]

    configure(QUICK.format(3))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    token = log_in()
    dataset = forebay.Dataset(bucket, cache=False)
    relay.fault = lambda request: (
        "expired" if request.headers["X-Amz-Security-Token"] == token else None
    )
    with pytest.raises(PermissionError, match=rf"{bucket}/.*ExpiredToken") as raised:
        load(dataset)
    assert token not in str(raised.value)
    log_in()
    assert_same(load(dataset), load(photos))


def test_an_object_that_was_deleted_is_a_bad_sample(photos_folder, upload, relay, minio):
    bucket = upload(photos_folder)
    dataset = forebay.Dataset(bucket)
    minio.client().delete_object(Bucket=bucket.removeprefix("s3://"), Key="class1/07.jpg")
    with pytest.raises(forebay.SampleError, match=r"07\.jpg: there is no such file"):
        load(dataset)
    assert len(load(dataset, on_error="skip")) == 29


def test_reading_goes_on_in_both_after_a_fork(bucket, relay, run_script):
    code = f"""
        import numpy as np
        def epoch(batches):
            return [image.sum() for images, _ in batches for image in images]
        remote = forebay.Dataset({bucket!r}, cache=False)
        loader = forebay.Loader(remote, 2, output="numpy", decoded_cache=False, prefetch=1)
        expected, batches = epoch(loader), iter(loader)
        next(batches)
        child = os.fork()
        assert epoch(batches) == expected[2:]
        assert epoch(loader) == expected
        assert len(forebay.Dataset({bucket!r})) == 30
        print(os.waitpid(child, 0)[1] if child else "child")
    """
    assert run_script(code).split() == ["child", "0"]


@pytest.mark.parametrize("moment", ["listing", "survey", "epoch"])
def test_ctrl_c_ends_a_wait_for_a_store(bucket, relay, script, moment):
    waiting = threading.Event()

    def hang(request):
        if moment == "listing" or is_sample(request):
            waiting.set()
            return "silence"
        return None

    relay.fault = hang
    options = f"output='numpy', decoded_cache={moment == 'survey'}"
    process = script(f"list(forebay.Loader(forebay.Dataset({bucket!r}), 4, {options}))")
    assert waiting.wait(60)
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in process.communicate(timeout=30)[1]
