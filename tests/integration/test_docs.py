"""The manual's examples run, its commands parse, its links resolve, and its references are complete."""

import inspect
import re
import tomllib
from pathlib import Path

import pytest

import striate
from tests.support.docs import COMMANDS, parse_command, substitute_training, write_example_files

ROOT = Path(__file__).parents[2]
PAGES = {path.name: path for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]}
# test_export.py runs the example in deployment.md.
PAGES_WITH_EXAMPLES = (
    "README.md tutorial.md python.md training.md classification.md detection.md segmentation.md captions.md gans.md"
).split()
FLAG_PATTERN = r"(?<![\w-])--[a-z][a-z0-9-]*"
PUBLIC_OBJECTS = {name: getattr(striate, name) for name in striate.__all__}
MODEL_MEMBERS = {name: member for name, member in vars(striate.Model).items() if not name.startswith("_")}
FUNCTIONS = {name: value for name, value in (PUBLIC_OBJECTS | MODEL_MEMBERS).items() if inspect.isfunction(value)}


def read_page(name):
    return PAGES[name].read_text(encoding="utf-8")


def list_code_blocks(page_name, language):
    return re.findall(f"```{language}\n(.*?)```", read_page(page_name), re.DOTALL)


def read_section(page_name, heading):
    return re.search(f"^## {heading}\n(.*?)(?=^## |\\Z)", read_page(page_name), re.DOTALL | re.MULTILINE)[1]


def list_links(page_name):
    """Return the path and the anchor, which may be empty, of each relative link and image."""
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)[)"]', read_page(page_name))
    page = PAGES[page_name]
    return [((page.parent / target).resolve() if target else page, anchor) for target, anchor in links]


def list_anchors(path):
    headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def list_parameters(function):
    """Return the parameter names without evaluating the annotations, some of which name torch."""
    code = function.__code__
    return [name for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if name != "self"]


@pytest.mark.parametrize("page_name", PAGES_WITH_EXAMPLES)
def test_python_examples_run(page_name, color_dataset, tiny_backbone, format2_directory, monkeypatch):
    write_example_files(color_dataset, format2_directory)
    substitute_training(monkeypatch, tiny_backbone, format2_directory)
    striate.train("cells/", quiet=True)
    namespace = {}
    for example in list_code_blocks(page_name, "python"):
        exec(example, namespace)
    assert namespace["model"].report.is_file()


@pytest.mark.parametrize("page_name", PAGES)
def test_commands_parse(page_name):
    blocks = list_code_blocks(page_name, "sh") + list_code_blocks(page_name, "console")
    for line in re.findall(r"^(?:\$ |.*\| |torchrun .*-m )?striate .*", "\n".join(blocks), re.MULTILINE):
        parse_command(line)


@pytest.mark.parametrize("page_name", PAGES)
def test_linked_files_exist(page_name):
    assert [path for path, _ in list_links(page_name) if not path.exists()] == []


@pytest.mark.parametrize("page_name", PAGES)
def test_linked_anchors_exist(page_name):
    links = list_links(page_name)
    assert [(path.name, anchor) for path, anchor in links if anchor and anchor not in list_anchors(path)] == []


def test_every_page_is_linked_from_another():
    linked_names = {path.name for name in PAGES for path, _ in list_links(name) if path.name != name}
    assert set(PAGES) - linked_names <= {"README.md"}


@pytest.mark.parametrize("command_name", COMMANDS)
def test_cli_reference_lists_exactly_the_flags(command_name):
    section = read_section("cli.md", command_name)
    if "[data options]" in section:
        section += read_section("cli.md", "Data options")
    options = [option for parameter in COMMANDS[command_name].params for option in parameter.opts]
    assert set(re.findall(FLAG_PATTERN, section)) == {option for option in options if option.startswith("--")}


def test_api_reference_names_every_public_object_and_model_member():
    documented_names = set(re.findall(r"`(\w+)[`(]", read_page("python.md")))
    assert {*PUBLIC_OBJECTS, *MODEL_MEMBERS} - documented_names == set()


@pytest.mark.parametrize("name", sorted(FUNCTIONS.keys() - {"train"}))
def test_api_reference_gives_the_signature(name):
    assert f"`{name}({', '.join(list_parameters(FUNCTIONS[name]))})`" in read_page("python.md")


def test_api_reference_names_every_training_option():
    documented_names = set(re.findall(r"`(\w+)`", read_section("python.md", "Functions")))
    assert set(list_parameters(striate.train)) - documented_names == set()


def test_api_reference_gives_each_error_a_true_base_class():
    for name, base_name in re.findall(r"^\| `(\w+)` \| `(\w+)`", read_section("python.md", "Errors"), re.MULTILINE):
        assert base_name in [base.__name__ for base in PUBLIC_OBJECTS[name].__bases__]


def test_architecture_lists_the_layers_of_the_import_contract():
    contract = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"][0]
    first_cells = re.findall(r"^\| (`.*?) \|", read_section("architecture.md", "Packages"), re.MULTILINE)
    assert [cell.replace("`", "").replace(",", " |") for cell in first_cells] == contract["layers"]


def test_architecture_names_existing_modules():
    paths = re.findall(r"`(\w+/[\w/]+\.py)`", read_page("architecture.md"))
    assert [path for path in paths if not (ROOT / "src/striate" / path).exists() and not (ROOT / path).exists()] == []
