"""Opens the HTML reports in headless Chromium: browse.py BUILD_FOLDER."""

import html
import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

PROJECTOR = {"width": 1920, "height": 1080}
PHONE = {"width": 360, "height": 740}

# Goes through every screen and every view of it, and lists what is wrong. In the page, since that is much quicker.
TOUR = """([mustFit, everyView]) => {
  const faults = [], root = document.documentElement;
  const look = (what) => {
    if (/NaN|undefined|Infinity|\\[object/.test(main.innerHTML)) faults.push(`${what}: a bad value`);
    if (root.scrollWidth > innerWidth) faults.push(`${what}: it scrolls sideways`);
    if (mustFit && root.scrollHeight > innerHeight) faults.push(`${what}: it is ${root.scrollHeight} pixels high`);
  };
  for (let title; title !== document.title; ) {
    title = document.title;
    look(title);
    for (const tab of everyView ? [...document.querySelectorAll(".tabs button")].slice(1) : []) {
      tab.click();
      look(`${title}, ${tab.textContent}`);
    }
    document.body.dispatchEvent(new KeyboardEvent("keydown", { key: "ArrowRight", bubbles: true }));
  }
  return faults;
}"""


class Report:
    """A page that fails on any console message, uncaught error, dialog or request but the file's own."""

    def __init__(self, browser, path, place="", **options):
        assert path.stat().st_size < 2_000_000
        self.address = path.as_uri()
        self.trouble = trouble = []
        self.page = page = browser.new_page(offline=True, **({"viewport": PROJECTOR} | options))
        page.on("console", lambda message: trouble.append(message.text))
        page.on("pageerror", lambda error: trouble.append(str(error)))
        page.on("dialog", lambda dialog: (trouble.append("a dialog"), dialog.dismiss()))
        page.on("request", lambda request: request.url == self.address or trouble.append(request.url))
        page.goto(self.address + place)

    def __enter__(self):
        return self.page

    def __exit__(self, *_):
        self.page.close()
        assert not self.trouble, self.trouble


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def visit(page, place, title=None):
    page.evaluate("(place) => { location.hash = place }", place)
    page.get_by_role("heading", name=title or place, exact=True).wait_for()


def top_of(page, selector):
    return page.locator(selector).bounding_box()["y"]


def tour(page, must_fit=False, every_view=True):
    faults = page.evaluate(TOUR, [must_fit, every_view])
    assert not faults, faults


def check_keys_and_links(page, names):
    assert page.locator("tbody th").all_inner_texts() == names
    press(page, "ArrowRight", "ArrowRight", "ArrowRight", "ArrowLeft")
    assert page.inner_text("h1") == names[1] and page.url.endswith(f"#{names[1]}")
    page.go_back()
    page.get_by_role("heading", name=names[2]).wait_for()
    press(page, "Escape")
    page.get_by_role("link", name="pinned-view").click()
    page.get_by_role("heading", name="pinned-view", exact=True).wait_for()

    press(page, ",", ",", ",", ".")
    assert page.inner_text("output") == "step 28"
    page.locator("input").press("Home")
    press(page, "ArrowRight")  # on the slider, an arrow moves the slider
    assert (page.inner_text("h1"), page.inner_text("output")) == ("pinned-view", "step 1")
    press(page, "p")
    page.locator("output", has_text="step 2").wait_for()
    page.locator("input").click()
    assert not page.get_by_text("Symptom.").is_visible()
    press(page, "l")
    assert page.get_by_text("Symptom.").is_visible()
    press(page, "ArrowLeft")  # but not after a click
    assert page.inner_text("h1") == names[names.index("pinned-view") - 1]


def check_screens(page):
    for name, first in (
        ("accumulated-loss", "Graph nodes"),
        ("conv-backward", "Heap"),
        ("pinned-view", "Tensor memory"),
    ):
        visit(page, name)
        assert page.inner_text(".tabs [aria-pressed=true]") == first
        leaky, fixed = (page.locator(".plot").nth(i).locator("text").all_text_contents() for i in (0, 1))
        assert leaky == fixed
    visit(page, "accumulated-loss")
    assert "total += loss;" in page.inner_text(".finding .wrong")
    assert "accumulated_loss.cpp" in page.inner_text(".guilty")
    assert page.evaluate("parseFloat(getComputedStyle(document.body).fontSize)") >= 24
    visit(page, "context-cycle")
    assert page.locator(".ring .box").count() == 3

    visit(page, "kv-cache")
    assert page.locator(".panel h2").last.inner_text().endswith("grows on purpose +8 KiB a step")

    visit(page, "fragmentation")
    assert page.locator(".failure").all_text_contents() == ["limit 12 GiB", "a request for 6 GiB fails", "limit 12 GiB"]
    assert page.locator(".panel .verdict").all_inner_texts() == ["no leak, out of memory at step 1", "flat"]
    page.get_by_role("button", name="Allocator blocks").click()
    assert page.locator("[title='5,120 MiB: free, but pinned by its neighbours']").count() == 1


def check_graph(page, reports):
    def nodes():
        return [page.locator(".graph").nth(i).locator("circle.node").count() for i in (0, 1)]

    in_a_step = reports["accumulated-loss"]["per_step"]["graph_nodes"]
    visit(page, "accumulated-loss")
    press(page, "g")
    assert nodes() == [30 * in_a_step, 0]
    page.locator("input").fill("3")
    assert nodes() == [3 * in_a_step, 0]
    assert page.locator(".link.head").count() == 3 * in_a_step - 1  # a tree, with the total at its root
    assert page.locator(".held").count() == 1

    visit(page, "logged-losses")
    press(page, "g")
    assert page.locator(".held").count() == 30 and "logged_losses.cpp:" in page.locator(".holders").first.inner_text()
    assert page.locator(".holders .at-fault").count() == 1
    visit(page, "epoch-total")
    press(page, "g")
    page.locator("input").fill("11")
    assert nodes() == [in_a_step, 0]  # the first epoch's nodes have gone
    assert [text.split(" at ")[0] for text in page.locator(".holders span").all_inner_texts()] == ["set", "set"]
    assert page.locator(".at-fault").count() == 0  # the reset is innocent
    visit(page, "context-cycle")
    press(page, "g")
    assert nodes()[0] >= 30 and page.locator(".held").count() == 0  # nothing outside a ring holds it


def check_quiz(page, names):
    def gives_away():
        shown = page.evaluate("document.title + location.hash + document.querySelector('main').innerHTML")
        words = (*names, "GROWS", "RAMPS", "o leak", "leaky", "THE FAULT", ".cpp", "Fix.", "Cause.", "Live graph")
        words += ("With the fix", "https:")  # a public report has its own answer
        return [word for word in (*words, 'bad"', 'good"', 'wrong"', 'right"') if word in shown]

    visit(page, "quiz", "Is it a leak?")
    for _ in range(len(names) + 1):
        assert not gives_away(), (page.url, gives_away())
        press(page, "ArrowRight")

    number = names.index("accumulated-loss") + 1
    visit(page, f"quiz/{number}", f"Question {number}")
    assert "total += loss\n" in page.inner_text("pre") + "\n" and "detach" not in page.inner_text("main")
    press(page, "Space")
    assert gives_away() and "GROWS: history" in page.inner_text(".panel")
    press(page, "PageDown")
    assert page.inner_text("h1") == f"Question {number + 1}"
    press(page, "PageDown")
    assert page.inner_text("h1") == names[number]
    press(page, "ArrowLeft")
    page.get_by_role("button", name="Show the answer").click()
    assert page.inner_text("h1") == "accumulated-loss"
    press(page, "q")
    assert page.url.endswith("#accumulated-loss")
    page.get_by_role("button", name="Quiz").click()
    assert page.url.endswith(f"#quiz/{number}") and not gives_away()


def check_print(page, names):
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    assert page.locator("h1:visible").all_inner_texts()[1:] == names
    text = page.inner_text("body")
    assert text.count("Symptom.") == text.count("Allocator blocks") == len(names) and "THE FAULT" in text


def check_scenarios(browser, path, reports):
    names = list(reports)
    paper = "getComputedStyle(document.body).backgroundColor"
    with Report(browser, path) as page:
        light = page.evaluate(paper)
        check_keys_and_links(page, names)
        check_screens(page)
        check_graph(page, reports)
        press(page, "Escape")
        tour(page, must_fit=True)
        check_quiz(page, names)
        press(page, "Escape")
        tour(page, must_fit=True, every_view=False)
        check_print(page, names)  # from within the quiz
    with Report(browser, path, f"#{names[0]}", viewport=PHONE, color_scheme="dark") as page:
        assert page.inner_text("h1") == names[0] and page.evaluate(paper) != light
        tour(page, every_view=False)


def check_user_pages(browser, folder):
    with Report(browser, folder / "hostile.html", "#quiz", viewport=PHONE) as page:
        assert "</script><img src=x onerror=alert(1)>" in page.inner_text(".path")
        assert '<!-- <script>alert("source")</script> &amp;' in page.inner_text(".finding .wrong")
        assert page.locator("img").count() == 0
        tour(page)

    with Report(browser, folder / "long.html") as page:
        assert "kept-tensors" in page.inner_text(".verdict")
        assert "step 100,000" in page.inner_text("output")
        assert top_of(page, ".tabs") < top_of(page, ".peak-view")
        tour(page)

    with Report(browser, folder / "flat.html") as page:
        assert top_of(page, ".peak-view") < top_of(page, ".tabs")
        assert "pages.cpp:" in page.inner_text(".peak-view dl")
        tour(page)
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        assert page.locator(".printed .peak-view").count() == 1

    with Report(browser, folder / "empty.html") as page:
        assert "not judged" in page.inner_text(".verdict")
        tour(page)
        sizes, texts = zip(
            *(line.split(" ", 1) for line in (folder / "sizes.txt").read_text().splitlines()), strict=True
        )
        assert page.evaluate("(sizes) => sizes.map((size) => bytes(Number(size)))", sizes) == list(texts)

    # As a notebook shows it.
    source = html.escape((folder / "long.html").read_text())
    iframe = f'<iframe sandbox="allow-scripts" srcdoc="{source}" width="900" height="700"></iframe>'
    (folder / "framed.html").write_text(f'<link rel="icon" href="data:,">{iframe}')
    with Report(browser, folder / "framed.html") as page:
        frame = page.frame_locator("iframe")
        frame.get_by_role("button", name="Allocator blocks").click()
        press(page, "ArrowRight", "Escape", "q")
        assert frame.locator(".segment").count() > 0


def check_snapshot(browser, tally, folder):
    saved, path = folder / "kept.pickle", folder / "snapshot.html"
    for command in (["run", "eval-with-grad", "--snapshot", saved], ["snapshot", saved, "--replay", "--report", path]):
        subprocess.run([tally, *command], check=True, capture_output=True)
    with Report(browser, path, viewport=PHONE) as page:
        assert "GROWS" in page.inner_text(".verdict.bad")
        assert "eval_with_grad.cpp:" in page.inner_text(".legend")
        assert "eval_with_grad.cpp:" in page.inner_text(".peak-view dl")
        assert page.text_content(".peak-view .top").startswith("peak ")
        assert page.locator(".notes p").first.is_visible()
        tour(page)


def main():
    build = Path(sys.argv[1])
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        folder = Path(name)
        run = subprocess.check_output([build / "bin/tally", "run", "--json", "--report", folder / "all.html"])
        reports = {report["scenario"]: report for report in json.loads(run) if report["variant"] == "leaky"}
        subprocess.run([build / "tests/pages", folder], check=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        check_scenarios(browser, folder / "all.html", reports)
        check_user_pages(browser, folder)
        check_snapshot(browser, build / "bin/tally", folder)
        print(", ".join(f"{path.name} {path.stat().st_size // 1000} kB" for path in sorted(folder.iterdir())), "passed")


if __name__ == "__main__":
    main()
