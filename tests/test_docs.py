"""The manual's links lead somewhere, and the commands, options and settings that it shows exist."""

import re
from pathlib import Path

import pytest

from boundreg_dask.cli.main import main
from boundreg_dask.training.pb.settings import PbSettings
from boundreg_dask.training.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^```\w*\n(.*?)^```", re.MULTILINE | re.DOTALL)
OPTION = re.compile(r"(?<![\w-])--?[a-z][a-z-]*")
OPTIONS = {
    name: {"--help", *(flag for option in command.params for flag in (*option.opts, *option.secondary_opts))}
    for name, command in main.commands.items()
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def snippets(page):
    """Each span of code, and each line of a block with the lines that continue it."""
    blocks = "".join(FENCED.findall(page.read_text("utf-8")))
    return re.findall(r"`([^`]+)`", prose(page)) + re.sub(r"\\?\n +", " ", blocks).splitlines()


def shown_commands(page):
    """The name of each command that a page shows, and the options that it is given."""
    for snippet in snippets(page):
        named = re.match(r"(?:\S+=\S+ |uv run )?boundreg-dask ([a-z-]+)(.*)", snippet, re.DOTALL)
        if found := named or re.match(rf"({'|'.join(OPTIONS)})( .*)", snippet, re.DOTALL):
            yield found[1], set(OPTION.findall(found[2]))


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@each_page
def test_every_command_has_the_options_that_it_is_shown_with(page):
    for name, options in shown_commands(page):
        assert name in OPTIONS
        assert options <= OPTIONS[name]


@each_page
def test_every_option_and_setting_that_is_named_exists(page):
    scripts = [*ROOT.glob("cluster/*.py"), *ROOT.glob("benchmarks/**/*.py")]
    known = set(OPTION.findall(" ".join(script.read_text("utf-8") for script in scripts))).union(*OPTIONS.values())
    for snippet in snippets(page):
        if re.match(r"--?[a-z]|python ", snippet):
            assert set(OPTION.findall(snippet)) <= known
        for name in re.findall(r"--set\s+([a-z_0-9]+)=", snippet):
            assert name in Settings.model_fields | PbSettings.model_fields


def test_the_reference_has_every_command_option_and_default():
    page = ROOT / "docs/reference.md"
    text = page.read_text("utf-8")
    assert {name for name, _ in shown_commands(page)} == set(OPTIONS)
    for command in main.commands.values():
        for option in command.params:
            flags = {*option.opts, *option.secondary_opts}
            assert option.param_type_name == "argument" or flags & set(OPTION.findall(text))
    shown = dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", text, re.MULTILINE))
    assert set(shown) == set(Settings.model_fields) - {"task"}
    stated = {name: value for name, value in shown.items() if value not in ("automatic", "none")}
    assert Settings.checked(stated) == Settings()
