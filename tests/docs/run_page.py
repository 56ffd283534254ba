"""Runs the python blocks of one Markdown page, in order and in one module: run_page.py PAGE

A text block right after a python block is what it must print, and `...` there matches anything. A block
under the line `<!-- not run: REASON -->` is only checked for syntax. A block under `<!-- file: NAME -->` is
added to that file in the current folder, for later blocks to import.
"""

import doctest
import io
import re
import sys
import textwrap
import types
from contextlib import redirect_stdout
from pathlib import Path

BLOCK = re.compile(
    r"(?:(?P<skip><!-- not run: [^\n]+ -->)\s*|<!-- file: (?P<file>\S+) -->\s*)?"
    r"^(?P<indent> *)```python\n(?P<code>.*?)^(?P=indent)```$"
    r"(?:\s*^(?P=indent)```text\n(?P<output>.*?)^(?P=indent)```$)?",
    re.MULTILINE | re.DOTALL,
)


def run(page):
    text = page.read_text(encoding="utf-8")
    module = sys.modules["page"] = types.ModuleType("page")
    for block in BLOCK.finditer(text):
        line = text.count("\n", 0, block.start("code"))
        code = compile("\n" * line + textwrap.dedent(block["code"]), page, "exec")
        if block["skip"]:
            continue
        if block["file"]:
            with open(block["file"], "a", encoding="utf-8") as file:
                file.write(textwrap.dedent(block["code"]))
            continue
        with redirect_stdout(io.StringIO()) as printed:
            exec(code, vars(module))
        if block["output"] is not None:
            shown, got = textwrap.dedent(block["output"]), printed.getvalue()
            if not doctest.OutputChecker().check_output(shown, got, doctest.ELLIPSIS):
                sys.exit(f"{page}:{line}: the page shows\n{shown}but the block printed\n{got}")


if __name__ == "__main__":
    sys.path.insert(0, "")
    run(Path(sys.argv[1]))
