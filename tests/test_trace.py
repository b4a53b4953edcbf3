"""`forebay trace` on scripts whose files are known."""

import json
import os
import re
import signal
import subprocess
import sys
from html.parser import HTMLParser

import pytest

import forebay
from commands import FOREBAY
from mounts import require
from traces import Trace, python

WRITE = """
    def write(path, size, mode="wb"):
        with open(path, mode) as file:
            file.write(b"x" * size)
"""


@pytest.fixture
def trace(tmp_path):
    def run(code, *options, **arguments):
        return Trace(tmp_path, python(WRITE + code), *options, **arguments)

    return run


def test_overwrites_renames_and_links(trace):
    code = """
    write("a", 1); write("a", 2); write("a", 3, "ab")
    write("draft", 6); os.replace("draft", "a")
    write("b", 7); os.link("b", "c"); os.unlink("b"); write("c", 1, "ab")
    write("d", 9); os.symlink("d", "link"); write("link", 1, "ab"); os.unlink("link")
    with open("e", "wb", 0) as file:
        file.write(b"x" * 11); file.truncate(0); file.seek(0); file.write(b"x" * 12)
    write("f", 13); os.truncate("f", 4); os.unlink("f")
    write("g", 14); write("h", 15)
    assert ctypes.CDLL(None).renameat2(-100, b"g", -100, b"h", 2) == 0
    os.mkdir("full"); write("i", 16); write("j", 17)
    assert ctypes.CDLL(None).renameat2(-100, b"i", -100, b"j", 1) == -1
    write("/dev/null", 1); write("/proc/self/comm", 1); open("a").close()
    """
    traced = trace(code)
    assert traced.sizes() == [
        ("a", 1, "overwritten"),
        ("a", 5, "overwritten"),
        ("a", 6, None),
        ("c", 8, None),
        ("d", 10, None),
        ("e", 11, "overwritten"),
        ("e", 12, None),
        ("f", 4, "deleted"),
        ("h", 14, None),
        ("g", 15, None),
        ("i", 16, None),
        ("j", 17, None),
    ]
    assert traced.files[2]["born_as"] == str(traced.folder / "draft")
    assert all((it["died"] is None) == (it["end"] is None) for it in traced.files)


def test_files_follow_their_folders(trace):
    code = """
    os.makedirs("new/deep"); write("new/deep/a", 1); write("new/gone", 2); os.unlink("new/gone")
    os.rename("new", "step-1"); os.makedirs("new/deep"); write("new/deep/a", 3)
    os.rename("step-1/deep", "step-1/deeper"); os.rename("new", "step-2")
    folder = os.open("step-2", os.O_RDONLY)
    os.close(os.open("b", os.O_CREAT, dir_fd=folder)); os.chdir("step-1")
    shutil.rmtree("../step-2")
    """
    assert trace(code).sizes() == [
        ("step-1/deeper/a", 1, None),
        ("new/gone", 2, "deleted"),
        ("step-2/deep/a", 3, "deleted"),
        ("step-2/b", 0, "deleted"),
    ]


def test_old_files_count_only_if_they_are_changed(trace, tmp_path):
    for name in ("opened", "grown", "replaced", "removed", "cut"):
        (tmp_path / name).write_bytes(b"12345")
    code = """
    open("opened", "r+").close(); write("grown", 2, "ab"); write("replaced", 1)
    os.unlink("removed"); os.truncate("cut", 3)
    """
    traced = trace(code)
    assert traced.sizes() == [("grown", 7, None), ("replaced", 1, None), ("cut", 3, None)]
    assert [it.get("size_before") for it in traced.files] == [5, None, 5]
    assert sum(it["bytes"] for it in traced.document["classes"]) == 3


NAMELESS = {
    "unlinked": ("fd = os.open('a', os.O_CREAT | os.O_RDWR); os.unlink('a')", "disk"),
    "O_TMPFILE": ("fd = os.open('.', os.O_TMPFILE | os.O_RDWR)", "disk"),
    "memfd": ("fd = os.memfd_create('pool')", "memory"),
    "shm": ("fd, path = tempfile.mkstemp(dir='/dev/shm'); os.unlink(path)", "memory"),
}
# Each way keeps the file for a while after `fd` is closed, with 3,000 bytes in the end.
KEPT = """
    os.write(fd, b"x" * 1000)
    if way == "dup":
        copy = os.dup(fd); os.close(fd); pause(); os.write(copy, b"x" * 2000); os.close(copy)
    elif way == "child":
        late = f"import os, time; time.sleep(0.2); os.write({fd}, b'x' * 2000); os._exit(0)"
        child = subprocess.Popen([sys.executable, "-c", late], pass_fds=[fd])
        os.close(fd); child.wait()
    else:
        os.write(fd, b"x" * 2000)
        libc = ctypes.CDLL(None); libc.mmap.restype = ctypes.c_void_p
        address = libc.mmap(None, 3000, mmap.PROT_READ, mmap.MAP_SHARED, fd, 0)
        os.close(fd); pause(); libc.munmap(ctypes.c_void_p(address), 3000)
"""


@pytest.mark.parametrize("kind", NAMELESS)
def test_a_file_without_a_name_lives_as_long_as_it_is_used(trace, kind):
    """Marker files bracket each death, so that the test needs no clock."""
    opening, medium = NAMELESS[kind]
    kept = "".join(f"    {line}\n" for line in KEPT.splitlines())
    code = f"""
    def pause(): time.sleep(0.2)
    for way in ("dup", "child", "map"):
        {opening}
        {kept}
        time.sleep(0.5); write(way, 0)
    """
    files = trace(code).files
    assert len(files) == 6
    for file, marker in zip(files[::2], files[1::2], strict=True):
        assert (file["size"], file["medium"], file["end"]) == (3000, medium, "deleted"), marker
        assert file["unlinked"] + 0.2 <= file["died"] < marker["born"]
        assert file["class"] == "scratch"


def test_shared_memory_may_grow_after_its_name_has_gone(trace):
    code = """
    fd, path = tempfile.mkstemp(dir="/dev/shm")
    os.ftruncate(fd, 100); os.unlink(path); os.ftruncate(fd, 5000); os.close(fd)
    """
    assert [it[1:] for it in trace(code).sizes()] == [(5000, "deleted")]


def test_a_temporary_file_can_be_given_a_name(trace):
    code = """
    fd = os.open(".", os.O_TMPFILE | os.O_WRONLY); os.write(fd, b"abc")
    os.link(f"/proc/self/fd/{fd}", "named", dst_dir_fd=os.open(".", os.O_RDONLY)); os.close(fd)
    for size in range(300):
        with tempfile.TemporaryFile(dir=".") as file:
            file.write(b"x" * size)
    """
    named, *others = trace(code).sizes()
    assert named == ("named", 3, None)
    assert [it[1:] for it in others] == [(size, "deleted") for size in range(300)]


def test_children_and_threads_are_followed_and_named(trace):
    code = """
    from concurrent.futures import ThreadPoolExecutor
    def work(n):
        for size in range(1, 30):
            write(f"{n}.tmp", size); os.replace(f"{n}.tmp", "shared")
    list(ThreadPoolExecutor(4).map(work, range(4)))
    subprocess.run(["sh", "-c", "(sleep 0.3; echo late > orphan) & cp shared copy"])
    print(os.getpid())
    """
    traced = trace(code)
    shared = [it for it in traced.files if it["path"].endswith("/shared")]
    assert sorted(it["size"] for it in shared) == sorted([*range(1, 30)] * 4)
    assert [it["end"] for it in shared].count("overwritten") == len(shared) - 1
    assert {it["pid"] for it in shared} == {int(traced.output)}
    assert (traced["copy"]["process"], traced["orphan"]["size"]) == ("cp", 5)


@pytest.mark.parametrize("exact", [False, True])
def test_syncs_holes_and_written_bytes(trace, exact):
    code = """
    fd = os.open("pages", os.O_CREAT | os.O_RDWR)
    for _ in range(3):
        os.pwrite(fd, b"x" * 100, 0); os.fsync(fd)
    os.writev(fd, [b"ab", b"c"]); os.fdatasync(fd)
    shutil.copyfile("pages", "copy")
    os.ftruncate(os.open("sparse", os.O_CREAT | os.O_RDWR), 1 << 30)
    os.write(os.open("sync", os.O_CREAT | os.O_WRONLY | os.O_DSYNC), b"a")
    """
    traced = trace(code, *["--exact"] * exact)
    assert [it["size"] for it in traced.files] == [100, 100, 1 << 30, 1]
    assert [it["syncs"] for it in traced.files] == [4, 0, 0, exact]
    assert [it.get("written") for it in traced.files] == ([303, 100, 0, 1] if exact else [None] * 4)
    assert sum(it["bytes"] for it in traced.document["classes"]) == 201
    assert ("--exact counts them" in traced.table) != exact
    assert "mmap or io_uring" in traced.table


def test_phases_come_from_python_and_the_shell(trace):
    code = f"""
    import forebay
    write("a", 1)
    forebay.phase("train"); write("b", 1)
    with forebay.phase("eval / größe"):
        write("c", 1)
    write("d", 1)
    subprocess.run({FOREBAY} + ["trace", "--phase", "serve"], check=True); write("e", 1)
    """
    traced = trace(code, "--phase", "prepare")
    phases = ["prepare", "train", "eval / größe", "train", "serve"]
    assert [it["phase"] for it in traced.files] == phases
    assert [it["name"] for it in traced.document["phases"]] == phases
    assert [it["files"] for it in traced.document["by_phase"]] == [1, 2, 1, 1]
    with forebay.phase("outside a trace"), pytest.raises(ValueError, match="one line"):
        forebay.phase("a\nb")


def test_the_table_sums_by_class_and_obeys_rules(trace):
    code = """
    for step in range(5):
        write(f"{step}.state", 1000)
        if step >= 2:
            os.unlink(f"{step - 2}.state")
    write("train.log", 10)
    """
    traced = trace(code, "--class", "checkpoint=*.state")
    saves, log = traced.document["classes"]
    figures = [saves[it] for it in ("class", "files", "alive", "bytes", "peak_live_bytes")]
    assert figures == ["checkpoint", 5, 2, 5000, 3000]
    assert saves["lifetime_p99"] == max(it["died"] - it["born"] for it in traced.files[:3])
    assert (log["class"], log["lifetime_p50"]) == ("log", None)
    assert re.search(r"checkpoint +disk +5 +2 +5.0 kB +3.0 kB", traced.table)


def test_file_names_stay_text(trace, tmp_path):
    name = "<img src=x onerror=alert(1)>\"'&amp;\x1b[31m\n(deleted) é"
    code = f"""
    import forebay; forebay.phase("<script>")
    write({name!r}, 5); write(b"latin\\xe9", 4)
    """
    traced = trace(code, "--html", tmp_path.with_suffix(".html"))
    assert traced.sizes() == [(name, 5, None), ("latin\ufffd", 4, None)]
    assert "\x1b" not in traced.table
    tags, texts, parser = set(), [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.update([tag, *dict(attributes)])
    parser.handle_data = texts.append
    parser.feed(tmp_path.with_suffix(".html").read_text())
    assert {"svg", "table", "circle"} <= tags
    assert not tags & {"img", "script", "link", "src", "href"}
    assert any("<img src=x onerror=alert(1)>\"'&amp;" in it for it in texts)


def test_input_output_environment_and_exit_code_pass_through(trace):
    code = """
    print(sys.stdin.read().upper(), os.environ["NAME"], os.listdir("/proc/self/fd"))
    sys.exit("failed")
    """
    traced = trace(code, "-q", status=1, input="abc", env=os.environ | {"NAME": "x"})
    assert (traced.output, traced.table) == ("ABC x ['0', '1', '2', '3']\n", "failed\n")
    assert (traced.document["exit_code"], traced.document["version"]) == (1, 1)


@pytest.mark.parametrize(("number", "status"), [(signal.SIGKILL, -9), (signal.SIGABRT, 134)])
def test_a_job_that_dies_is_still_reported(trace, number, status):
    code = f"""
    import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    write("a", 1); os.kill(os.getpid(), {number})
    """
    assert trace(code, status=status).sizes() == [("a", 1, None)]


def start(code, *before):
    line = [*before, *FOREBAY, "trace", "-q", "--", *python(code)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(line, **pipes, text=True, start_new_session=True)


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_job_once(send):
    code = """
    signal.signal(signal.SIGTERM, lambda *_: os.write(1, b"signal\\n"))
    print("ready"); sys.stdin.readline(); time.sleep(0.4); sys.exit(7)
    """
    with start(code) as process:
        assert process.stdout.readline() == "ready\n"
        send(process.pid, signal.SIGTERM)
        assert process.stdout.readline() == "signal\n"
        assert (process.communicate("\n"), process.returncode) == (("", ""), 7)


def test_ignored_signals_stay_ignored_and_a_stopped_job_stays_stopped():
    code = """
    print(signal.getsignal(signal.SIGHUP) == signal.SIG_IGN)
    if not (child := os.fork()):
        os.kill(os.getpid(), signal.SIGSTOP); os._exit(3)
    print(os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1])); time.sleep(0.2)
    print(os.waitpid(child, os.WNOHANG)); os.kill(child, signal.SIGCONT); print(os.wait()[1] >> 8)
    """
    with start(code, "nohup") as process:
        assert process.communicate()[0] == "True\nTrue\n(0, 0)\n3\n"


def test_a_daemon_is_waited_for_until_the_user_ends_it():
    with start("subprocess.Popen(['sleep', '600'], start_new_session=True); exit(4)") as process:
        assert "waiting for the processes" in process.stderr.readline()
        process.terminate()
        assert process.wait() == 4


def test_it_needs_no_privilege(tmp_path):
    drop = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
    line = [*drop, *FOREBAY, "trace", "--json", "/dev/stdout", "--", "sh", "-c", "echo > a"]
    with open(tmp_path / "out", "w") as out:
        subprocess.run(line, cwd=tmp_path, stdout=out, check=True)
    assert [it["size"] for it in json.loads((tmp_path / "out").read_text())["files"]] == [1]


def test_a_reader_that_leaves_early_does_not_hang_it(tmp_path):
    job = python("[open(f'{it}', 'w').close() for it in range(2000)]")
    line = [*FOREBAY, "trace", "--json", "/dev/stdout", "--", *job]
    with subprocess.Popen(line, cwd=tmp_path, stdout=subprocess.PIPE) as process:
        assert process.stdout.read(12) == b'{"version":1'
        process.stdout.close()
        assert process.wait() == 2


def test_a_file_that_is_removed_from_outside_is_named_as_lost(tmp_path):
    code = f"open({str(tmp_path / 'a')!r}, 'w').close(); print(); input()"
    line = [*FOREBAY, "trace", "--", *python(code)]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(line, **pipes, text=True) as process:
        process.stdout.readline()
        (tmp_path / "a").unlink()
        assert "the deaths of 1 files that were moved or removed" in process.communicate("\n")[1]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--", "no-such-program"], 127, "cannot run no-such-program: No such file"),
        (["--", "/etc/passwd"], 126, "cannot run /etc/passwd: Permission denied"),
        (["--json", "no/a.json", "--", "touch", "ran"], 2, "cannot write no/a.json"),
        (["--class", "big=*", "--", "touch", "ran"], 2, '"big" is none of dataset, cache'),
        (["--class", "log=[", "--", "touch", "ran"], 2, "unclosed character class"),
        (["--json", "/dev/full", "--", "true"], 2, "cannot write /dev/full: No space"),
        (["--", *FOREBAY, "trace", "--", "touch", "ran"], 2, "ptrace is refused"),
    ],
)
def test_mistakes_are_named(tmp_path, arguments, status, message):
    line = [*FOREBAY, "trace", *arguments]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, message in done.stderr) == (status, True), done.stderr
    assert not (tmp_path / "ran").exists()


def test_a_failure_of_the_tracer_does_not_end_the_job(tmp_path):
    """The limit on the size of files is too low for the journal, but not for the job."""
    job = python("[open(f'{it}', 'w').close() for it in range(500)]; print('done')")
    line = ["prlimit", "--fsize=10000", *FOREBAY, "trace", "--", *job]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == ("done\n", 2)
    assert re.search("error: the trace ends at .* File too large", done.stderr)


TRAINING = """
    import torch, torchvision
    from torch.utils.tensorboard import SummaryWriter
    from torchvision.transforms import v2
    to_tensor = v2.Compose([v2.Resize((8, 8)), v2.ToImage(), v2.ToDtype(torch.float32)])
    photos = torchvision.datasets.ImageFolder(sys.argv[1], to_tensor)
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 3))
    with SummaryWriter("logs") as writer:
        for epoch in range(2):
            for images, labels in torch.utils.data.DataLoader(photos, 10, num_workers=2):
                loss = torch.nn.functional.cross_entropy(model(images), labels)
                loss.backward(); writer.add_scalar("loss", loss.item())
            torch.save(model.state_dict(), "draft"); os.replace("draft", "model.pt")
"""


def test_it_finds_the_files_that_strace_finds_in_a_training_job(tmp_path, photos_folder):
    (work := tmp_path / "work").mkdir()
    job = [*python(TRAINING), photos_folder]
    calls = ["-e", "trace=open,openat,openat2,creat,memfd_create", "--seccomp-bpf"]
    strace = ["strace", "-f", "-ff", "-y", "-z", *calls, "-o", tmp_path / "calls"]
    subprocess.run([*strace, *job], cwd=work, check=True, capture_output=True)
    lines = [line for it in tmp_path.glob("calls.*") for line in it.read_text().splitlines()]
    opened = (re.search(r"(?:O_WRONLY|O_RDWR|O_CREAT|memfd_).* = \d+<(.*?)>", it) for it in lines)
    theirs = [it[1] for it in opened if it and not re.match("/dev/(?!shm)|/proc", it[1])]
    # TensorBoard opens its file again for each record.
    theirs = [*set(theirs), str(work / "draft")]
    ours = [it.get("born_as", it["path"]) for it in Trace(work, job).files]

    def alike(paths):
        """Without what differs from run to run."""
        random = r"(?<=/sem\.).*|(?<=^/tmp/)\w{8}$|\d+"
        return sorted(re.sub(random, "*", it) for it in paths)

    assert alike(ours) == alike(theirs)
    assert alike(ours).count("/dev/shm/torch_*_*_*") == 12


def test_a_job_may_serve_its_own_file_system(tmp_path, minio, upload, photos_folder):
    """The daemon writes its stage while the tracer waits for that daemon."""
    require(os.geteuid() == 0 and os.path.exists("/dev/fuse"), "FUSE, as root")
    (tmp_path / "mount").mkdir()
    code = f"""
    daemon = subprocess.Popen({FOREBAY} + ["mount", {upload(photos_folder)!r}, "mount"])
    while not os.path.ismount("mount"):
        time.sleep(0.05)
    for name in "abc":
        write(f"mount/{{name}}", 5)
    os.unlink("mount/a"); daemon.terminate(); daemon.wait()
    """
    variables = os.environ | minio.variables(minio.port)
    traced = Trace(tmp_path, python(WRITE + code), env=variables, timeout=60)
    assert ("mount/a", 5, "deleted") in traced.sizes()
    assert sys.executable in traced.table
