"""Image files, directories and label tables as people have them."""

import struct

import numpy as np
import openpyxl
import pytest
import timm
import torch
import torchvision.models as zoo
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms.functional import normalize, to_tensor

from advcost_loaders.images.image_file import Preprocessing, open_image
from advcost_loaders.images.reader import list_images, remove_unreadable
from advcost_loaders.models.library import get_preprocessing

GREY = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)


def touch(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()


def make_rotated_image(mistyped=False):
    """With `mistyped`, the resolution is stored as text."""
    tags = [struct.pack("<HHIHH", 0x0112, 3, 1, 6, 0)]
    tags += [struct.pack("<HHI4s", 0x011A, 2, 3, b"72")] * mistyped
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + b"".join(tags) + bytes(4)
    return Image.fromarray(np.rot90(GREY).copy()), {"exif": exif}


@pytest.mark.parametrize("ending", ["png", "tiff"])
@pytest.mark.parametrize(
    "make",
    [
        lambda: (Image.fromarray(GREY), {}),
        lambda: (Image.fromarray(GREY).convert("RGBA"), {}),
        lambda: (Image.fromarray(GREY).convert("P"), {}),
        lambda: (Image.fromarray(GREY.astype(np.uint16) * 257), {}),
        make_rotated_image,
    ],
)
def test_images_load_as_upright_rgb(tmp_path, make, ending):
    image, options = make()
    image.save(path := tmp_path / f"image.{ending}", **options)
    assert np.array_equal(open_image(path), np.dstack([GREY] * 3))


def test_a_mistyped_exif_tag_does_not_stop_the_rotation(tmp_path):
    image, options = make_rotated_image(mistyped=True)
    image.save(tmp_path / "a.jpg", quality=100, **options)
    assert np.abs(np.asarray(open_image(tmp_path / "a.jpg"), int)[..., 0] - GREY).max() < 3


def test_transparency_is_white_and_sizes_are_evened(tmp_path):
    Image.new("RGBA", (30, 9), (0, 0, 0, 0)).save(tmp_path / "clear.png")
    resized = Preprocessing.from_centre_crop(8, 0.875)(open_image(tmp_path / "clear.png"))
    assert np.array_equal(resized, np.full((8, 8, 3), 255))


def test_every_file_is_used_or_counted_with_its_cause(tmp_path):
    touch(root := tmp_path / "set", "a/._1.png", "a/notes.txt", "a/empty.png", "loose.png")
    (tmp_path / "elsewhere").mkdir()
    (root / "a/linked").symlink_to(tmp_path / "elsewhere")
    (root / "a/loop").symlink_to(root)
    used = {"a/1.JFIF": "jpeg", "a/2.avif": "avif", "a/linked/3.png": "png", "a/no ending": "png"}
    for name, kind in used.items():
        Image.fromarray(GREY).save(root / name, kind)
    Image.new("L", (1, 5000)).save(root / "a/strip.png")
    Image.new("1", (9000, 9000)).save(root / "a/huge.png")
    Image.fromarray(GREY.astype(np.uint16) * 16).save(root / "a/twelve.png")
    found = remove_unreadable(list_images(root), Preprocessing.from_centre_crop(8))
    assert [*map(found.format_path, found.paths)] == list(used)
    causes = dict(each.split(": ") for each in [*found.unreadable, *found.ignored])
    assert (
        len(causes) == 7
        and "strip" in causes["a/strip.png"]
        and "14 bits" in causes["a/twelve.png"]
    )
    assert "80,000,000" in causes["a/huge.png"] and str(tmp_path) not in str(causes)
    Image.fromarray(GREY.astype(np.uint16) * 257).save(root / "a/sixteen.png")
    found = remove_unreadable(list_images(root), Preprocessing.from_centre_crop(8))
    assert root / "a/twelve.png" in found.paths  # now a dark one among bright


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        (["train/a", "train/b", "test/a", "test/b"], r"Name one, such as .*test or .*train"),
        (["seg_train/a", "seg_train/b", "seg_pred"], "such as .*seg_train"),
        (["PetImages/cat", "PetImages/dog"], "such as .*PetImages"),
        (["Training", "Validation"], "splits Training and Validation"),
        (["train", "tractor", "tank"], None),
        (["cat/day", "cat/night", "dog/day", "dog/night"], None),
    ],
)
def test_splits_are_not_taken_for_classes(tmp_path, directories, message):
    touch(tmp_path, *(f"{name}/1.png" for name in directories))
    if message:
        with pytest.raises(ValueError, match=message):
            list_images(tmp_path)
    else:
        assert len(list_images(tmp_path).paths) == len(directories)


@pytest.fixture
def listed(tmp_path):
    touch(tmp_path, "x/p1.png", "x/p2.jpg", "masks/m1.png", "masks/m2.png")

    def listed(text, **options):
        (tmp_path / "list.csv").write_bytes(text.encode())
        listing = list_images(tmp_path / "list.csv", **options)
        paths = [path.relative_to(tmp_path).as_posix() for path in listing.paths]
        return paths, listing.names, listing.ignored

    return listed


@pytest.mark.parametrize(
    "text",
    [
        "x/p1.png,cat\nx/p2.jpg,dog\n",
        "x/p1.png cat\nx/p2.jpg dog\n",
        "\ufeffLabel;File\r\ncat;x\\p1.png\r\ndog;x\\p2.jpg\r\n;\r\n",
        "My set\nid,path,label\n0,x/p1.png,cat\n\n1,x/p2.jpg,dog",
        "path,label\r\r\nx/p1.png,cat\r\r\nx/p2.jpg,dog\r\r\n",
        "image_id\tdx\tage\np1\tcat\t4\np2\tdog\t\n",
        "p1,cat\np2,dog",
        "mask,image,label\nmasks/m1.png,x/p1.png,cat\nmasks/m2.png,x/p2.jpg,dog\n",
        "Filename;Width;ClassId\np1.png;30;cat\np2.jpg;31;dog\n",
        "image,dog,cat\np1,0.0,1.0\np2,1.0,0.0\n",
        ",file,kind\n0,/home/somebody/x/p1.png,cat\n1,/home/somebody/x/p2.jpg,dog\n",
    ],
)
def test_tables_as_data_sets_ship_them(listed, text):
    assert listed(text) == (["x/p1.png", "x/p2.jpg"], ["cat", "dog"], [])


def test_a_workbook_of_labels(listed, tmp_path):
    book = openpyxl.Workbook()
    for row in ["id", "label"], ["p1", 0], ["p2", 1.0]:
        book.active.append(row)
    book.save(tmp_path / "labels.xlsx")
    assert list_images(tmp_path / "labels.xlsx").names == ["0", "1"]


@pytest.mark.parametrize("heading", ["", "image,label\n"])
@pytest.mark.parametrize("rows", ["x/p0.png,a\nx/p1.png,b\nx/p2.jpg,\n", "p0,a\np1,b\np2,\n"])
def test_a_missing_first_file_and_a_missing_label_are_counted(listed, heading, rows):
    _, names, ignored = listed(heading + rows)
    assert names == ["a", "b"] and len(ignored) == 1 and "no label" in ignored[0]


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        ("x/p1.png,cat,3\nx/p2.jpg,dog,4", "--label-column: 2, 3", {"label_column": "2"}),
        (
            "id,target,diagnosis\np1,0,cat\np2,1,dog",
            "--label-column",
            {"label_column": "Diagnosis"},
        ),
        ("a,b,label\np1,m1,cat\np2,m2,dog", "--image-column", {"image_column": "a"}),
        ("id,age,cat,dog\np1,4,1,0\np2,7,0,1", "--label-column", {"label_column": "cat,dog"}),
        ("id,old,cat,dog\np1,1,1,0\np2,0,0,1", "exactly one", {"label_column": "cat,dog"}),
    ],
)
def test_an_unclear_table_names_the_option_that_settles_it(listed, text, message, options):
    with pytest.raises(ValueError, match=message):
        listed(text)
    assert listed(text, **options) == (["x/p1.png", "x/p2.jpg"], ["cat", "dog"], [])


def test_an_id_that_fits_two_files_needs_the_directory(listed, tmp_path):
    touch(tmp_path, "masks/p1.png")
    with pytest.raises(ValueError, match=r"could be .* --image-folder"):
        listed("id,label\np1,cat\np2,dog")
    assert listed("id,label\np1,cat\np2,dog", image_directory=tmp_path / "x")[0][0] == "x/p1.png"
    with pytest.raises(ValueError, match="--image-folder"):
        listed("id,label\nq1,cat\nq2,dog")


@given(
    st.permutations(range(3)),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r\r\n", "\r"]),
    st.sampled_from(["{}", "{}.png", "in/{}.png", "in\\{}.png"]),
    st.lists(st.integers(0, 2), min_size=2, max_size=9),
)
def test_any_layout_of_a_table_gives_the_same_images(
    tmp_path_factory, order, mark, end, form, labels
):
    directory = tmp_path_factory.mktemp("table")
    touch(directory, *(f"in/{number}.png" for number in range(9)))
    rows = [["image_id", "label", "width"], *([form.format(n), k, 3] for n, k in enumerate(labels))]
    text = "".join(mark.join(str(row[index]) for index in order) + end for row in rows)
    (directory / "t.csv").write_bytes(text.encode())
    listing = list_images(directory / "t.csv")
    assert listing.paths == [directory / f"in/{n}.png" for n in range(len(labels))]
    assert listing.names == [*map(str, labels)]


PHOTO = Image.fromarray(np.random.default_rng(0).integers(0, 256, (41, 59, 3), np.uint8))


def preprocess_photo(preprocessing):
    return normalize(to_tensor(preprocessing(PHOTO)), preprocessing.mean, preprocessing.std)


def test_preprocessing_is_timms_own_for_every_configuration_that_it_ships():
    configs = {}
    for name in timm.list_pretrained():
        config = timm.get_pretrained_cfg(name).to_dict()
        if config["input_size"][0] == 3:
            configs[repr(timm.data.resolve_data_config(pretrained_cfg=config))] = name, config
    assert len(configs) > 100
    for name, config in configs.values():
        network = torch.nn.Module()
        network.pretrained_cfg = config
        reference = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
        assert torch.equal(
            preprocess_photo(get_preprocessing(name, network, {})), reference(PHOTO)
        ), name


def test_preprocessing_is_torchvisions_own_for_every_network():
    for name in zoo.list_models(zoo):
        reference = zoo.get_model_weights(name).DEFAULT.transforms()(PHOTO)
        assert torch.equal(
            preprocess_photo(get_preprocessing(f"torchvision/{name}", None, {})), reference
        ), name
