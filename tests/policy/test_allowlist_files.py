import pytest

from sealpoint import ConfigError, read_allowlist

TEXT = "# reviewed\n\n  app.models:Order  # why\napp : Lamp.Mode\t\napp:Zoë\n"
NAMES = {("app.models", "Order"), ("app", "Lamp.Mode"), ("app", "Zoë")}


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_reads_the_same_however_it_was_saved(tmp_path, encoding, newline):
    path = tmp_path / "allow.txt"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_allowlist(path) == NAMES


@pytest.mark.parametrize(
    "line", [b"app.Order", b"app:*", b"app:", b"app:A, app:B", b"a:b:C", b"app:Zo\xeb"]
)
def test_a_bad_line_is_an_error_with_its_number(tmp_path, line):
    path = tmp_path / "allow.txt"
    path.write_bytes(b"app:Order\r\n\r\n" + line)
    with pytest.raises(ConfigError, match="line 3"):
        read_allowlist(path)


def test_a_missing_file(tmp_path):
    with pytest.raises(ConfigError, match="Cannot read"):
        read_allowlist(tmp_path / "none.txt")
