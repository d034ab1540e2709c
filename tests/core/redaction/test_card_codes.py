"""A card's security code and a one-time password are secrets, though they are only digits."""

import pytest

from handoff_workbench.core.redaction.filter import redacted


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ({"card": {"cvc": "314", "month": 12}}, {"card": {"cvc": "[withheld]", "month": 12}}),
        ({"cardCvv2": "3141"}, {"cardCvv2": "[withheld]"}),
        ({"cvv": 314, "month": 12}, {"cvv": "[withheld]", "month": 12}),
        ("cvv=314&month=12", "cvv=[withheld]&month=12"),
        ("cvv: 314", "cvv: [withheld]"),
        ("Visa, CVV 314", "Visa, CVV [withheld]"),
        ('sent {"cvv": 314}', 'sent {"cvv": [withheld]}'),
        ({"otp": "271828"}, {"otp": "[withheld]"}),
        ("POST /pay?otp=271828&order=1042", "POST /pay?otp=[withheld]&order=1042"),
        ('sent {"cvc": "314"}', 'sent {"cvc": "[withheld]"}'),
    ],
)
def test_a_code_is_withheld(given, kept):
    assert redacted(given) == kept


@pytest.mark.parametrize(
    "value", [{"cvc_check": "pass"}, {"cvv": "M"}, {"otp": "26.2"}, {"otp": 27}, {"otp": True}]
)
def test_a_check_of_a_code_and_an_erlang_release_pass(value):
    assert redacted(value) == value
