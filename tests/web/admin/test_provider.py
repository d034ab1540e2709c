"""The page of someone whose roles and groups come from a login provider."""

import pytest

from ..organisation import origin_with_logins

pytestmark = pytest.mark.slow


origin = pytest.fixture(origin_with_logins)


async def test_their_roles_are_explained_and_cannot_be_edited(fay, person):
    admin = await person("admin")
    page = await admin.reads("/admin/people/fay.sso")
    assert "Your provider manages these" in page
    assert ("Approves or denies" in page, "Preview" in page) == (True, False)
    refused = await admin.http.post("/admin/people/fay.sso/preview", data={"groups": "legal"})
    assert "from a login" in refused.json()["detail"]
