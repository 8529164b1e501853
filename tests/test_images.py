import hashlib
import io
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image

from neurodyn.data import images as module
from neurodyn.data.images import load_images
from neurodyn_exporters.errors import InputError


def noise(*shape, seed=0):
    return np.random.default_rng(seed).integers(0, 256, shape, dtype=np.uint8)


def cifar_files(pixels):
    """Each record is a label, then the rows of the red, green and blue planes."""
    return {
        f"cifar-10-batches-bin/data_batch_{number}.bin": b"".join(
            b"\x07" + b"".join(image[:, :, channel].tobytes() for channel in range(3)) for image in batch
        )
        for number, batch in enumerate(np.split(pixels, 5), 1)
    } | {"cifar-10-batches-bin/test_batch.bin": bytes(3073)}


def stl_files(pixels):
    """Each record is the columns of the red, green and blue planes."""
    planes = (image[:, :, channel].tobytes(order="F") for image in pixels for channel in range(3))
    return {"stl10_binary/test_X.bin": bytes(27648), "stl10_binary/train_X.bin": b"".join(planes)}


def archive_of(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in reversed(files.items()):
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def unpack(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def bytes_of(images):
    return np.stack([np.rint(images.read(i) * 255) for i in range(len(images))])


SETS = {"cifar10": (noise(10, 32, 32, 3), cifar_files), "stl10": (noise(3, 96, 96, 3), stl_files)}


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Both data sets point at a loopback server. `offer` sets a file, its checksum and what is sent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            host.requests += 1
            content = host.files.get(self.path)
            self.send_response(404 if content is None else 200)
            self.end_headers()
            self.wfile.write(content or b"")

        def log_message(self, *_):
            pass

    def offer(name, content, sent):
        url, sha256 = (
            f"http://127.0.0.1:{host.server_port}/{name}.tar.gz",
            hashlib.sha256(content).hexdigest(),
        )
        monkeypatch.setitem(module.DATA_SETS, name, replace(module.DATA_SETS[name], url=url, sha256=sha256))
        host.files[f"/{name}.tar.gz"] = sent

    monkeypatch.setenv("NEURODYN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Handler) as host:
        host.files, host.requests, host.offer = {}, 0, offer
        for name in SETS:
            offer(name, b"", None)
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        yield host
        host.shutdown()


@pytest.mark.parametrize("name", SETS)
def test_download_is_cached_and_a_damaged_cache_is_fetched_again(name, server, tmp_path):
    pixels, files_of = SETS[name]
    archive = archive_of(files_of(pixels))
    server.offer(name, archive, archive)
    for _ in range(2):
        np.testing.assert_array_equal(bytes_of(load_images(name)), pixels)
    assert server.requests == 1
    (tmp_path / "cache" / "images" / f"{name}.tar.gz").write_bytes(archive[:100])
    np.testing.assert_array_equal(bytes_of(load_images(name)), pixels)
    assert server.requests == 2


@pytest.mark.parametrize(("sent", "message"), [(b"a login page", "wrong checksum"), (None, "404")])
def test_failed_download_leaves_nothing_and_gives_a_way_out(sent, message, server, tmp_path):
    server.offer("cifar10", b"the real archive", sent)
    with pytest.raises(InputError, match=f"{message}.*give its path"):
        load_images("cifar10")
    assert not list((tmp_path / "cache" / "images").iterdir())


@pytest.mark.parametrize("name", SETS)
def test_own_copy_as_archive_folder_or_parent_folder(name, tmp_path):
    pixels, files_of = SETS[name]
    unpack({**files_of(pixels), "copy.tgz": archive_of(files_of(pixels))}, tmp_path)
    for path in (tmp_path / "copy.tgz", tmp_path, tmp_path / module.DATA_SETS[name].folder):
        images = load_images(path)
        np.testing.assert_array_equal(bytes_of(images), pixels)
        assert images.description.startswith(f"{module.DATA_SETS[name].name}, {len(pixels)} images")


def test_real_cifar_images_keep_their_colours(reference_data, tmp_path):
    table = np.loadtxt(reference_data / "cifar10_100.csv", delimiter=",", dtype=np.uint8)
    pixels = table[:, 1:].reshape(-1, 32, 32, 3)
    loaded = bytes_of(load_images(unpack(cifar_files(pixels), tmp_path)))
    np.testing.assert_array_equal(loaded, pixels)
    red, _, blue = loaded[np.isin(table[:, 0], (0, 8)), :8].mean(axis=(0, 1, 2))
    assert blue > red + 10, "the sky above aeroplanes and ships is blue"


def test_pickled_cifar_is_refused(tmp_path):
    files = {"cifar-10-batches-py/data_batch_1": b"\x80\x02}"}
    unpack({**files, "cifar.tar.gz": archive_of(files)}, tmp_path)
    for path in ("cifar.tar.gz", ".", "cifar-10-batches-py", "cifar-10-batches-py/data_batch_1"):
        with pytest.raises(InputError, match=r"Python version.*cifar-10-binary\.tar\.gz"):
            load_images(tmp_path / path)


@pytest.mark.parametrize("packed", [False, True])
def test_incomplete_or_oversized_data_set_is_refused(packed, tmp_path, monkeypatch):
    def load(files, name):
        unpack({name: archive_of(files)}, tmp_path) if packed else unpack(files, tmp_path / name)
        return load_images(tmp_path / name)

    whole, third = cifar_files(SETS["cifar10"][0]), "cifar-10-batches-bin/data_batch_3.bin"
    with pytest.raises(InputError, match=r"data_batch_3\.bin is not a whole number"):
        load({**whole, third: whole[third][:-1]}, "cut")
    with pytest.raises(InputError, match=r"data_batch_3\.bin is missing"):
        load({name: content for name, content in whole.items() if name != third}, "short")
    monkeypatch.setattr(module, "MAX_FILE_BYTES", 4000)
    with pytest.raises(InputError, match="6,146 bytes"):
        load(whole, "large")


@pytest.mark.parametrize(
    ("files", "path", "message"),
    [
        ({}, "absent", "no images at"),
        ({"notes.txt": b"hello"}, ".", "holds no images"),
        ({"notes.txt": b"hello"}, "notes.txt", "not an image or a whole"),
        ({"cut.tgz": archive_of(stl_files(SETS["stl10"][0]))[:20000]}, "cut.tgz", "not an image or a whole"),
        ({"other.tgz": archive_of({"a.png": b""})}, "other.tgz", "unpack it"),
        ({"broken.png": b"hello"}, ".", r"broken\.png"),
    ],
    ids=range(6),
)
def test_bad_source_gets_one_line(files, path, message, tmp_path):
    with pytest.raises(InputError, match=message) as caught:
        load_images(unpack(files, tmp_path) / path)
    assert "\n" not in str(caught.value)


def test_folder_of_mixed_images(tmp_path):
    colour, grey = noise(20, 30, 3), noise(18, 17)
    deep = np.random.default_rng(0).integers(0, 65536, (24, 24), dtype=np.uint16)
    alpha = np.dstack([colour, np.tile(np.where(np.arange(30) < 10, 0, 255).astype(np.uint8), (20, 1))])
    turned = Image.Exif()
    turned[0x0112] = 6  # to be shown a quarter turn clockwise
    unpack({"notes.txt": b"", "._a.png": b"", ".thumbnails/a.png": b"", "more/Thumbs.db": b""}, tmp_path)
    Image.fromarray(colour).save(tmp_path / "a.PNG", exif=turned)
    Image.fromarray(grey).save(tmp_path / "b.bmp")
    Image.fromarray(alpha).save(tmp_path / "c.png")
    for name in ("d.png", "e.tif", "f.pgm"):
        Image.fromarray(deep).save(tmp_path / "more" / name)
    images = load_images(tmp_path)
    assert (
        images.description
        == f"the folder {tmp_path.name}, 6 images (your own images; other files skipped: 2)"
    )
    expected = [np.rot90(colour, -1) / 255, np.dstack([grey] * 3) / 255]
    expected += [np.where(alpha[:, :, 3:], colour / 255, 1), *[np.dstack([deep] * 3) / 65535] * 3]
    for index, pixels in enumerate(expected):
        assert images.read(index).dtype == np.float32
        np.testing.assert_allclose(images.read(index), pixels, atol=1e-6)


def test_cut_off_image_is_named(tmp_path):
    Image.fromarray(noise(64, 64, 3)).save(tmp_path / "cut.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:1500])
    with pytest.raises(InputError, match=r"cut\.jpg.*truncated"):
        load_images(tmp_path).patches(5)


def test_default_is_the_two_photographs_reduced():
    assert load_images().read(1).shape == (107, 160, 3)
    assert "CC BY 2.0" in load_images().description
    full = bytes_of(load_images(longest_side=None))
    np.testing.assert_array_equal(full, [load_sample_image(name) for name in ("china.jpg", "flower.jpg")])


def test_patches_are_the_normalised_grey_crops_with_equal_odds(tmp_path):
    pictures = [noise(5, 6, 3, seed=1), noise(4, 4, 3, seed=2), noise(3, 50, 3, seed=3)]
    for index, pixels in enumerate(pictures):
        Image.fromarray(pixels).save(tmp_path / f"{index}.png")
    crops = [pictures[0][top : top + 4, left : left + 4] for top in range(2) for left in range(3)]
    crops = np.array([crop.mean(axis=2).ravel() for crop in (*crops, pictures[1])])
    crops -= crops.mean(axis=1, keepdims=True)
    crops /= np.linalg.norm(crops, axis=1, keepdims=True)
    patches = load_images(tmp_path).patches(6000, 4)
    nearest = (patches @ crops.T).argmax(axis=1)
    np.testing.assert_allclose(patches, crops[nearest], atol=1e-6)
    # In both halves, since a caller that holds out the last patches needs them to be in random order.
    for half in np.split(nearest, 2):
        np.testing.assert_allclose(np.bincount(half) / 3000, [1 / 12] * 6 + [1 / 2], atol=0.035)


def test_patches_follow_the_seed():
    first, again, other = (load_images().patches(50, seed=seed) for seed in (1, 1, 2))
    assert first.shape == (50, 256)
    np.testing.assert_array_equal(first, again)
    assert not np.array_equal(first, other)


def test_flat_patches_are_drawn_again_or_refused(tmp_path):
    for index in range(9):
        Image.new("RGB", (20, 20), (10 * index, 77, 3)).save(tmp_path / f"{index}.png")
    with pytest.raises(InputError, match="flat"):
        load_images(tmp_path).patches(100)
    with pytest.raises(InputError, match="no image is 21 pixels"):
        load_images(tmp_path).patches(100, 21)
    Image.fromarray(noise(20, 20)).save(tmp_path / "texture.png")
    patches = load_images(tmp_path).patches(100)
    np.testing.assert_allclose(np.linalg.norm(patches, axis=1), np.ones(100), atol=1e-6)
