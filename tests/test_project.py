import re
import runpy
import tomllib
from pathlib import Path

import pytest
import yaml
from test_api import PUBLIC

ROOT = Path(__file__).parents[1]
OLD_MANUAL = (ROOT / "tests/data/manual-0.6.0.txt").read_text("utf-8")
OLD_PAGES = dict(page.split("\n", 1) for page in OLD_MANUAL.split("\n=== ")[1:])


def test_conda_and_pip_ask_for_the_same_python():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    conda = yaml.safe_load((ROOT / "environment.yml").read_text("utf-8"))["dependencies"]
    version = (ROOT / ".python-version").read_text("utf-8").strip()
    assert project["requires-python"] == f">={version}"
    assert f"python={version}" in conda


@pytest.mark.parametrize(
    "page", sorted([*ROOT.glob("*.md"), *ROOT.glob("d[oa]*/*.md")]), ids=lambda p: p.name
)
def test_examples_run_and_links_lead_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = page.read_text("utf-8")
    exec("\n".join(re.findall(r"```python\n(.*?)```", text, re.DOTALL)), {"__name__": "__main__"})
    for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / link if link else page
        assert target.exists(), link
        titles = re.findall("(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles]


@pytest.mark.parametrize("page", OLD_PAGES)
def test_the_examples_of_the_first_release_still_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(OLD_PAGES[page], {"__name__": "__main__"})


def test_the_reference_has_a_page_for_every_public_module():
    pages = runpy.run_path(str(ROOT / "docs/conf.py"))["MODULES"]
    assert {"evgram", *(f"evgram.{name}" for name in PUBLIC)} <= set(pages)


def test_the_citation_and_the_changelog_have_this_version():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["version"]
    assert yaml.safe_load((ROOT / "CITATION.cff").read_text("utf-8"))["version"] == version
    assert f"## {version}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")
