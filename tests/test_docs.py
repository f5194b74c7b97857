import re
import shlex
from pathlib import Path

import pytest
import tyro

from dtjax import algorithm
from dtjax.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = {
    page.name: re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL) for page in PAGES
}


def commands(page):
    shell = "".join(re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    lines = re.findall(r"^dtjax (.*)", shell.replace("\\\n", ""), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize(
    "command", [command for page in PAGES for command in commands(page)], ids=" ".join
)
def test_commands_parse(command, monkeypatch):
    def parse_and_stop(*arguments, parse=tyro.cli, **options):
        raise StopIteration(parse(*arguments, **options))

    monkeypatch.setattr(tyro, "cli", parse_and_stop)
    monkeypatch.setattr("dtjax.cli.train._defaults", lambda kind, _: kind())  # it may open a run
    with pytest.raises(StopIteration):
        main(command)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, blocks in EXAMPLES.items() if blocks])
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(algorithm, "_defined", dict(algorithm._defined))  # examples define agents
    if name == "README.md":  # its example follows on from its commands
        for command in commands(ROOT / name):
            shorter = {"collect": "--steps 4000", "train": "--steps 20", "eval": "--episodes 2"}
            assert main(command + shorter.get(command[0], "").split()) == 0
    shortened = re.sub(r"(train\(.*steps=)\d{3,}", r"\g<1>20", "\n".join(EXAMPLES[name]))
    exec(shortened, {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([\w./-]+)(?:#([\w-]+))?\)", page.read_text()):
        assert (page.parent / target).exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", (page.parent / target).read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_show_the_committed_results(page):
    from experiments.tables import with_tables

    assert with_tables(page.read_text()) == page.read_text(), "run python -m experiments.tables"
