import pytest

from gradwire.core.sizes import format_size, parse_size, usable_memory


@pytest.mark.parametrize(
    ("text", "nbytes"),
    [("0", 0), ("512MiB", 2**29), ("1.5 gib", 3 * 2**29), ("100MB", 10**8), ("2Gi", 2**31)],
)
def test_sizes_are_read(text, nbytes):
    assert parse_size(text) == nbytes


@pytest.mark.parametrize("text", ["", "-1", "MiB", "1e9", "2G", "1 parsec", "inf"])
def test_other_text_is_refused(text):
    with pytest.raises(ValueError, match="512MiB"):
        parse_size(text)


@pytest.mark.parametrize(
    ("nbytes", "text"),
    [
        (10, "10 bytes"),
        (100 * 2**20, "100 MiB"),
        (1536, "1.5 KiB"),
        (2**2000, "over 2**2000 bytes"),
    ],
    ids=range(4),
)
def test_sizes_are_written(nbytes, text):
    assert format_size(nbytes) == text


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/", {"memory.max": "1048576"}),
        ("0::/pod/box", {"pod/memory.max": "1048576", "pod/box/memory.max": "max"}),
        ("3:cpu:/\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "1048576"}),
    ],
)
def test_a_container_limit_bounds_usable_memory(tmp_path, membership, files):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": membership, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert usable_memory(tmp_path) == 2**20
