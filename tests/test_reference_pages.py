"""The reference pages list what the code has: no name, option or key is missing, and none is left over."""

import inspect
import re
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
from typer.main import get_command

import neurodyn as nd
from neurodyn.cli import app
from small_networks import mlp, spikes

COMMANDS = get_command(app).commands


def page(name):
    return (Path(__file__).parents[1] / "docs" / name).read_text(encoding="utf-8")


def section(name, heading):
    return page(name).split(f"\n## {heading}\n")[1].split("\n## ")[0]


def rows(text):
    return [line for line in text.splitlines() if line.startswith("| ")]


def keys(text):
    """The names in the first column of the tables."""
    return {name for row in rows(text) for name in re.findall(r"`(\w+)`", row.split("|")[1])}


def options(lines):
    return set(re.findall(r"--[a-z-]+", "\n".join(lines)))


def test_the_api_page_has_each_public_name_once():
    assert sorted(re.findall(r"^\| \[`(\w+)", page("api.md"), re.MULTILINE)) == nd.__all__


def test_the_api_page_names_arguments_as_the_code_does():
    calls = re.findall(r"^\| \[`(\w+)\((.+?)\)`", page("api.md"), re.MULTILINE)
    assert calls
    for name, text in calls:
        parameters = list(inspect.signature(getattr(nd, name)).parameters)
        positional = [word for word in text.split(", ") if not word.endswith("=")]
        assert positional == parameters[: len(positional)], name
        assert set(re.findall(r"(\w+)=", text)) <= set(parameters), name


@pytest.mark.parametrize("command", COMMANDS)
def test_a_commands_section_shows_and_explains_each_option(command):
    text = section("cli.md", command)
    real = options(name for parameter in COMMANDS[command].params for name in parameter.opts)
    assert options(line for line in text.splitlines() if line.startswith("    ")) == real
    assert real <= options(rows(text + section("cli.md", "Shared options")))


def test_the_json_of_a_check_is_as_described():
    task = nd.Classification(spikes((10, 5, 4)), np.arange(10) % 2)
    assert keys(section("formats.md", "Check JSON")) == set(nd.check(mlp(4, 2), task, on="fixed").to_dict())


def test_a_target_file_is_as_described(tmp_path):
    text = section("formats.md", "Target file")
    assert keys(text) == {field.name for field in fields(nd.Target)} - {"sources"}
    (tmp_path / "mine.toml").write_text(re.search("```toml(.*?)```", text, re.DOTALL)[1])
    target = nd.get_target(tmp_path / "mine.toml")
    assert (target.name, target.weight_bits, target.payload_bits) == ("mine", 6, 1)
