"""The manual's own links lead somewhere. Those to other sites are not followed."""

from urllib.parse import unquote, urlsplit

import pytest

from tests.docs import manual
from tests.helpers import ROOT


def relative_links(pages):
    """The page, the path from the root that it links to, and the anchor."""
    for page in pages:
        for link in map(urlsplit, manual.links(page)):
            if not link.scheme:
                target = (ROOT / page).parent / unquote(link.path) if link.path else ROOT / page
                yield page, target.resolve().relative_to(ROOT.resolve()).as_posix(), unquote(link.fragment)


def test_links_and_anchors_resolve():
    links = list(relative_links(manual.PAGES))
    assert [(page, target) for page, target, _ in links if not (ROOT / target).exists()] == []
    anchored = [link for link in links if link[2]]
    assert anchored
    assert [(page, target, anchor) for page, target, anchor in anchored if anchor not in manual.anchors(target)] == []


@pytest.mark.parametrize("start", ["README.md", "docs/README.md"])
def test_a_start_page_leads_to_every_other(start):
    assert set(manual.PAGES) - {target for _, target, _ in relative_links([start])} == {start}
