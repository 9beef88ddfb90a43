"""Compiles the C++ examples of the README and docs/, and follows their links: docs.py BUILD_FOLDER."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# What the fragments take for granted.
PRELUDE = """
#include <tally/catch.h>
#include <tally/tally.h>
#include <iostream>
#define EXPECT_FALSE(condition) std::cout << (condition)
using namespace tally;
void step();
void train(const Tensor& batch);
extern Tensors batches;
extern Tensor x, total;
Tensor train();
"""


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def main():
    source, faults = PRELUDE, []
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text()
        for match in re.finditer(r"^```cpp\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
            line = text.count("\n", 0, match.start(1)) + 1
            code = f'\n#line {line} "{page}"\n{match[1]}'
            at_file_scope = re.search(r"^(#include|struct |TEST_CASE)", match[1], re.MULTILINE)
            source += code if at_file_scope else f"void {page.stem}_{line}() {{{code}}}\n"
        prose = re.sub(r"```.*?```|`.*?`", "", text, flags=re.DOTALL)
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            file = page.parent / target if target else page
            if not file.exists() or (anchor and anchor not in anchors(file)):
                faults.append(f"{page.name} links to {target}#{anchor}, which is not there")
    # The README shows this program's output, line numbers and all.
    if (ROOT / "tests/package/example.cpp").read_text() not in (ROOT / "README.md").read_text():
        faults.append("the README's example is not tests/package/example.cpp")
    assert not faults, faults

    includes = [f"-I{ROOT / 'include'}", f"-I{Path(sys.argv[1]) / 'include'}"]
    subprocess.run(["c++", "-std=c++20", "-fsyntax-only", *includes, "-xc++", "-"], input=source, text=True, check=True)
    print(f"{source.count('#line')} examples compile")


if __name__ == "__main__":
    main()
