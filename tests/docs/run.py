"""Runs the commands and examples of the README and docs/, and follows their links: run.py BUILD_FOLDER [PAGE...].

Run it with a Python that has PyTorch, pytest and the package. Each page gets a scratch copy of the checkout, with the
build in it, and its blocks run there in order. pages.py lists the marks that a block may have.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pages import ROOT, Fault, blocks_of, broken_links, first_line_not_printed

TIME_LIMIT = 300  # seconds for one block, so that a command that waits for ever is named


def run(block, words, folder, status=0):
    # The shell's `python` and `tallygrad` are this environment's, and `~` is the scratch folder.
    environment = os.environ | {"HOME": str(folder), "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["timeout", str(TIME_LIMIT), *words],
        cwd=folder,
        env=environment,
        text=True,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    if done.returncode != status:
        raise Fault(f"{block}: expected the exit status {status}, got {done.returncode}\n{done.stdout[-4000:]}")
    return done.stdout


def make_scratch(folder, build):
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0")[:-1]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, folder / name)
    (folder / "build").symlink_to(build)


def case_name(block):
    return str(block).replace(":", " ")


def as_test_case(block):
    """Statements become a test case. Definitions stay outside it, and `after` must call them."""
    code = f'\n#line {block.line} "{block.page}"\n{block.code}'
    before, after = block.mark("before"), block.mark("after")
    if "TEST_CASE(" in code:
        return before + re.sub(r'TEST_CASE\("', f'TEST_CASE("{case_name(block)} ', code)
    head = f'TEST_CASE("{case_name(block)} statements")'
    if not re.search(r"^(struct|class) ", code, re.MULTILINE):
        return f"{head} {{ {before}{code}{after}\n}}\n"
    if not after:
        raise Fault(f"{block}: expected an `after` mark that uses these definitions")
    return f"{before}{code}{head} {{ {after} }}\n"


def compile_examples(blocks, build, program):
    """All fragments go into one program, since the headers take most of the time."""
    chosen = [each for each in blocks if each.language == "cpp" and not each.mark("skip") and not each.mark("file")]
    source = "".join(f"namespace example_{i} {{ {as_test_case(block)} }}\n" for i, block in enumerate(chosen))
    flags = ["-std=c++20", "-g1", f"-I{ROOT}/include", f"-I{build}/include", "-include", f"{ROOT}/tests/docs/given.h"]
    libraries = [f"{build}/tests/libcatch_main.a", f"-L{build}/lib", "-ltallygrad", f"-Wl,-rpath,{build}/lib"]
    program.with_suffix(".cpp").write_text(source)
    run("the C++ examples", ["c++", *flags, program.with_suffix(".cpp"), *libraries, "-o", program], program.parent)
    return program


class PageRun:
    build_lock = threading.Lock()  # the scripts run the build tool, and all pages share one build

    def __init__(self, folder, examples):
        self.folder, self.examples = folder, examples
        self.ran, self.skipped = Counter(), Counter()
        self.printed = None  # by the last block, if it ran

    def take(self, block):
        runners = {"sh": self.shell, "python": self.python, "cpp": self.cpp, "output": self.compare}
        if reason := block.mark("skip"):
            self.skipped[reason] += len(block.commands()) if block.language == "sh" else 1
            self.printed = None
        elif block.mark("file"):
            self.save(block)
        elif block.language == "diff" and block.page.name == "lessons.md":
            self.skipped["test_lessons.py runs each snippet that has a loop"] += 1
        elif block.language in runners:
            runners[block.language](block)
        elif block.language:
            raise Fault(f"{block}: expected a `file` or a `skip` mark, since {block.language} cannot be run")

    def save(self, block):
        name = block.mark("file")
        if (ROOT / name).exists() and (ROOT / name).read_text() != block.code:
            raise Fault(f"{block}: this is not what {name} holds")
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(block.code)
        self.ran["files"] += 1

    def shell(self, block):
        shown = [command for command in block.commands() if not block.mark("skip", command)]
        self.skipped.update(block.mark("skip", command) for command in block.commands() if command not in shown)
        # Each status is tested by itself, since `set -e` passes over a failure on the left of &&.
        script = "set -o pipefail\n"
        for command in filter(None, [block.mark("before"), *shown, block.mark("after")]):
            status = block.mark("exits", command) or 0
            script += (
                f'{command}\nset -- $?; (($1 == {status})) || {{ echo "{command.split()[0]} exited $1"; exit 99; }}\n'
            )
        with self.build_lock if re.search(r"scripts/|cmake", script) else threading.Lock():
            self.printed = run(block, ["bash", "-c", script], self.folder)
        self.ran["commands"] += len(shown)

    def python(self, block):
        (self.folder / "example.py").write_text(f"{block.mark('before')}\n{block.code}{block.mark('after')}\n")
        self.printed = run(block, [sys.executable, "example.py"], self.folder, int(block.mark("exits") or 0))
        self.ran["Python examples"] += 1

    def cpp(self, block):
        words = [self.examples.result(), "--warn", "NoTests", f"{case_name(block)} *"]
        self.printed = run(block, words, self.folder, int(block.mark("exits") or 0))
        self.ran["C++ examples"] += 1

    def compare(self, block):
        if self.printed is None:
            raise Fault(f"{block}: expected a `skip` mark, since the block before this output did not run")
        if line := first_line_not_printed(block.code, self.printed):
            raise Fault(f"{block}: this line is not printed:\n{line}\nThe output is:\n{self.printed[-6000:]}")
        self.ran["outputs"] += 1


def main():
    build = Path(sys.argv[1]).resolve()
    pages = [Path(name).resolve() for name in sys.argv[2:]] or sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])
    faults = [fault for page in pages for fault in broken_links(page)]
    blocks = {page: list(blocks_of(page)) for page in pages}

    def run_page(page):
        page_run = PageRun(Path(tempfile.mkdtemp(dir=scratch)), examples)
        make_scratch(page_run.folder, build)
        try:
            for block in blocks[page]:
                page_run.take(block)
        except Fault as fault:
            faults.append(str(fault))
        return page_run

    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        every_block = [block for each in blocks.values() for block in each]
        examples = pool.submit(compile_examples, every_block, build, Path(scratch) / "examples")
        runs = list(pool.map(run_page, blocks))

    ran, skipped = sum((each.ran for each in runs), Counter()), sum((each.skipped for each in runs), Counter())
    print("passed:", ", ".join(f"{count} {kind}" for kind, count in sorted(ran.items())))
    for reason, count in skipped.most_common():
        print(f"skipped {count}: {reason}")
    if faults:
        raise Fault("\n\n".join(dict.fromkeys(faults)))


if __name__ == "__main__":
    try:
        main()
    except Fault as fault:
        sys.exit(f"FAILED\n{fault}")
