import pytest

from handoff_workbench.core.authority import compare

from .test_authority import authority, permitted


@pytest.mark.parametrize("pattern", ["C:/work/**", "c:/work/**", "C:\\work\\**"])
@pytest.mark.parametrize(
    ("resource", "expected"),
    [
        ("C:/work/a.txt", True),
        ("C:\\work\\a.txt", True),
        ("c:\\work/src\\", True),
        ("C:/work/C#/a.cs", True),
        ("C:/work/console.log", True),
        ("C:/work/C#/../../payroll.txt", False),
        ("C:/work/a?/../../payroll.txt", False),
        ("C:\\work\\C#\\..\\..\\payroll.txt", False),
        ("C:\\work\\.. \\payroll.txt", False),
        ("C:\\work\\...\\payroll.txt", False),
        ("C:/work#/payroll.txt", False),
        ("C:work/a.txt", False),
        ("D:/work/a.txt", False),
        ("C:/work/a.txt:stream", False),
        ("C:/work/NUL", False),
        ("C:/work/com1.txt", False),
        ("\\\\?\\C:\\work\\a.txt", False),
    ],
)
def test_a_drive_letter_starts_a_path(pattern, resource, expected):
    assert permitted(authority({"resources": pattern}), resources=resource) == expected


@pytest.mark.parametrize(
    ("pattern", "resource", "expected"),
    [
        ("C:/work/C#/**", "C:\\work\\C#\\a.cs", True),
        ("C:/work/C#/**", "C:/work/C/a.cs", False),
        ("C:/work/*.txt", "C:/work/a.txt#.exe", False),
        ("/work/**", "/work/C#/../../payroll.txt", False),
        ("file:///work/**", "file:///work/C#/../../payroll.txt", False),
        ("file:///work/**", "file:///work/a.md#top", True),
        ("s3://bucket/work/**", "s3://bucket/work/a?/%2e%2e/%2e%2e/payroll", False),
        ("C://work/**", "C://work/C#\\..\\..\\payroll.txt", False),
        ("**", "notes:a#/../../payroll.txt", False),
        ("https://acme.example/a/**", "https://acme.example/a/b?next=/../c", True),
    ],
)
def test_nothing_hides_behind_a_hash_or_a_question_mark(pattern, resource, expected):
    assert permitted(authority({"resources": pattern}), resources=resource) == expected


def test_a_child_is_compared_by_the_same_reading():
    parent = authority({"resources": "C:/work/C#/**"}, depth=1)
    assert not compare(parent, authority({"resources": "c:\\work\\C#\\src\\**"}))
    assert compare(parent, authority({"resources": "C:/work/C/**"}))
