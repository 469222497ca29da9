"""Images by path, LeRobot's cameras, and frames that do not fit in memory."""

import io
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from sb3_adversarial import Demonstrations
from sb3_adversarial.core.vec_envs import as_vec_env
from sb3_adversarial.data import continuity, storage
from sb3_adversarial.data.demonstrations import expert_data, fingerprint
from tests.tasks import Noise

Image = pytest.importorskip("PIL.Image")
load = Demonstrations.load
#: Each frame is one shade, which tells its row.
SHADES = 20 + 25 * np.arange(8)
FRAMES = np.broadcast_to(SHADES[:, None, None, None], (8, 32, 48, 3)).astype(np.uint8)
EPISODES = np.repeat([0, 1], [5, 3])
WITH_NEXT = [0, 1, 2, 3, 5, 6]


def write_frames(folder):
    folder.mkdir()
    for index, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(folder / f"{3 * index}.png")


@pytest.mark.parametrize("path", ["frames/{}.png", "C:\\Users\\me\\frames\\{}.png"])
@pytest.mark.parametrize("column", ["image", "obs_path"])
def test_a_table_of_paths(tmp_path, path, column):
    write_frames(tmp_path / "frames")
    table = {"episode": EPISODES, column: [path.format(3 * index) for index in range(8)], "action": ["up", "down"] * 4}
    pd.DataFrame(table).to_csv(tmp_path / "log.csv", index=False)
    steps = load(tmp_path, action_map=["down", "up"]).transitions()
    np.testing.assert_array_equal(steps.obs, FRAMES[WITH_NEXT])
    assert steps.actions.tolist() == [1, 0, 1, 0, 0, 1]
    (tmp_path / "frames/6.png").unlink()
    with pytest.raises(ValueError, match=r"no image at .*6\.png"):
        load(tmp_path, action_map=["down", "up"])


def test_a_folder_of_frames_beside_the_actions(tmp_path):
    write_frames(tmp_path / "frames")
    np.save(tmp_path / "actions.npy", np.arange(7))
    np.testing.assert_array_equal(load(tmp_path).transitions().next_obs, FRAMES[1:])


def write_video(path, frames):
    av = pytest.importorskip("av")
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as video:
        stream = video.add_stream("mpeg4", rate=10)
        stream.height, stream.width = frames.shape[1:3]
        for frame in frames:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        video.mux(stream.encode())


def lerobot(root, kind, **others):
    pytest.importorskip("pyarrow")
    key, frames = "observation.images.top", np.array([0, 1, 2, 3, 4, 0, 1, 2])
    table = {"observation.state": [[row, 0.5] for row in range(8)], "action": [[0.1]] * 8, "episode_index": EPISODES}
    table |= {"frame_index": frames, "timestamp": np.float32(frames / 10), **others}
    info = {"fps": 10, "chunks_size": 1000}
    info["features"] = {
        key: {"dtype": "image" if kind == "embedded" else "video", "shape": [32, 48, 3]},
        "observation.state": {"dtype": "float32", "names": {"motors": ["pan", "lift"]}},
    }
    (root / "data").mkdir(), (root / "meta").mkdir()
    if kind == "v2":
        info["video_path"] = "videos/chunk-{episode_chunk:03d}/{video_key}/episode_{episode_index:06d}.mp4"
        for episode in (0, 1):
            write_video(root / f"videos/chunk-000/{key}/episode_00000{episode}.mp4", FRAMES[episode == EPISODES])
    elif kind == "v3":
        info["video_path"] = "videos/{video_key}/chunk-{chunk_index:03d}/file-{file_index:03d}.mp4"
        write_video(root / f"videos/{key}/chunk-000/file-000.mp4", FRAMES)
        places = {"chunk_index": 0, "file_index": 0, "from_timestamp": [0, 0.5], "to_timestamp": [0.5, 0.8]}
        (root / "meta/episodes").mkdir()
        meta = {"episode_index": [0, 1]} | {f"videos/{key}/{name}": value for name, value in places.items()}
        pd.DataFrame(meta).to_parquet(root / "meta/episodes/file-000.parquet")
    else:
        table[key] = []
        for frame in FRAMES:
            Image.fromarray(frame).save(file := io.BytesIO(), "png")
            table[key].append({"bytes": file.getvalue(), "path": "frame.png"})
    pd.DataFrame(table).to_parquet(root / "data/file-000.parquet")
    (root / "meta/info.json").write_text(json.dumps(info))
    return root


@pytest.mark.parametrize("kind", ["v2", "v3", "embedded"])
def test_lerobots_cameras(tmp_path, kind):
    summary = load(lerobot(tmp_path, kind)).summary()
    assert "Cameras not read: ['observation.images.top']" in summary and "observation names: pan, lift" in summary
    steps = load(tmp_path, observations={"state": "observation.state", "top": "observation.images.top"}).transitions()
    np.testing.assert_allclose(steps.obs["top"], FRAMES[WITH_NEXT], atol=6)
    assert steps.obs["state"][:, 0].tolist() == WITH_NEXT


@pytest.mark.parametrize("kind", ["v3", "embedded"])
def test_frames_are_resized_as_they_are_decoded(tmp_path, monkeypatch, kind):
    add, held = storage.Collector.add, set()
    monkeypatch.setattr(storage.Collector, "add", lambda self, rows: (held.add(rows.shape[1:]), add(self, rows)))
    cameras = {"state": "observation.state", "top": "observation.images.top"}
    steps = load(lerobot(tmp_path, kind), observations=cameras, resize=(8, 12)).transitions()
    np.testing.assert_allclose(steps.obs["top"], FRAMES[WITH_NEXT, :8, :12], atol=6)
    assert steps.obs["top"].dtype == np.uint8 and steps.obs["state"].shape == (6, 2) and (32, 48, 3) not in held
    with pytest.raises(ValueError, match="resize needs images"):
        load(tmp_path, resize=(8, 12))


@pytest.mark.parametrize("arranged", [np.asarray, lambda x: np.moveaxis(x, 3, 1), lambda x: x[..., 0]])
def test_arrays_of_images_are_resized_to_the_means_of_areas(arranged):
    frames = np.random.default_rng(0).integers(256, size=(5, 16, 24, 3), dtype=np.uint8)
    means = frames.reshape(5, 8, 2, 6, 4, 3).mean(axis=(2, 4)).round()
    np.testing.assert_array_equal(load({"obs": arranged(frames)}, resize=[8, 6]).transitions().obs, arranged(means))
    with pytest.raises(ValueError, match="a height and a width"):
        load({"obs": frames}, resize=8)


def test_a_video_that_is_too_short_is_refused(tmp_path):
    write_video(next(lerobot(tmp_path, "v3").rglob("*.mp4")), FRAMES[:7])
    with pytest.raises(ValueError, match=r"file-000\.mp4 has no frame at 0\.700 s"):
        load(tmp_path, observations="observation.images.top")


def test_a_video_whose_span_differs_from_its_episodes_rows_is_refused(tmp_path):
    (tmp_path / "v2").mkdir(), (tmp_path / "v3").mkdir()
    write_video(min(lerobot(tmp_path / "v2", "v2").rglob("*.mp4")), FRAMES[:6])
    meta = next((lerobot(tmp_path / "v3", "v3") / "meta").rglob("*.parquet"))
    pd.read_parquet(meta).replace(0.5, 0.6).to_parquet(meta)
    for version in ("v2", "v3"):
        with pytest.raises(ValueError, match="Episode 0 has 5 rows, but 6 frames"):
            load(tmp_path / version, observations="observation.images.top")


def test_lerobots_depth_video(tmp_path):
    av = pytest.importorskip("av")
    millimetres = np.broadcast_to(np.linspace(300, 1800, 8 * 48).reshape(8, 1, 48), (8, 32, 48))
    codes = np.rint(4095 * np.log((millimetres + 3500) / 3510) / np.log(13_500 / 3510)).astype(np.uint16)
    with av.open(str(next(lerobot(tmp_path, "v3").rglob("*.mp4"))), "w") as video:
        stream = video.add_stream("libx265", rate=10, options={"x265-params": "lossless=1:log-level=none"})
        stream.height, stream.width, stream.pix_fmt = 32, 48, "gray12le"
        for frame in codes:
            video.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="gray12le")))
        video.mux(stream.encode())
    info = json.loads((tmp_path / "meta/info.json").read_text())
    info["features"]["observation.images.top"] |= {"shape": [32, 48, 1], "info": {"is_depth_map": True}}
    (tmp_path / "meta/info.json").write_text(json.dumps(info))
    depths = load(tmp_path, observations="observation.images.top").transitions().obs
    np.testing.assert_allclose(depths, millimetres[WITH_NEXT, ..., None], atol=1)


def test_lerobots_time_outs(tmp_path):
    flags = {"next.done": np.isin(np.arange(8), [3, 4, 6, 7]), "next.truncated": np.arange(8) == 4}
    loaded = load(lerobot(tmp_path, "embedded", **flags))
    assert loaded.episode_lengths.tolist() == [5, 3] and loaded._episodes.terminated.tolist() == [False, True]


def write_large(path, kind, frames, actions):
    flat = {"obs": frames, "actions": actions, "timeouts": np.arange(len(frames)) % 50 == 49}
    spans = [slice(start, start + 50) for start in range(0, len(frames), 50)]
    if kind == "own":
        load(flat).save(path)
    elif kind in ("savez", "savez_compressed"):
        with path.open("wb") as file:
            getattr(np, kind)(file, **flat, next_obs=np.roll(frames, -1, axis=0))
    elif kind == "folder":
        path.mkdir()
        for index, span in enumerate(spans):
            np.savez(path / f"{index}.npz", **{name: values[span] for name, values in flat.items()})
    elif kind == "zarr":
        group = pytest.importorskip("zarr").open_group(str(path), mode="w")
        group.zeros(name="obs", shape=frames.shape, chunks=(80, *frames.shape[1:]), dtype="u1")[:] = frames
        group["actions"], group["timeouts"] = actions, flat["timeouts"]
    else:
        with pytest.importorskip("h5py").File(path, "w") as file:
            grouped = {
                f"traj_{i}/{name}": values[span] for i, span in enumerate(spans) for name, values in flat.items()
            }
            file.update(flat if kind == "hdf5" else grouped)


@pytest.mark.parametrize("kind", ["own", "savez", "savez_compressed", "folder", "hdf5", "groups", "zarr"])
def test_large_frames_are_never_all_in_memory(tmp_path, monkeypatch, kind):
    rows = np.arange(4000)
    frames = np.zeros((4000, 64, 64, 3), np.uint8)
    frames[:, 0, 0, 0], frames[:, 1, 0, 0] = rows // 256, rows % 256
    write_large(tmp_path / "large", kind, frames, rows % 2)
    in_memory = fingerprint(load(tmp_path / "large"))
    env = as_vec_env(Noise(spaces.Box(0, 255, (64, 64, 3), np.uint8), spaces.Discrete(2)))
    for module, name in ((storage, "IN_MEMORY_BYTES"), (storage, "_PIECE_BYTES"), (continuity, "_MOST_BYTES")):
        monkeypatch.setattr(module, name, 2**20)
    tracemalloc.start()
    try:
        loaded = load(tmp_path / "large")
        loaded.select(slice(1, None)).save(tmp_path / "copy.npz")
        batch = expert_data(load(tmp_path / "copy.npz"), env).take(np.array([0, 1234]))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(batch.obs, frames[[50, 1284]])
    assert fingerprint(loaded) == in_memory
    # NumPy writes through a buffer of 16 MiB, and Python's table of interned names may grow by nearly as much.
    assert peak < 2**25 < 0.7 * frames.nbytes


def test_a_wider_dtype_that_comes_after_the_move_to_disk(monkeypatch):
    monkeypatch.setattr(storage, "IN_MEMORY_BYTES", 8)
    joined = storage.collect([np.arange(3), np.arange(3, 5), np.array([5.5]), np.array([6])])
    assert joined.tolist() == [0, 1, 2, 3, 4, 5.5, 6]
