"""One headless Chromium for every test of a page: `assert browser.open(path).faults == []`."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

LABELS = Path(__file__).with_name("labels.js").read_text()
# A desktop, a phone, and the width of A4 within its margins.
VIEWS = {"desktop": ("screen", 1200), "phone": ("screen", 380), "print": ("print", 680)}
# Playwright itself turns off background networking, updates and sync. No name resolves, either.
FLAGS = ["--disable-gpu", "--disable-quic", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"]

MARKUP = '<i id="injected">a</i><script>console.error(1)</script>&amp;"{{7*7}}'
AWKWARD_NAMES = (
    MARKUP,
    "Universitätsklinikum_für_Kinder_und_Jugendmedizin_Südwestliche_Außenstelle_WWWWWWWW",
    "国立研究開発法人総合医療研究中央病院呼吸器内科第二病棟",
    "مستشفى الجامعة التخصصي للأبحاث (3)",
    "The Northern Teaching Hospitals and Community Care Partnership, East Wing",
    "विश्वविद्यालय आयुर्विज्ञान संस्थान",
    "Областная клиническая больница № 2",
    "$x^2$ 100% \N{RIGHT-TO-LEFT OVERRIDE}]]> -->",
)


@dataclass(frozen=True)
class Visit:
    faults: list[str]  # console errors, requests, injected elements, and clipped, split or overlapping labels
    text: str


class Browser:
    """Playwright keeps an event loop running, so it lives in a thread of its own."""

    def __init__(self, executable):
        from playwright.sync_api import sync_playwright

        self._thread = ThreadPoolExecutor(1)
        self._driver = self._do(lambda: sync_playwright().start())
        self._chromium = self._do(self._driver.chromium.launch, executable_path=executable, args=FLAGS)

    def open(self, path):
        """Check an HTML or SVG file on a desktop, on a phone and in print."""
        return self._do(self._open, Path(path))

    def save(self, path, out, view="desktop"):
        """Print a page to `out` if that is a PDF, and otherwise take its picture."""
        self._do(self._save, Path(path), Path(out), view)

    def close(self):
        self._do(self._chromium.close)
        self._do(self._driver.stop)
        self._thread.shutdown()

    def _do(self, job, *arguments, **options):
        return self._thread.submit(job, *arguments, **options).result()

    @contextmanager
    def _page(self, path, faults):
        address = path.resolve().as_uri()
        with self._chromium.new_page(offline=True, viewport={"width": 1200, "height": 900}) as page:
            page.on("console", lambda message: faults.append(f"console: {message.text}"))
            page.on("pageerror", lambda error: faults.append(f"error: {error}"))
            page.on("request", lambda sent: sent.url == address or faults.append(f"request: {sent.url}"))
            page.goto(address)
            yield page

    def _open(self, path):
        faults = []
        with self._page(path, faults) as page:
            text = page.evaluate("document.body?.innerText ?? document.documentElement.textContent")
            if page.evaluate("document.querySelector('script, #injected, parsererror') !== null"):
                faults.append("a script, injected markup or malformed XML")
            for view in VIEWS if path.suffix == ".html" else ["desktop"]:
                _show(page, view)
                faults += [f"{view}: {fault}" for fault in page.evaluate(LABELS)]
        return Visit(faults, text)

    def _save(self, path, out, view):
        with self._page(path, []) as page:
            if out.suffix == ".pdf":
                page.pdf(path=out, format="A4")
            else:
                _show(page, view)
                page.screenshot(path=out, full_page=path.suffix == ".html")


def _show(page, view):
    media, width = VIEWS[view]
    page.emulate_media(media=media)
    page.set_viewport_size({"width": width, "height": 900})


@pytest.fixture(scope="session")
def browser():
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    if executable is None:
        pytest.skip("there is no chromium on PATH")
    opened = Browser(executable)
    yield opened
    opened.close()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep these tests in one worker, so that Chromium starts once."""
    for item in items:
        if "browser" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("browser"))
