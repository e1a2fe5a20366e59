"""Checks of a page's layout in a real browser."""

from pathlib import Path

#: A phone, a laptop, and A4 within its margins.
WIDTHS = {390: "screen", 1280: "screen", 680: "print"}

_CLIPPED = """() => [...document.querySelectorAll('table, td, th, svg, img')].filter(each => {
    const box = each.getBoundingClientRect(), holder = each.parentElement.closest('section, body');
    const spills = !each.matches('svg') && each.scrollWidth > each.clientWidth + 1;
    return box.width && (spills || box.right > holder.getBoundingClientRect().right + 1);
}).map(each => each.textContent.trim().slice(0, 60))"""
_HEADINGS_APART = """() => [...document.querySelectorAll('h2, h3')].filter(
    each => getComputedStyle(each).breakAfter != 'avoid').map(each => each.textContent)"""


def show(page, path="report.html"):
    """Open a page, in which a user's "<b>" must be text, and return its charts' and tables' titles."""
    page.goto(Path(path).absolute().as_uri())
    assert page.locator("b").count() == 0
    return page.locator("h3").all_inner_texts()


def cells(page, title):
    """Return the rows of the table under a title."""
    rows = page.locator(f"section:has(> h3:text-is('{title}')) tbody tr")
    return rows.evaluate_all("rows => rows.map(row => [...row.cells].map(cell => cell.innerText))")


def check_layout(page):
    """Fail if a table or a chart is clipped at any width, or on paper is missing or may be parted from its title."""
    for width, media in WIDTHS.items():
        page.emulate_media(media=media)
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate(_CLIPPED) == [], width
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate(_HEADINGS_APART) == []
    heights = page.locator("svg, img, .bar").evaluate_all("all => all.map(each => each.getBoundingClientRect().height)")
    assert heights and min(heights) > 5
    page.emulate_media(media="null")
