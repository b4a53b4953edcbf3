"""Serves the "nebula" block of a DeepSpeed config: call `forebay.deepspeed.install()` first."""

import contextlib
import functools
import json
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from deepspeed.runtime import config as deepspeed_config
from deepspeed.runtime import engine as deepspeed_engine
from deepspeed.runtime.checkpoint_engine import TorchCheckpointEngine

from forebay import _native
from forebay._checkpoint import decode, encode, settings
from forebay._checkpoint.ending import close_with
from forebay._checkpoint.finder import find
from forebay._checkpoint.plain import fetch_share, with_foreign
from forebay._checkpoint.run import Save, list_saves, open_run
from forebay._checkpoint.saver import Draft, Saver
from forebay._checkpoint.team import Team, whole_job
from forebay._native import CheckpointError

__all__ = ["CheckpointEngine", "install"]

_KEYS = (
    "enabled",
    "persistent_storage_path",
    "persistent_time_interval",
    "num_of_version_in_retention",
    "enable_nebula_load",
    "nebula_load_path",
)
_SCRIPTS = ("zero_to_fp32.py", "zero_to_torch.py")
# Left in `save_dir`, so that the saves made for a folder are found after it has been moved.
_POINTER = "forebay.json"


@functools.cache
def install() -> None:
    """Call it before `deepspeed.initialize`. A config without an enabled block works as ever."""
    getattr(deepspeed_config, "_REMOVED_TOP_LEVEL_CONFIG_KEYS", {}).pop("nebula", None)
    create, engine = deepspeed_engine.create_checkpoint_engine, deepspeed_engine.DeepSpeedEngine

    def create_checkpoint_engine(config_params: Any, *args: Any, **kwargs: Any) -> Any:
        block = config_params._param_dict.get("nebula") or {}
        if not block.get("enabled"):
            return create(config_params, *args, **kwargs)
        return CheckpointEngine(config_params, block)

    def route(name: str) -> None:
        stock = getattr(engine, name)

        @functools.wraps(stock)
        def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            call = functools.partial(stock, self)
            if isinstance(self.checkpoint_engine, CheckpointEngine):
                return getattr(self.checkpoint_engine, name)(self, call, *args, **kwargs)
            return call(*args, **kwargs)

        setattr(engine, name, method)

    deepspeed_engine.create_checkpoint_engine = create_checkpoint_engine
    route("save_checkpoint")
    route("load_checkpoint")


class CheckpointEngine(TorchCheckpointEngine):  # type: ignore[misc]
    """Becomes `engine.checkpoint_engine`. Files that are no checkpoint, such as that of
    `save_16bit_model`, are written at once, where they were asked for."""

    def __init__(self, config: Any, block: dict[str, Any]) -> None:
        super().__init__(config)
        if unknown := [key for key in block if key not in _KEYS]:
            raise ValueError(f"the nebula block has no key {unknown[0]!r}; its keys are {_KEYS}")
        offload = config.zero_config.offload_optimizer
        if offload is not None and offload.device == "nvme":
            raise ValueError("the nebula block cannot save an optimizer that is offloaded to NVMe")
        path = settings.storage_path(block.get("persistent_storage_path"))
        policy = settings.policy(
            block.get("persistent_time_interval"), block.get("num_of_version_in_retention")
        )
        run = open_run(path, has_plain_names=True)
        self._saver = Saver(run, Team(run, whole_job(), "save"), policy)
        close_with(self, self._saver)
        self._team = Team(run, whole_job(), "restore")
        self._load_run = open_run(block.get("nebula_load_path") or path, has_plain_names=True)
        self._loads_nebula = block.get("enable_nebula_load", True)
        # The folder that each tag in storage was saved for, on rank 0 and once it has saved.
        self._folders: dict[str, str] | None = None
        self._saved_folders: set[str] = set()
        self._add: Callable[[str, Any], None] | None = None
        self._open: Callable[[str], _native.Archive] | None = None

    def wait(self) -> None:
        """Returns once every checkpoint is durable, and raises if one has failed."""
        self._saver.wait()

    def save(self, state_dict: Any, path: str) -> None:
        if self._add:
            self._add(path, state_dict)
        else:
            super().save(state_dict, path)

    def load(self, path: str, map_location: Any = None) -> Any:
        if self._open is None:
            return super().load(path, map_location)
        # DeepSpeed's own objects are in its files, so it always unpickles them in full.
        return decode.moved(decode.Reader(self._open(path), allow_pickle=True).load(), map_location)

    def preserves_storage_sharing(self) -> bool:
        """Only the bytes that a view uses are saved, so DeepSpeed need not clone it."""
        return False

    def save_checkpoint(
        self,
        engine: Any,
        stock: Callable[..., Any],
        save_dir: Any,
        tag: Any = None,
        client_state: Any = None,
        save_latest: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        tag = f"global_step{engine.global_steps}" if tag is None else str(tag)
        if not save_dir or not _native.is_inside(tag):
            raise ValueError(f"cannot save the tag {tag!r} in the folder {save_dir!r}")
        folder, is_first = os.path.realpath(save_dir), self._team.rank == 0
        notes = {"tag": tag, "folder": folder}
        stored = self._stored_tag(tag, folder) if is_first else None
        draft = self._saver.begin(stored, sets_latest=bool(save_latest), notes=notes)
        failures: list[Exception] = []

        def add(path: str, state: Any) -> None:
            # Raising here would leave the other ranks in DeepSpeed's barrier.
            try:
                name = f"{draft.tag}/{os.path.relpath(path, os.path.join(save_dir, tag))}"
                draft.add(name, encode.snapshot(self._saver.run, state, "plain"))
            except Exception as error:
                failures.append(error)

        def commit(_: Any) -> bool:
            # Before that barrier, so that no rank goes on before all are safe.
            try:
                if not failures:
                    self._seal(draft, Path(save_dir), folder)
            except Exception as error:
                failures.append(error)
            return True

        with draft, _set(self, _add=add, commit=commit):
            # `latest` is the persister's to write, once the files are there.
            result = stock(save_dir, tag, client_state or {}, False, *args, **kwargs)
            if failures:
                raise failures[0]
        self._saved_folders.add(folder)
        self._saver.check()
        return result

    def _seal(self, draft: Draft, save_dir: Path, folder: str) -> None:
        if self._team.rank == 0:
            pointer = {"folder": folder, "tag": draft.tag, "order": draft.order}
            _native.write_beside_checkpoint(save_dir / _POINTER, json.dumps(pointer).encode())
            for script in filter(Path.exists, (save_dir / name for name in _SCRIPTS)):
                draft.add_bytes(script.name, script.read_bytes())
        draft.seal()

    def _stored_tag(self, tag: str, folder: str) -> str:
        """Lightning and Accelerate use one tag in many folders, which must stay apart."""
        if self._folders is None:
            saves = reversed(list_saves(self._saver.run))
            self._folders = {save.tag: save.notes.get("folder", folder) for save in saves}
        parts = Path(folder).parts[1:]
        names = ["/".join([*parts[len(parts) - depth :], tag]) for depth in range(len(parts) + 1)]
        return next(
            (it for it in names if self._folders.setdefault(it, folder) == folder), names[-1]
        )

    def load_checkpoint(
        self,
        engine: Any,
        stock: Callable[..., Any],
        load_dir: Any,
        tag: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        folder = (_pointer(load_dir) or {}).get("folder", os.path.realpath(load_dir))
        is_own = folder in self._saved_folders
        run, found = self._saver.run if is_own else self._load_run, None
        if (is_own or self._loads_nebula) and not engine.load_universal_checkpoint():
            found = find(
                run,
                self._team,
                # Before anything is loaded, since DeepSpeed cannot turn back half-way.
                lambda save: fetch_share(save, self._team, f"{save.tag}/"),
                choose=lambda saves: _choose(run, saves, load_dir, tag),
            )
        if found is None:
            return stock(load_dir, tag, *args, **kwargs)
        save, archives = found
        # DeepSpeed looks for its files on disk before it asks for them.
        with tempfile.TemporaryDirectory(dir=_native.scratch_folder()) as root:
            for name in save.owners:
                Path(root, name).parent.mkdir(parents=True, exist_ok=True)
                Path(root, name).touch()

            def open_file(path: str) -> _native.Archive:
                name = os.path.relpath(path, root)
                return archives.get(name) or save.read(name)

            with _set(self, _open=open_file):
                path, client_state = stock(root, save.tag, *args, **kwargs)
        return path and f"{run.url}/{os.path.relpath(path, root)}", client_state


def _pointer(folder: Any) -> Any:
    """What the last save for a folder has left in it."""
    try:
        return json.loads(Path(folder, _POINTER).read_text())
    except (OSError, ValueError):
        return None


def _choose(run: _native.Run, saves: list[Save], load_dir: Any, tag: Any) -> list[Save]:
    """A folder stands for the saves that were made for it, and an unknown one for all."""
    pointer, place = _pointer(load_dir), os.path.realpath(load_dir)
    folder = pointer["folder"] if pointer else place
    own = [save for save in saves if save.notes.get("folder") == folder]
    if folder != place:
        # It was moved or copied, and stands for what it held then.
        later = [save for save in own if save.order > tuple(pointer["order"])]
        if any(save.tag == pointer["tag"] for save in later):
            raise CheckpointError(
                f"{load_dir} was made from {folder}, whose checkpoint has been replaced since"
            )
        own = own[len(later) :]
    if len(own) < len(saves) and place != run.url:
        if own:
            return [
                it for it in own if (it.sets_latest if tag is None else it.notes["tag"] == str(tag))
            ]
        if pointer:
            raise CheckpointError(f"the checkpoint for {load_dir} never reached {run.url}")
    renamed = [save for save in saves if tag is not None and save.notes.get("tag") == str(tag)]
    return renamed or with_foreign(run, saves, None if tag is None else str(tag))


@contextlib.contextmanager
def _set(target: Any, **attributes: Any) -> Iterator[None]:
    before = dict(vars(target))
    vars(target).update(attributes)
    try:
        yield
    finally:
        for name in attributes:
            vars(target).pop(name)
        vars(target).update({name: before[name] for name in attributes if name in before})
